// SPDX-License-Identifier: MIT
//! The record on disk of how to undo what `apply` did.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::build;
use super::component::Part;
use super::state::{FOLDER, StateFile};
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;
use crate::plan::Choice;
use crate::{doctor, trust};

const FILE: StateFile = StateFile { name: "journal.json", version: 1 };
pub const SET_ASIDE: &str = "/var/lib/locktune/journal.unreadable";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Some of the steps may not have been taken.
    Applying,
    Applied,
}

/// A step back. It must do no harm if the step forward was never taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Undo {
    /// This includes ending its service, and draining it.
    UnloadModule {
        name: String,
    },
    SwitchAbisOff,
}

impl From<Part> for Undo {
    fn from(part: Part) -> Self {
        match part {
            Part::Module(module) => Self::UnloadModule { name: module.name().into() },
            Part::Abis => Self::SwitchAbisOff,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    schema_version: u32,
    /// A reboot undoes everything, so an entry from another boot is void.
    boot_id: String,
    pub state: State,
    pub undo: Vec<Undo>,
    /// The fingerprint of the modules' sources in the locktune that wrote this.
    pub sources: Option<String>,
    /// What the last plan said, for `top` to show.
    #[serde(default)]
    pub choices: Vec<Choice>,
}

pub fn boot_id() -> Result<String> {
    Sysroot::live().read("proc/sys/kernel/random/boot_id")
}

pub fn exists() -> bool {
    FILE.exists()
}

/// This boot's entry, if there is one.
pub fn read() -> Result<Option<Entry>> {
    let Some(entry) = FILE.read::<Entry>()? else { return Ok(None) };
    Ok((entry.boot_id == boot_id()?).then_some(entry))
}

/// None, if there is no entry or it cannot be read.
pub fn choices() -> Vec<Choice> {
    read().ok().flatten().map(|entry| entry.choices).unwrap_or_default()
}

/// The right to change the machine, which one process has at a time. It ends with the process.
pub struct Journal {
    _lock: File,
    /// Those of the plan that is being applied, if one is.
    pub choices: Option<Vec<Choice>>,
}

impl Journal {
    /// Waits for any other `apply` or `revert`.
    pub fn lock() -> Result<Self> {
        doctor::require([doctor::module_privilege(&Kernel::live())])?;
        let take = || -> Result<File> {
            let folder = trust::folder(Path::new(FOLDER))?;
            // Whoever can open the file can hold the lock.
            let file =
                File::options().create(true).append(true).mode(0o600).open(folder.join("lock"))?;
            flock(&file, FlockOperation::LockExclusive)?;
            // A writer that was killed has left its draft behind.
            for draft in
                Sysroot::new(&folder).list("").iter().filter(|name| name.starts_with(".tmp"))
            {
                fs::remove_file(folder.join(draft))?;
            }
            Ok(file)
        };
        Ok(Self { _lock: take().with_context(|| format!("cannot lock {FOLDER}"))?, choices: None })
    }

    /// Records that these parts are loaded, or may be.
    pub fn write(&self, state: State, parts: &[Part]) -> Result<()> {
        self.write_with(state, parts, None)
    }

    /// Records that the change is complete, and that these parts are loaded.
    pub fn commit(&self, parts: &[Part]) -> Result<()> {
        self.write_with(State::Applied, parts, self.choices.clone())
    }

    fn write_with(&self, state: State, parts: &[Part], choices: Option<Vec<Choice>>) -> Result<()> {
        let entry = Entry {
            schema_version: FILE.version,
            boot_id: boot_id()?,
            state,
            undo: parts.iter().copied().map(Undo::from).collect(),
            sources: Some(build::sources()),
            choices: choices.unwrap_or_else(self::choices),
        };
        FILE.write(&entry)
    }

    pub fn remove(&self) -> Result<()> {
        FILE.remove()
    }

    /// Keeps a journal that this locktune cannot read, for one that can.
    pub fn set_aside(&self) -> Result<()> {
        fs::rename(FILE.path(), SET_ASIDE).context("cannot set the journal aside")
    }
}
