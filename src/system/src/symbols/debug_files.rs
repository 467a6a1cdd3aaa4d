// SPDX-License-Identifier: MIT
//! Finds the separate debug file of a binary: by its build id, by its debug link, or from
//! debuginfod.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io};

use object::Object;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::elf::{self, Elf};

const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Opens a regular file as a process with this `root` sees it. A container's links cannot lead out
/// of its root, and a device or a pipe is never opened.
pub fn open_in(root: &Path, path: &Path) -> Option<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::open(root, flags, Mode::empty()).ok()?;
    let found =
        rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
    open_regular(
        &Path::new("/proc/self/fd").join(std::os::fd::AsRawFd::as_raw_fd(&found).to_string()),
    )
}

pub fn open_regular(path: &Path) -> Option<File> {
    path.metadata().ok().filter(|found| found.is_file()).and_then(|_| File::open(path).ok())
}

fn has_build_id(file: &File, id: &str) -> bool {
    elf::with(file, elf::build_id).is_some_and(|found| found == id)
}

fn checksum(file: &File) -> io::Result<u32> {
    let (mut reader, mut hasher) = (BufReader::new(file), crc32fast::Hasher::new());
    while let chunk @ [_, ..] = reader.fill_buf()? {
        let length = chunk.len();
        hasher.update(chunk);
        reader.consume(length);
    }
    Ok(hasher.finalize())
}

pub fn by_build_id(root: &Path, id: &str) -> Option<File> {
    let (head, tail) = id.split_at_checked(2)?;
    let path = format!("{DEBUG_FOLDER}/.build-id/{head}/{tail}.debug");
    open_in(root, path.as_ref()).filter(|file| has_build_id(file, id))
}

/// Looks in the places where gdb does for the debug file that `elf`, which is at `path`, names.
fn by_link(root: &Path, path: &Path, elf: &Elf) -> Option<File> {
    let (name, crc) = elf.gnu_debuglink().ok()??;
    let (name, folder) = (Path::new(OsStr::from_bytes(name)).file_name()?, path.parent()?);
    let below_debug = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
    let belongs = |file: &File| match elf::build_id(elf) {
        Some(id) => has_build_id(file, &id),
        None => checksum(file).is_ok_and(|found| found == crc),
    };
    let places = [folder.join(name), folder.join(".debug").join(name), below_debug.join(name)];
    places
        .iter()
        .filter(|place| *place != path)
        .filter_map(|place| open_in(root, place))
        .find(belongs)
}

/// Returns the debug file of `elf` that is installed below one of `roots`.
pub fn installed(roots: &[PathBuf], path: &Path, elf: &Elf) -> Option<File> {
    roots.iter().find_map(|root| {
        elf::build_id(elf)
            .and_then(|id| by_build_id(root, &id))
            .or_else(|| by_link(root, path, elf))
    })
}

/// A running `debuginfod-find`, which is ended when this is dropped.
pub struct Download {
    child: Child,
    build_id: String,
}

impl Download {
    /// Starts to fetch a debug file, if the user has named servers in `DEBUGINFOD_URLS`.
    pub fn start(build_id: &str) -> Option<Self> {
        env::var_os("DEBUGINFOD_URLS").filter(|urls| !urls.is_empty())?;
        // The id may come from a stored profile, and must not be taken for a path or an option.
        build_id.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(())?;
        let mut find = Command::new("debuginfod-find");
        find.args(["debuginfo", build_id]).stdin(Stdio::null()).stderr(Stdio::null());
        Some(Self { child: find.stdout(Stdio::piped()).spawn().ok()?, build_id: build_id.into() })
    }

    pub fn is_over(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Returns the file. Call it once the download is over.
    pub fn file(mut self) -> Option<File> {
        let path = io::read_to_string(self.child.stdout.take()?).ok()?;
        open_regular(path.trim_end().as_ref()).filter(|file| has_build_id(file, &self.build_id))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
