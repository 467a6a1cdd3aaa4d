// SPDX-License-Identifier: MIT
//! Finds out, before a program runs, whether the library can be preloaded into it.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, FileKind, ReadCache};

use super::library;
use crate::executable::{open_regular, script_interpreter};

/// The kernel's limit on a chain of `#!` lines.
const MAX_SCRIPTS: usize = 5;
/// The path of the dynamic linker, which the x86-64 ABI fixes.
const DYNAMIC_LINKER: &str = "/lib64/ld-linux-x86-64.so.2";

/// The property of an executable that keeps the library from being preloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Static,
    Setuid,
    Setgid,
    Capabilities,
    Architecture,
    Musl,
}

/// An executable into which the library cannot be preloaded, with the cause.
#[derive(Debug)]
pub struct Obstacle {
    /// The path of the program or, for a script, of its interpreter.
    pub path: PathBuf,
    pub cause: Cause,
}

impl Obstacle {
    /// Whether the program's children can still get the library. A static program ignores the
    /// environment variables and passes them on. In the other cases, the dynamic linker would drop
    /// them, complain or fail.
    pub fn children_can_preload(&self) -> bool {
        self.cause == Cause::Static
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.cause {
            Cause::Static => "is statically linked",
            Cause::Setuid => "is setuid",
            Cause::Setgid => "is setgid",
            Cause::Capabilities => "has file capabilities",
            Cause::Architecture => "is built for another architecture",
            Cause::Musl => "uses musl in place of glibc",
        };
        write!(f, "{} {what}, so locktune cannot preload its library", self.path.display())
    }
}

/// Returns the file that the kernel loads for a command: the program, or a script's interpreter.
fn resolve(program: &OsStr) -> Option<PathBuf> {
    let mut path = which::which(program).ok()?;
    for _ in 0..MAX_SCRIPTS {
        let Some(next) = script_interpreter(&path) else { break };
        path = next;
    }
    Some(path)
}

/// Returns the file that the kernel loads for a command, followed by the libraries that the dynamic
/// linker would load with it.
pub fn files(program: &OsStr) -> Vec<PathBuf> {
    let Some(path) = resolve(program).and_then(|path| path.canonicalize().ok()) else {
        return Vec::new();
    };
    // This runs none of the program's code. Each line is `name => path (address)` or `path
    // (address)`.
    let listing = Command::new(DYNAMIC_LINKER).arg("--list").arg(&path).output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let library = |line: &str| {
        let (entry, _) = line.trim_start().rsplit_once(" (")?;
        let path = entry.split_once(" => ").map_or(entry, |(_, path)| path);
        path.contains('/').then(|| PathBuf::from(path))
    };
    [path]
        .into_iter()
        .chain(String::from_utf8_lossy(&listing).lines().filter_map(library))
        .collect()
}

/// Returns what keeps the library from being preloaded into `program`, if anything does. A program
/// that cannot be found or read also gives `None`, since running it will report the error.
pub fn obstacle(program: &OsStr) -> Option<Obstacle> {
    let path = resolve(program)?;
    let cause = privilege(&path).or_else(|| linkage(&path))?;
    Some(Obstacle { path, cause })
}

fn privilege(path: &Path) -> Option<Cause> {
    let mode = path.metadata().ok().filter(|found| found.is_file())?.mode();
    if mode & libc::S_ISUID != 0 {
        Some(Cause::Setuid)
    } else if mode & libc::S_ISGID != 0 && mode & libc::S_IXGRP != 0 {
        Some(Cause::Setgid)
    } else {
        let size = rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]);
        size.is_ok().then_some(Cause::Capabilities)
    }
}

fn linkage(path: &Path) -> Option<Cause> {
    type Header = FileHeader64<Endianness>;
    let data = &ReadCache::new(open_regular(path)?);
    if FileKind::parse(data).ok()? == FileKind::Elf32 {
        return Some(Cause::Architecture);
    }
    let (header, ours) = (Header::parse(data).ok()?, Header::parse(library::BYTES).ok()?);
    let endian = header.endian().ok()?;
    if header.e_machine(endian) != ours.e_machine(ours.endian().ok()?) {
        return Some(Cause::Architecture);
    }
    let segments = header.program_headers(endian, data).ok()?;
    let linker = segments.iter().find_map(|segment| segment.interpreter(endian, data).ok()?);
    let is_named =
        |path: &Path, name| path.file_name().is_some_and(|all| all.as_bytes().starts_with(name));
    match linker.map(OsStr::from_bytes) {
        Some(linker) => is_named(linker.as_ref(), b"ld-musl").then_some(Cause::Musl),
        // The dynamic linker can itself be run as a program, and has no interpreter.
        None => (!is_named(path, b"ld-linux")).then_some(Cause::Static),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn each_obstacle_is_found_also_behind_a_script() {
        let dir = tempfile::tempdir().unwrap();
        let cause = |name: &str, bytes: &[u8], mode| {
            let path = dir.path().join(name);
            fs::write(&path, bytes).unwrap();
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            obstacle(path.as_os_str()).map(|found| found.cause)
        };
        let shell = fs::read("/bin/sh").unwrap();
        let patched =
            |at: usize, bytes: &[u8]| [&shell[..at], bytes, &shell[at + bytes.len()..]].concat();
        let linker = shell.windows(8).position(|bytes| bytes == b"ld-linux").unwrap();
        let script = |line: &str| line.replace("DIR", dir.path().to_str().unwrap()).into_bytes();

        for (name, bytes, mode, wanted) in [
            ("plain", shell.clone(), 0o755, None),
            ("setuid", shell.clone(), 0o4700, Some(Cause::Setuid)),
            ("setgid", shell.clone(), 0o2710, Some(Cause::Setgid)),
            ("32-bit", patched(4, &[1]), 0o755, Some(Cause::Architecture)),
            ("s390", patched(18, &[22, 0]), 0o755, Some(Cause::Architecture)),
            ("musl", patched(linker, b"ld-musl-"), 0o755, Some(Cause::Musl)),
            ("no-linker", library::BYTES.to_vec(), 0o755, Some(Cause::Static)),
            ("cut-short", shell[..70].to_vec(), 0o755, None),
            ("empty", Vec::new(), 0o755, None),
            ("script", script("#! DIR/no-linker -x\n"), 0o755, Some(Cause::Static)),
            ("by-env", script("#!/usr/bin/env DIR/script\n"), 0o755, Some(Cause::Static)),
            ("setuid-script", script("#!DIR/plain"), 0o4700, None),
            ("loop", script("#!DIR/loop\n"), 0o755, None),
        ] {
            assert_eq!(cause(name, &bytes, mode), wanted, "{name}");
        }
    }
}
