// SPDX-License-Identifier: MIT
//! Reads parts of an ELF file. Nothing is mapped, so a file that is cut short while it is open
//! gives an error and not a fatal signal.

use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection, ReadCache};

/// The largest section that is read. A damaged header can claim any size.
const MAX_SECTION_BYTES: u64 = 512 << 20;

pub type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<Positioned<'a>>>;

/// A reader with a position of its own, so that two threads can share a file.
pub struct Positioned<'a> {
    file: &'a File,
    position: u64,
}

impl std::io::Read for Positioned<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = std::os::unix::fs::FileExt::read_at(self.file, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl std::io::Seek for Positioned<'_> {
    fn seek(&mut self, to: std::io::SeekFrom) -> std::io::Result<u64> {
        use std::io::SeekFrom::{Current, End, Start};
        self.position = match to {
            Start(position) => position,
            End(by) => self.file.metadata()?.len().saturating_add_signed(by),
            Current(by) => self.position.saturating_add_signed(by),
        };
        Ok(self.position)
    }
}

/// Runs a parser of a watched program's files. If damage makes it panic, there is no result.
pub fn guarded<T>(parse: impl FnOnce() -> Option<T>) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(parse)).ok().flatten()
}

/// Parses `file`, and returns what `read` takes from it.
pub fn with<T>(file: &File, read: impl FnOnce(&Elf) -> Option<T>) -> Option<T> {
    guarded(|| read(&Elf::parse(&ReadCache::new(Positioned { file, position: 0 })).ok()?))
}

/// Returns a section's bytes, decompressed if need be.
pub fn section(elf: &Elf, name: &str) -> Option<Arc<[u8]>> {
    let stored = elf.section_by_name(name)?.compressed_file_range().ok()?;
    if stored.uncompressed_size > MAX_SECTION_BYTES {
        return None;
    }
    Some(stored.data(elf.data()).ok()?.decompress().ok()?.into())
}

pub fn build_id(elf: &Elf) -> Option<String> {
    let id = elf.build_id().ok()?.filter(|id| (2..=64).contains(&id.len()))?;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}
