// SPDX-License-Identifier: MIT
//! What a process has mapped.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};
use rustix::fs::{major, minor};

use super::Sysroot;

/// The memory mappings of one process, from `/proc/PID/maps`.
pub struct Maps(Vec<MemoryMap>);

/// A file's device and inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub device: (i32, i32),
    pub inode: u64,
}

/// A mapping of a file, or of shared memory.
#[derive(Clone, Debug, PartialEq)]
pub struct FileMapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub file: FileId,
    /// The path by which it was mapped. The file may have been deleted since.
    pub path: PathBuf,
    pub is_executable: bool,
    pub is_shared: bool,
}

fn file_of(mapping: &MemoryMap) -> Option<&Path> {
    match &mapping.pathname {
        MMapPath::Path(path) => Some(path),
        _ => None,
    }
}

impl Maps {
    /// Reads the mappings of `process`, which is a pid or `self`.
    pub fn read(root: &Sysroot, process: impl std::fmt::Display) -> Result<Self> {
        Self::parse(&root.read(format!("proc/{process}/maps"))?)
    }

    fn parse(text: &str) -> Result<Self> {
        // procfs-core takes any path that starts like this for System V memory, and panics if it is
        // short. The dot gets past that, and leaves the path equal.
        let text = text.replace(" /SYSV", " /./SYSV");
        Ok(Self(MemoryMaps::from_buf_read(text.as_bytes())?.0))
    }

    /// Whether there are no mappings, as in a process that is exiting.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `file` is mapped. It must be given by its real path, because the kernel lists that,
    /// or else by way of another process's root.
    pub fn has(&self, file: &Path) -> bool {
        // For a process in another mount namespace, the kernel may put more in front of the path.
        let tail = file.strip_prefix("/").unwrap_or(file);
        let id = file.metadata().ok().map(|found| FileId {
            device: (major(found.dev()) as i32, minor(found.dev()) as i32),
            inode: found.ino(),
        });
        self.0.iter().any(|mapping| {
            file_of(mapping).is_some_and(|path| path.ends_with(tail))
                || id == Some(FileId { device: mapping.dev, inode: mapping.inode })
        })
    }

    /// Returns the name of what is mapped at `address`, such as `libc.so.6` or `[vdso]`, and the
    /// offset in it.
    pub fn locate(&self, address: u64) -> Option<(String, u64)> {
        let mapping = self.0.iter().find(|it| (it.address.0..it.address.1).contains(&address))?;
        let name = match &mapping.pathname {
            MMapPath::Path(path) => path.file_name()?.to_str()?.trim_end_matches(" (deleted)"),
            MMapPath::Vdso => "[vdso]",
            _ => return None,
        };
        Some((name.into(), address - mapping.address.0 + mapping.offset))
    }

    /// Returns the address at which `other` has the code that this process has at `address`.
    pub fn same_code_in(&self, other: &Self, address: u64) -> Option<u64> {
        let ours = self.executable().find(|it| (it.address.0..it.address.1).contains(&address))?;
        let offset = address - ours.address.0 + ours.offset;
        let is_same = |it: &&MemoryMap| match ours.pathname {
            MMapPath::Path(_) => (it.dev, it.inode) == (ours.dev, ours.inode),
            MMapPath::Vdso => it.pathname == MMapPath::Vdso,
            _ => false,
        };
        other.executable().filter(is_same).find_map(|theirs| {
            let found = theirs.address.0 + offset.checked_sub(theirs.offset)?;
            (found < theirs.address.1).then_some(found)
        })
    }

    /// Drops the mappings that hold no code.
    pub fn only_code(self) -> Self {
        Self(self.executable().cloned().collect())
    }

    /// Returns the mappings that are not private anonymous memory, by address.
    pub fn files(&self) -> impl Iterator<Item = FileMapping> {
        self.0.iter().filter_map(|mapping| {
            let path = file_of(mapping)?.to_string_lossy();
            Some(FileMapping {
                addresses: mapping.address.0..mapping.address.1,
                offset: mapping.offset,
                file: FileId { device: mapping.dev, inode: mapping.inode },
                path: path.trim_end_matches(" (deleted)").into(),
                is_executable: mapping.perms.contains(MMPermissions::EXECUTE),
                is_shared: mapping.perms.contains(MMPermissions::SHARED),
            })
        })
    }

