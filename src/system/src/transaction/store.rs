// SPDX-License-Identifier: MIT
//! The files in which locktune keeps what it has done to a machine. Anyone may read them, and
//! whoever changes one holds the journal's lock.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use locktune_core::document;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files;
use crate::machine::Sysroot;

pub const FOLDER: &str = "var/lib/locktune";
/// The size limit of a stored file, in MiB. It must allow for the largest, which holds a plan.
const MAX_FILE_MIB: u64 = 64;

/// A JSON document in [`FOLDER`].
pub struct StoredFile {
    pub name: &'static str,
    pub version: u32,
}

impl StoredFile {
    pub fn path(&self, root: &Sysroot) -> PathBuf {
        root.path(FOLDER).join(self.name)
    }

    pub fn exists(&self, root: &Sysroot) -> bool {
        self.path(root).exists()
    }

    /// Parses the file. Returns `None` if it does not exist.
    pub fn read<T: DeserializeOwned>(&self, root: &Sysroot) -> Result<Option<T>> {
        let parse = |text: &str| document::parse_json(text, self.version);
        match files::read(&self.path(root), MAX_FILE_MIB, parse) {
            Err(_) if !self.exists(root) => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn write(&self, root: &Sysroot, contents: &impl Serialize) -> Result<()> {
        files::write(&self.path(root), &serde_json::to_vec_pretty(contents)?)
    }

    /// Removes the file, if it exists. This needs no free disk space, and a crash does not bring
    /// the file back.
    pub fn remove(&self, root: &Sysroot) -> Result<()> {
        if !self.exists(root) {
            return Ok(());
        }
        (fs::remove_file(self.path(root)).and_then(|()| File::open(root.path(FOLDER))?.sync_all()))
            .with_context(|| format!("cannot remove {}", self.path(root).display()))
    }
}
