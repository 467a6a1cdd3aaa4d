// SPDX-License-Identifier: MIT
//! Carries out the journal's undo actions. Each does no harm if it has been carried out before.

use anyhow::{Result, ensure};

use super::journal::{Journal, Undo};
use crate::components::bypass::service;
use crate::components::component::{self, Component};
use crate::modules::module::{self, Module};

/// Carries out `undo` in reverse order, and removes the journal if every action succeeds.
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

/// Removes the journal, and the bypass service's log if that is empty. Call it once nothing is
/// loaded.
pub fn forget(journal: &Journal) -> Result<()> {
    service::remove_empty_log(&journal.machine.root);
    journal.remove()
}

/// Runs every step even if some fail, and returns their errors together. One component that cannot
/// be restored must not keep the others from being restored.
pub fn try_all(steps: impl Iterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = steps.filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}
