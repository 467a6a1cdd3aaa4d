// SPDX-License-Identifier: MIT
//! Makes a machine stock again. This needs no disk space, and may be repeated after a crash at any
//! point.

use anyhow::Result;

use super::journal::{self, Journal, Undo};
use super::{guard, undo};
use crate::components::component::Component;
use crate::machine::Machine;

/// What [`revert`] did.
#[derive(Debug, Default)]
pub struct Reverted {
    pub unloaded: Vec<Component>,
    /// The reason why the journal could not be read, if it could not.
    pub journal_problem: Option<anyhow::Error>,
}

/// Undoes everything in the journal, and removes any other component that is loaded.
pub fn revert(machine: &Machine) -> Result<Reverted> {
    let root = &machine.root;
    if Component::loaded(root).is_empty() && !journal::exists(root) && !guard::has_record(root) {
        return Ok(Reverted::default());
    }
    let journal = Journal::lock(machine)?;
    let (mut steps, journal_problem) = match journal::read(machine) {
        Ok(entry) => (entry.map(|entry| entry.undo).unwrap_or_default(), None),
        Err(error) => (Vec::new(), Some(error)),
    };
    // A module of our name is ours, and so is ABIS, even if the journal was lost.
    let unloaded = Component::loaded(root);
    for step in unloaded.iter().copied().map(Undo::from) {
        if !steps.contains(&step) {
            steps.push(step);
        }
    }
    if journal_problem.is_some() {
        journal.set_aside()?;
    }
    // Dismiss the guard first, or it would restore its plan. A failure must not hold up the rest.
    let _ = guard::dismiss(&journal);
    undo::run(&journal, &steps)?;
    guard::dismiss(&journal)?;
    Ok(Reverted { unloaded, journal_problem })
}
