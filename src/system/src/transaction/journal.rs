// SPDX-License-Identifier: MIT
//! The record on disk of how to undo what `apply` did.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use locktune_core::plan::Choice;
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::store::{FOLDER, StoredFile};
use crate::check::require;
use crate::components::component::Component;
use crate::machine::{Machine, Sysroot};
use crate::modules::requirements::module_privilege;
use crate::{modules, trust};

const FILE: StoredFile = StoredFile { name: "journal.json", version: 1 };

/// How far the last change has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Some of the steps may not have been taken.
    Applying,
    Applied,
}

/// An action that undoes one step of `apply`. It must do no harm if that step was never taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Undo {
    /// Unloads a module, after ending its service and draining it.
    UnloadModule {
        name: String,
    },
    SwitchAbisOff,
}

impl From<Component> for Undo {
    fn from(component: Component) -> Self {
        match component {
            Component::Module(module) => Self::UnloadModule { name: module.name().into() },
            Component::Abis => Self::SwitchAbisOff,
        }
    }
}

/// The contents of the journal file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    schema_version: u32,
    /// The id of the boot that wrote the entry. A reboot undoes everything, so an entry from
    /// another boot is void.
    boot_id: String,
    #[serde(rename = "state")]
    pub phase: Phase,
    pub undo: Vec<Undo>,
    /// The fingerprint of the modules' sources in the locktune that wrote this.
    pub sources: Option<String>,
    /// The last plan's choices, for `top` to show.
    #[serde(default)]
    pub choices: Vec<Choice>,
}

pub fn exists(root: &Sysroot) -> bool {
    FILE.exists(root)
}

/// Returns the path to which a journal that cannot be read is moved.
pub fn set_aside_path(root: &Sysroot) -> PathBuf {
    FILE.path(root).with_extension("unreadable")
}

/// Reads the journal's entry. Returns `None` if there is none, or if it is from another boot.
pub fn read(machine: &Machine) -> Result<Option<Entry>> {
    let Some(entry) = FILE.read::<Entry>(&machine.root)? else { return Ok(None) };
    Ok((entry.boot_id == machine.boot_id()?).then_some(entry))
}

/// The last plan's choices. There are none if there is no entry, or it cannot be read.
pub fn choices(machine: &Machine) -> Vec<Choice> {
    read(machine).ok().flatten().map(|entry| entry.choices).unwrap_or_default()
}

/// The exclusive lock on the journal, which a process must hold to change the machine. It is
/// released on drop, or when the process ends.
pub struct Journal<'a> {
    pub machine: &'a Machine,
    _lock: File,
    /// The choices of the plan that is being applied, if one is.
    pub choices: Option<Vec<Choice>>,
}

impl<'a> Journal<'a> {
    /// Takes the lock, after waiting for any other `apply` or `revert` to finish.
    pub fn lock(machine: &'a Machine) -> Result<Self> {
        require([module_privilege(&machine.kernel())])?;
        let path = machine.root.path(FOLDER);
        let take = || -> Result<File> {
            let folder = trust::folder(&path)?;
            // The file is private, because whoever can open it can hold the lock.
            let file =
                File::options().create(true).append(true).mode(0o600).open(folder.join("lock"))?;
            flock(&file, FlockOperation::LockExclusive)?;
            // Remove any temporary file that a killed writer has left behind.
            for draft in
                Sysroot::new(&folder).list("").iter().filter(|name| name.starts_with(".tmp"))
            {
                fs::remove_file(folder.join(draft))?;
            }
            Ok(file)
        };
        let lock = take().with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self { machine, _lock: lock, choices: None })
    }

    /// Records that these components are loaded, or may be.
    pub fn write(&self, phase: Phase, components: &[Component]) -> Result<()> {
        self.write_with(phase, components, None)
    }

    /// Records that the change is complete, and that these components are loaded.
    pub fn commit(&self, components: &[Component]) -> Result<()> {
        self.write_with(Phase::Applied, components, self.choices.clone())
    }

    fn write_with(
        &self,
        phase: Phase,
        components: &[Component],
        choices: Option<Vec<Choice>>,
    ) -> Result<()> {
        let entry = Entry {
            schema_version: FILE.version,
            boot_id: self.machine.boot_id()?,
            phase,
            undo: components.iter().copied().map(Undo::from).collect(),
            sources: Some(modules::fingerprint()),
            choices: choices.unwrap_or_else(|| self::choices(self.machine)),
        };
        FILE.write(&self.machine.root, &entry)
    }

    pub fn remove(&self) -> Result<()> {
        FILE.remove(&self.machine.root)
    }

    /// Renames a journal that this locktune cannot read, to keep it for a version that can.
    pub fn set_aside(&self) -> Result<()> {
        let root = &self.machine.root;
        fs::rename(FILE.path(root), set_aside_path(root)).context("cannot set the journal aside")
    }
}
