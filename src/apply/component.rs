// SPDX-License-Identifier: MIT
//! What `apply` and `revert` do to a component, in the same terms for each.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::module::{self, Module};
use super::{bypass, config, locks};
use crate::abis;
use crate::bypass::coverage::Planned;
use crate::machine::Sysroot;

/// A component, as a part of the running kernel. ABIS counts as loaded while it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Module(Module),
    Abis,
}

impl Part {
    pub const LOCKS: Self = Self::Module(Module::Locks);
    pub const BYPASS: Self = Self::Module(Module::Bypass);
    pub const ALL: [Self; 3] = [Self::LOCKS, Self::BYPASS, Self::Abis];

    pub fn is_loaded(self) -> bool {
        match self {
            Self::Module(module) => module.is_loaded(),
            Self::Abis => !matches!(abis::in_force(&Sysroot::live()), Ok(None)),
        }
    }

    pub fn loaded() -> Vec<Self> {
        Self::ALL.into_iter().filter(|part| part.is_loaded()).collect()
    }
}

/// What a plan means for one component.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Change {
    /// It is neither wanted nor loaded.
    #[default]
    None,
    Load,
    Keep,
    Reconfigure,
    /// It has the right setting, or had, and yet must be set again for this reason.
    Restart(&'static str),
    Unload,
}

/// What a loaded component is told to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Setting {
    /// The configuration's text.
    Locks(String),
    Bypass(Vec<Planned>),
    Abis(abis::Config),
}

/// For each of [`Part::ALL`].
pub type Settings = [Option<Setting>; 3];

impl Setting {
    /// `None` if the part is not loaded or was never configured, which is what a killed apply leaves.
    pub fn in_force(root: &Sysroot, part: Part) -> Result<Option<Self>> {
        Ok(match part {
            _ if !part.is_loaded() => None,
            Part::LOCKS => locks::in_force(root)?.map(Self::Locks),
            Part::BYPASS => Some(Self::Bypass(bypass::in_force(root)?)),
            Part::Abis => abis::in_force(root)?.map(Self::Abis),
        })
    }

    /// What it takes to give this to the loaded part.
    pub fn change(&self, root: &Sysroot) -> Result<Change> {
        match self {
            Self::Locks(text) => locks::change(root, text),
            Self::Bypass(executables) => bypass::change(root, executables),
            Self::Abis(wanted) if abis::in_force(root)? == Some(*wanted) => Ok(Change::Keep),
            Self::Abis(_) => Ok(Change::Reconfigure),
        }
    }

    pub fn enforce(&self, root: &Sysroot) -> Result<()> {
        match self {
            Self::Locks(text) => config::write(root, text),
            Self::Bypass(executables) => bypass::set(root, executables),
            Self::Abis(config) => abis::set(root, Some(*config)),
        }
    }
}

/// Removes a loaded part's hooks, so that the kernel behaves as stock.
pub fn switch_off(root: &Sysroot, part: Part) -> Result<()> {
    match part {
        Part::LOCKS => locks::switch_off(root),
        Part::BYPASS => bypass::set(root, &[]),
        Part::Abis => abis::set(root, None),
    }
}

/// Unloads a module that is switched off. If tasks are still in it, the error says to run `command`
/// again.
pub fn unload(root: &Sysroot, part: Part, command: &str) -> Result<()> {
    let Part::Module(module) = part else { return Ok(()) };
    let empty = match module {
        Module::Locks => locks::check_empty(root),
        Module::Bypass => bypass::check_empty(root),
    };
    empty.map_err(|error| anyhow!("{error:#}; run locktune {command} again"))?;
    module::unload(module.name())
}

/// Switches a part off and unloads it, if it is loaded.
pub fn remove(root: &Sysroot, part: Part) -> Result<()> {
    if !part.is_loaded() {
        return Ok(());
    }
    switch_off(root, part)?;
    unload(root, part, "revert")
}
