// SPDX-License-Identifier: MIT
//! Reads a machine's files from a folder, so that a dump or a made-up tree can stand in for `/`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procfs_core::FromRead;

/// The root folder of a machine's files, which holds `sys` and `proc`. On a live machine it is `/`.
#[derive(Clone, Debug)]
pub struct Sysroot(PathBuf);

impl Sysroot {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self(root.into())
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.join(relative)
    }

    pub fn exists(&self, relative: impl AsRef<Path>) -> bool {
        self.path(relative).exists()
    }

    /// Reads a file's text, without its trailing newline or the NUL that some kernels add.
    pub fn read(&self, relative: impl AsRef<Path>) -> Result<String> {
        let path = self.path(relative);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(String::from_utf8_lossy(&bytes).trim_end_matches(['\n', '\r', '\0']).to_owned())
    }

    /// Parses a file of `/proc` into one of procfs-core's types.
    pub fn parse<T: FromRead>(&self, relative: impl AsRef<Path>) -> Result<T> {
        // A name in the file need not be UTF-8, which procfs-core would refuse, so decode it
        // lossily first.
        T::from_read(self.read(&relative)?.as_bytes())
            .with_context(|| format!("cannot parse {}", self.path(relative).display()))
    }

    /// Returns the sorted names in a folder, or an empty list if the folder is missing.
    pub fn list(&self, relative: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// Returns the numbers N of a folder's entries that are called `{prefix}N`, in ascending order.
    pub fn numbered(&self, relative: impl AsRef<Path>, prefix: &str) -> Vec<u32> {
        let names = self.list(relative);
        let mut numbers: Vec<_> =
            names.iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }
}

/// Decodes a path in which the kernel has written some bytes as a backslash and three octal digits.
pub fn unescape(escaped: &str) -> PathBuf {
    let mut parts = escaped.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let code = part.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(code.unwrap_or(b'\\'));
        bytes.extend(&part.as_bytes()[if code.is_some() { 3 } else { 0 }..]);
    }
    OsString::from_vec(bytes).into()
}
