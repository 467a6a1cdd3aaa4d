// SPDX-License-Identifier: MIT
//! The files in which locktune keeps what it has done to this machine. Anyone may read them, and
//! whoever changes one holds the [journal](super::journal::Journal).

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::document;

pub const FOLDER: &str = "/var/lib/locktune";
/// The largest holds a plan.
const MAX_FILE_MIB: u64 = 64;

/// A JSON document in [`FOLDER`].
pub struct StateFile {
    pub name: &'static str,
    pub version: u32,
}

impl StateFile {
    pub fn path(&self) -> PathBuf {
        Path::new(FOLDER).join(self.name)
    }

    pub fn exists(&self) -> bool {
        self.path().exists()
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let parse = |text: &str| document::parse_json(text, self.version);
        match document::read(&self.path(), MAX_FILE_MIB, parse) {
            Err(_) if !self.exists() => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn write(&self, contents: &impl Serialize) -> Result<()> {
        document::write(&self.path(), &serde_json::to_vec_pretty(contents)?)
    }

    /// It needs no disk space, and a crash does not bring the file back.
    pub fn remove(&self) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        (fs::remove_file(self.path()).and_then(|()| File::open(FOLDER)?.sync_all()))
            .with_context(|| format!("cannot remove {}", self.path().display()))
    }
}
