// SPDX-License-Identifier: MIT
//! The system calls that one thread repeats, and how it knows that they did their job.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, renameat, statat};
use rustix::io::Errno;

use super::raw::{self, PAGE};

pub trait Exercise: Sized + Send {
    /// `id` is unique among the trial's threads, in all its processes.
    fn new(folder: &Path, id: usize) -> Result<Self>;

    /// One operation. Every call's result is checked; `inspect` asks for a look at its effect too.
    fn step(&mut self, inspect: bool) -> Result<()>;
}

/// `dup` and `close`. Each thread has a file of its own, known by its position.
pub struct Descriptors {
    file: File,
    position: u64,
}

impl Exercise for Descriptors {
    fn new(folder: &Path, id: usize) -> Result<Self> {
        let mut file = File::create_new(folder.join(id.to_string()))?;
        let position = file.seek(SeekFrom::Start(id as u64 + 1))?;
        Ok(Self { file, position })
    }

    fn step(&mut self, inspect: bool) -> Result<()> {
        let mut copy = File::from(rustix::io::dup(&self.file).context("dup")?);
        ensure!(
            !inspect || copy.stream_position()? == self.position,
            "dup gave a descriptor of another file"
        );
        // If two threads were given one number, the second to close it fails.
        raw::close(copy)
    }
}

/// `rename` within one folder. Between folders, `s_vfs_rename_mutex` would let only one thread at
/// a time reach `rename_lock`.
pub struct Renames {
    folder: File,
    /// The file's name now, and its next.
    names: [&'static std::ffi::CStr; 2],
    inode: u64,
}

impl Exercise for Renames {
    fn new(folder: &Path, id: usize) -> Result<Self> {
        let own = folder.join(id.to_string());
        fs::create_dir(&own)?;
        let inode = rustix::fs::fstat(File::create_new(own.join("a"))?)?.st_ino;
        Ok(Self { folder: File::open(own)?, names: [c"a", c"b"], inode })
    }

    fn step(&mut self, inspect: bool) -> Result<()> {
        let [old, new] = self.names;
        renameat(&self.folder, old, &self.folder, new).context("rename")?;
        self.names = [new, old];
        let inode = |name| statat(&self.folder, name, AtFlags::empty()).map(|found| found.st_ino);
        ensure!(
            !inspect || (inode(old), inode(new)) == (Err(Errno::NOENT), Ok(self.inode)),
            "rename did not move the file"
        );
        Ok(())
    }
}

/// `mmap` and `munmap` of an anonymous page.
pub struct AnonymousPages {
    mark: u64,
}

impl Exercise for AnonymousPages {
    fn new(_: &Path, id: usize) -> Result<Self> {
        Ok(Self { mark: id as u64 + 1 })
    }

    fn step(&mut self, inspect: bool) -> Result<()> {
        raw::with_page(None, |word| {
            ensure!(!inspect || word.swap(self.mark, Relaxed) == 0, "mmap gave a page in use");
            Ok(())
        })
    }
}

/// `mmap` and `munmap` of the file that all processes share. Each counts in a page of its own.
pub struct FilePages {
    file: File,
    offset: u64,
    count: u64,
}

impl Exercise for FilePages {
    fn new(folder: &Path, id: usize) -> Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(folder.join("shared"))?;
        // No two pages hold the same count, so a mapping of the wrong one shows.
        let (offset, count) = ((id * PAGE) as u64, (id as u64 + 1) << 40);
        file.write_all_at(&count.to_ne_bytes(), offset)?;
        Ok(Self { file, offset, count })
    }

    fn step(&mut self, inspect: bool) -> Result<()> {
        raw::with_page(Some((&self.file, self.offset)), |word| {
            if inspect {
                ensure!(word.fetch_add(1, Relaxed) == self.count, "a write to the file was lost");
                self.count += 1;
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The error that follows `fault`, after some steps that pass.
    fn caught<E: Exercise>(fault: impl FnOnce(&mut E, &Path)) -> String {
        let folder = tempfile::tempdir().unwrap();
        let mut exercise = E::new(folder.path(), 3).unwrap();
        (0..4).for_each(|step| exercise.step(step > 0).unwrap());
        fault(&mut exercise, folder.path());
        exercise.step(true).unwrap_err().to_string()
    }

    #[test]
    fn a_planted_fault_is_caught() {
        let other_file = |fd: &mut Descriptors, _: &Path| fd.file = tempfile::tempfile().unwrap();
        assert!(caught(other_file).contains("another file"));

        // Renaming one link of a file to another does nothing, and succeeds.
        let link =
            |_: &mut Renames, at: &Path| fs::hard_link(at.join("3/a"), at.join("3/b")).unwrap();
        assert!(caught(link).contains("did not move"));

        let erase =
            |map: &mut FilePages, _: &Path| map.file.write_all_at(&[0], map.offset).unwrap();
        assert!(caught(erase).contains("was lost"));
    }
}
