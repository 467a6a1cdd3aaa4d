// SPDX-License-Identifier: MIT
//! Takes a journal's steps back. Each does no harm if it has been taken before.

use anyhow::{Result, ensure};

use super::journal::{Journal, Undo};
use crate::components::bypass::service;
use crate::components::component::{self, Component};
use crate::modules::module::{self, Module};

pub fn run(journal: &Journal, undo: &[Undo]) -> Result<()> {
    try_all(undo.iter().rev().map(|step| match step {
        Undo::UnloadModule { name } => match Module::named(name) {
            Some(module) => component::remove(journal.machine, Component::Module(module)),
            None => module::unload(journal.machine, name),
        },
        Undo::SwitchAbisOff => component::remove(journal.machine, Component::Abis),
    }))?;
    forget(journal)
}

/// For when nothing is loaded any more.
pub fn forget(journal: &Journal) -> Result<()> {
    service::remove_empty_log(&journal.machine.root);
    journal.remove()
}

/// One component that cannot be put back must not keep another from it.
pub fn try_all(steps: impl Iterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = steps.filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}