    fn executable(&self) -> impl Iterator<Item = &MemoryMap> {
        self.0.iter().filter(|mapping| mapping.perms.contains(MMPermissions::EXECUTE))
    }

    /// Returns the paths of the files that are mapped executable. The path of a deleted file ends
    /// in ` (deleted)`, and so cannot be opened.
    pub fn code_files(&self) -> impl Iterator<Item = &Path> {
        self.executable().filter_map(file_of).filter(|path| path.is_absolute())
    }

    /// Whether the process has code that it may have generated: executable memory that is
    /// anonymous, writable or shared.
    pub fn generates_code(&self) -> bool {
        self.executable().any(|mapping| {
            let is_anonymous = match &mapping.pathname {
                MMapPath::Anonymous | MMapPath::Heap => true,
                MMapPath::Other(name) => name.starts_with("anon"),
                MMapPath::Path(path) => path.to_string_lossy().starts_with("/memfd:"),
                _ => false,
            };
            is_anonymous || mapping.perms.intersects(MMPermissions::WRITE | MMPermissions::SHARED)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_found_again_by_its_file_and_offset() {
        let maps = |text: &str| Maps::parse(text).unwrap();
        let first = maps(
            "1000-3000 r-xp 00001000 fe:00 7 /a\n3000-4000 r-xp 00000000 fe:00 8 /b\n\
             4000-5000 r-xp 00000000 00:00 0 [vdso]\n5000-6000 r-xp 00000000 00:00 0 \n",
        );
        let second = maps(
            "7000-8000 r-xp 00002000 fe:00 7 /a\n8000-9000 r-xp 00000000 fe:00 9 /b\n\
             9000-a000 r-xp 00000000 00:00 0 [vdso]\na000-b000 r-xp 00000000 00:00 0 \n",
        );
        let found =
            [0x1010, 0x2010, 0x3010, 0x4010, 0x5010].map(|it| first.same_code_in(&second, it));
        assert_eq!(found, [None, Some(0x7010), None, Some(0x9010), None]);
    }

    #[test]
    fn code_is_told_from_data_and_from_generated_code() {
        let plain = "1-2 r-xp 00001000 fe:00 7     /opt/my app\n2-3 rw-p 00000000 00:00 0 \n\
                     3-4 r--p 00000000 fe:00 8     /data\n4-5 r-xp 00000000 00:00 0     [vdso]\n";
        let maps = Maps::parse(plain).unwrap();
        assert_eq!(maps.code_files().collect::<Vec<_>>(), [Path::new("/opt/my app")]);
        assert!(maps.has("/data".as_ref()) && !maps.generates_code());
        for generated in
            ["r-xp 0 00:00 0 ", "rwxp 0 fe:00 9   /a", "r-xp 0 00:01 9  /memfd:j (deleted)"]
        {
            assert!(
                Maps::parse(&format!("{plain}5-6 {generated}\n")).unwrap().generates_code(),
                "{generated}"
            );
        }
    }

    #[test]
    fn an_address_leads_to_its_file_and_offset_whatever_the_file_is_called() {
        let text = "1000-2000 r-xp 00028000 fe:00 7  /lib/lib c.so (deleted)\n\
                    2000-3000 r-xp 00000000 fe:00 8  /SYSV\n3000-4000 rwxp 00000000 00:00 0 \n";
        let maps = Maps::parse(text).unwrap();
        let found = [0x1010, 0x2004, 0x3000, 0x4000].map(|address| maps.locate(address));
        assert_eq!(
            found,
            [Some(("lib c.so".into(), 0x28010)), Some(("SYSV".into(), 4)), None, None]
        );
        assert!(maps.has("/SYSV".as_ref()));
    }
}
