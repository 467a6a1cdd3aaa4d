// SPDX-License-Identifier: MIT
//! Puts the machine back. This needs no disk space, and may be repeated after a crash at any point.

use anyhow::{Result, ensure};

use super::component::Part;
use super::journal::{self, Journal, Undo};
use super::module::{self, Module};
use super::{component, guard, service};
use crate::machine::Sysroot;

#[derive(Debug, Default)]
pub struct Reverted {
    pub unloaded: Vec<Part>,
    /// Why the journal could not be used, if it could not.
    pub journal_problem: Option<anyhow::Error>,
}

pub fn revert() -> Result<Reverted> {
    if Part::loaded().is_empty() && !journal::exists() && !guard::has_record() {
        return Ok(Reverted::default());
    }
    let journal = Journal::lock()?;
    let (mut undo, journal_problem) = match journal::read() {
        Ok(entry) => (entry.map(|entry| entry.undo).unwrap_or_default(), None),
        Err(error) => (Vec::new(), Some(error)),
    };
    // A module of our name is ours, and so is ABIS, even if the journal was lost.
    let unloaded = Part::loaded();
    for step in unloaded.iter().copied().map(Undo::from) {
        if !undo.contains(&step) {
            undo.push(step);
        }
    }
    if journal_problem.is_some() {
        journal.set_aside()?;
    }
    // First, or a guard would bring its plan back. A failure must not hold up the rest.
    let _ = guard::dismiss(&journal);
    run(&journal, &undo)?;
    guard::dismiss(&journal)?;
    Ok(Reverted { unloaded, journal_problem })
}

pub fn run(journal: &Journal, undo: &[Undo]) -> Result<()> {
    try_all(undo.iter().rev().map(|step| match step {
        Undo::UnloadModule { name } => match Module::named(name) {
            Some(module) => component::remove(&Sysroot::live(), Part::Module(module)),
            None => module::unload(name),
        },
        Undo::SwitchAbisOff => component::remove(&Sysroot::live(), Part::Abis),
    }))?;
    forget(journal)
}

/// For when nothing is loaded any more.
pub fn forget(journal: &Journal) -> Result<()> {
    service::remove_empty_log();
    journal.remove()
}

/// One component that cannot be put back must not keep another from it.
pub fn try_all(steps: impl Iterator<Item = Result<()>>) -> Result<()> {
    let errors: Vec<_> = steps.filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    Ok(())
}
