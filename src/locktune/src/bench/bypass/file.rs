// SPDX-License-Identifier: MIT
//! The file that a read trial reads, and the check that the reads returned its contents.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The largest size of the file, in bytes. It is small enough to stay in the page cache, and is
/// also the limit on the size of one read.
pub const BYTES: usize = 1 << 20;
const WORD: usize = size_of::<u64>();

/// A temporary file of random bytes, with a copy in memory to check the reads against.
pub struct Source {
    pub file: File,
    contents: Vec<u8>,
    /// The size of one read, in bytes.
    pub size: usize,
}

/// The position, count and checksum of the reads so far. They go through the file block by block,
/// and wrap around at its end.
#[derive(Default)]
pub struct Cursor {
    offset: usize,
    pub reads: u64,
    checksum: u64,
}

/// Hashes the first and last words of a block. The rest is ignored, so that the code between two
/// system calls is equally short at every block size.
#[inline(always)]
fn digest(block: &[u8]) -> u64 {
    let word = |bytes: Option<&[u8; WORD]>| bytes.map_or(0, |&bytes| u64::from_ne_bytes(bytes));
    word(block.first_chunk()) ^ word(block.last_chunk()).rotate_left(1)
}

impl Source {
    /// Creates the file in `folder`, with a whole number of blocks of `size` bytes.
    pub fn create(folder: &Path, size: usize) -> Result<Self> {
        ensure!((WORD..=BYTES).contains(&size), "a read must be of {WORD} to {BYTES} bytes");
        let mut contents = vec![0; BYTES / size * size];
        fastrand::fill(&mut contents);
        let mut file = tempfile::tempfile_in(folder).context("cannot create a file to read")?;
        file.write_all(&contents).context("cannot write a file to read")?;
        Ok(Self { file, contents, size })
    }

    /// Returns the file offset for the next read, and moves the cursor past that block.
    #[inline(always)]
    pub fn advance(&self, cursor: &mut Cursor) -> u64 {
        let offset = cursor.offset;
        let next = offset + self.size;
        cursor.offset = if next == self.contents.len() { 0 } else { next };
        offset as u64
    }

    /// Fails unless the cursor's checksum is right for its number of reads, and `last` equals the
    /// whole block that the last read should have returned.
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
    /// Records a finished read. The checksum does not depend on the order in which reads finish.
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
