// SPDX-License-Identifier: MIT
//! The system calls that one benchmark thread repeats, and the checks that they had their effect.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, renameat, statat};
use rustix::io::Errno;

use super::raw::{self, PAGE};

/// One thread's operation in a kernel workload, with the files that it needs.
pub trait Exercise: Sized + Send {
    /// Sets up for one thread in `folder`. `id` is unique among the threads of all the trial's
    /// processes.
    fn new(folder: &Path, id: usize) -> Result<Self>;

    /// Performs one operation, and checks each call's return value. With `inspect`, it also checks
    /// the operation's effect.
    fn step(&mut self, inspect: bool) -> Result<()>;
}

/// Calls `dup` and `close`. Each thread has a file of its own, which it recognises by the file
/// position.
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
        // If two threads were given the same descriptor, the second one to close it fails.
        raw::close(copy)
    }
}

/// Calls `rename` within one folder. Between folders, `s_vfs_rename_mutex` would let only one
/// thread at a time reach `rename_lock`.
pub struct Renames {
    folder: File,
    /// The file's current name, and the name that it gets next.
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

/// Calls `mmap` and `munmap` on an anonymous page.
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

/// Calls `mmap` and `munmap` on a file that all processes share. Each keeps a counter in its own
/// page of the file.
pub struct FilePages {
    file: File,
    offset: u64,
    count: u64,
}

impl Exercise for FilePages {
    fn new(folder: &Path, id: usize) -> Result<Self> {
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(folder.join("shared"))?;
        // No two pages hold the same count, so mapping the wrong page is detected.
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

    /// Runs some steps that pass, injects `fault`, and returns the error of the next step.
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
