// SPDX-License-Identifier: MIT
//! Looks at a program's file without running it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The kernel's limit on the length of a `#!` line.
const SCRIPT_LINE_BYTES: u64 = 256;

/// Opens `path` only if it is a regular file, since opening a FIFO would block.
pub fn open_regular(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

/// Returns the interpreter that the file's `#!` line names, or `None` if the file is not a script.
pub fn script_interpreter(path: &Path) -> Option<PathBuf> {
    let mut head = Vec::new();
    open_regular(path)?.take(SCRIPT_LINE_BYTES).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = (line.split(|byte| b" \t".contains(byte)))
        .filter(|word| !word.is_empty())
        .map(|word| Path::new(OsStr::from_bytes(word)));
    let interpreter = words.next()?;
    // With `#!/usr/bin/env python3`, the program that matters is Python, and not `env`.
    let wanted = words.next().filter(|_| interpreter.ends_with("env"));
    Some(wanted.and_then(|name| which::which(name).ok()).unwrap_or_else(|| interpreter.into()))
}
