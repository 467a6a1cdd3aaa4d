// SPDX-License-Identifier: MIT
//! What `apply` and `revert` do to a component, in the same terms for each.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::module::{self, Module};
use super::{bypass, config, locks};
use crate::machine::Sysroot;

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

/// What a loaded module is told to do.
#[derive(Debug, PartialEq)]
pub enum Setting {
    /// The configuration's text.
    Locks(String),
    /// The executables.
    Bypass(Vec<PathBuf>),
}

impl Setting {
    /// A loaded module's. `None` if it was never configured, which is what a killed apply leaves.
    pub fn in_force(root: &Sysroot, module: Module) -> Result<Option<Self>> {
        Ok(match module {
            Module::Locks => {
                Some(config::read(root)?).filter(|text| !text.is_empty()).map(Self::Locks)
            }
            Module::Bypass => Some(Self::Bypass(bypass::in_force(root)?)),
        })
    }

    /// What it takes to give this to the loaded module.
    pub fn change(&self, root: &Sysroot) -> Result<Change> {
        match self {
            Self::Locks(text) => locks::change(root, text),
            Self::Bypass(executables) => bypass::change(root, executables),
        }
    }

    pub fn enforce(&self, root: &Sysroot) -> Result<()> {
        match self {
            Self::Locks(text) => config::write(root, text),
            Self::Bypass(executables) => bypass::set(root, executables),
        }
    }
}

/// Removes a loaded module's hooks, so that the kernel behaves as stock.
pub fn switch_off(root: &Sysroot, module: Module) -> Result<()> {
    match module {
        Module::Locks => locks::switch_off(root),
        Module::Bypass => bypass::set(root, &[]),
    }
}

/// Unloads a module that is switched off. If tasks are still in it, the error says to run `command`
/// again.
pub fn unload(root: &Sysroot, module: Module, command: &str) -> Result<()> {
    let empty = match module {
        Module::Locks => locks::check_empty(root),
        Module::Bypass => bypass::check_empty(root),
    };
    empty.map_err(|error| anyhow!("{error:#}; run locktune {command} again"))?;
    module::unload(module.name())
}

/// Switches a module off and unloads it, if it is loaded.
pub fn remove(root: &Sysroot, module: Module) -> Result<()> {
    if !module.is_loaded() {
        return Ok(());
    }
    switch_off(root, module)?;
    unload(root, module, "revert")
}
