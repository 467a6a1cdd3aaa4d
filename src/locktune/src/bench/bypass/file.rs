// SPDX-License-Identifier: MIT
//! The file that a trial reads, and the check on what was read.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// It stays in the page cache, and holds a block of any size allowed.
pub const BYTES: usize = 1 << 20;
const WORD: usize = size_of::<u64>();

pub struct Source {
    pub file: File,
    contents: Vec<u8>,
    /// Of one read.
    pub size: usize,
}

/// Where the reads have got to. They go through the file block by block, and start again.
#[derive(Default)]
pub struct Cursor {
    offset: usize,
    pub reads: u64,
    checksum: u64,
}

/// Only the two ends count, so that the path between two calls is as short at any size.
#[inline(always)]
fn digest(block: &[u8]) -> u64 {
    let word = |bytes: Option<&[u8; WORD]>| bytes.map_or(0, |&bytes| u64::from_ne_bytes(bytes));
    word(block.first_chunk()) ^ word(block.last_chunk()).rotate_left(1)
}

impl Source {
    pub fn create(folder: &Path, size: usize) -> Result<Self> {
        ensure!((WORD..=BYTES).contains(&size), "a read must be of {WORD} to {BYTES} bytes");
        let mut contents = vec![0; BYTES / size * size];
        fastrand::fill(&mut contents);
        let mut file = tempfile::tempfile_in(folder).context("cannot create a file to read")?;
        file.write_all(&contents).context("cannot write a file to read")?;
        Ok(Self { file, contents, size })
    }

    /// The offset for the next read.
    #[inline(always)]
    pub fn advance(&self, cursor: &mut Cursor) -> u64 {
        let offset = cursor.offset;
        let next = offset + self.size;
        cursor.offset = if next == self.contents.len() { 0 } else { next };
        offset as u64
    }

    /// Fails unless the checksum is that of so many reads, and `last` is the whole of the last.
    pub fn verify(&self, cursor: &Cursor, last: &[u8]) -> Result<()> {
        let blocks = self.contents.chunks(self.size).cycle().take(cursor.reads as usize);
        let fold = |(sum, _): (u64, _), block| (sum.wrapping_add(digest(block)), Some(block));
        let (checksum, block) = blocks.fold((0, None), fold);
        ensure!(
            checksum == cursor.checksum && block.is_none_or(|block| block == last),
            "the reads returned the wrong data"
        );
        Ok(())
    }
}

impl Cursor {
    /// Reads may finish in any order.
    #[inline(always)]
    pub fn count(&mut self, block: &[u8]) {
        self.reads += 1;
        self.checksum = self.checksum.wrapping_add(digest(block));
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_skipped_or_damaged_read_is_caught() {
        let source = Source::create(&std::env::temp_dir(), 300_000).unwrap();
        let (mut cursor, mut block) = (Cursor::default(), vec![0; source.size]);
        for _ in 0..5 {
            source.file.read_exact_at(&mut block, source.advance(&mut cursor)).unwrap();
            cursor.count(&block);
        }
        source.verify(&cursor, &block).unwrap();
        block[100] ^= 1;
        assert!(source.verify(&cursor, &block).is_err());

        source.advance(&mut cursor);
        cursor.count(&block);
        source.file.read_exact_at(&mut block, source.advance(&mut cursor)).unwrap();
        cursor.count(&block);
        assert!(source.verify(&cursor, &block).is_err());
    }
}
