// SPDX-License-Identifier: MIT
//! Makes the running kernel match a plan, and puts it back.
//!
//! Everything that can be checked is checked before anything changes, and the undo is on disk
//! before each step. The kernel, not the journal, is the truth about what is loaded.

pub mod build;
pub mod journal;
mod module;
pub mod resolve;
pub mod ron;
pub mod status;

use std::path::Path;

use anyhow::{Context, Result};

use self::journal::{Journal, State, Undo};
use self::resolve::Target;
use crate::doctor;
use crate::machine::Sysroot;
use crate::machine::kallsyms::Symbols;
use crate::machine::kernel::Kernel;
use crate::machine::topology::Topology;
use crate::plan::Plan;

const UNCHANGED: &str = "nothing was changed";

/// What `apply` did, or on a dry run would do.
#[derive(Debug)]
pub enum Outcome {
    /// The plan tunes nothing, and nothing was loaded.
    NothingToDo,
    /// The plan tunes nothing, so what was loaded goes.
    Unloaded,
    AlreadyApplied(Target),
    Loaded(Target),
    Reconfigured(Target),
}

pub fn apply(plan: &Plan, dry_run: bool) -> Result<Outcome> {
    let (root, kernel) = (Sysroot::live(), Kernel::live());
    let locks = resolve::tuned_locks(plan)?;
    if locks.is_empty() {
        let unloaded = if dry_run { module::is_loaded(ron::MODULE) } else { revert()?.unloaded };
        return Ok(if unloaded { Outcome::Unloaded } else { Outcome::NothingToDo });
    }

    let target = check(plan, &locks, &root, &kernel).context(UNCHANGED)?;
    let config = ron::config_text(&target);
    let journal = (!dry_run).then(Journal::lock).transpose()?;

    let loaded = module::is_loaded(ron::MODULE).then(|| ron::read_config(&root)).transpose()?;
    let outcome = match &loaded {
        None => {
            doctor::require([doctor::headers(&kernel), doctor::signature(&kernel)])
                .context(UNCHANGED)?;
            Outcome::Loaded(target)
        }
        Some(in_force) if *in_force == config && !ron::has_lapsed(&root)? => {
            Outcome::AlreadyApplied(target)
        }
        Some(_) => Outcome::Reconfigured(target),
    };

    let Some(journal) = journal else { return Ok(outcome) };
    match loaded {
        None => load(&journal, &build::module_for(&kernel).context(UNCHANGED)?, &config)?,
        // This also completes an apply that was killed just before its last step.
        Some(_) if matches!(outcome, Outcome::AlreadyApplied(_)) => {
            journal.write(State::Applied, &[unload_ron()])?
        }
        Some(in_force) => reconfigure(&journal, &in_force, &config)?,
    }
    Ok(outcome)
}

fn check(plan: &Plan, locks: &[&str], root: &Sysroot, kernel: &Kernel) -> Result<Target> {
    doctor::require(doctor::loading(kernel))?;
    let symbols =
        || doctor::require([doctor::addresses(kernel)]).and_then(|()| Symbols::read(root));
    resolve::target(plan, locks, &Topology::read(root)?, symbols)
}

fn unload_ron() -> Undo {
    Undo::UnloadModule { name: ron::MODULE.into() }
}

/// Makes `change` between two journal entries, and calls `roll_back` if it does not complete.
fn transact(
    journal: &Journal,
    change: impl FnOnce() -> Result<()>,
    roll_back: impl FnOnce() -> Result<()>,
) -> Result<()> {
    journal.write(State::Applying, &[unload_ron()]).context(UNCHANGED)?;
    let Err(error) = change().and_then(|()| journal.write(State::Applied, &[unload_ron()])) else {
        return Ok(());
    };
    roll_back()
        .with_context(|| format!("{error:#}; undoing that failed too, so run locktune revert"))?;
    Err(error.context(UNCHANGED))
}

fn load(journal: &Journal, file: &Path, config: &str) -> Result<()> {
    let change = || module::load(file).and_then(|()| ron::write_config(&Sysroot::live(), config));
    transact(journal, change, || run_undo(journal, &[unload_ron()]))
}

fn reconfigure(journal: &Journal, old: &str, new: &str) -> Result<()> {
    let root = Sysroot::live();
    let roll_back = || {
        // A module that was never configured is what a killed apply leaves.
        if old.is_empty() {
            return run_undo(journal, &[unload_ron()]);
        }
        if ron::read_config(&root)? != old {
            ron::write_config(&root, old)?;
        }
        journal.write(State::Applied, &[unload_ron()])
    };
    transact(journal, || ron::write_config(&root, new), roll_back)
}

#[derive(Debug, Default)]
pub struct Reverted {
    pub unloaded: bool,
    /// Why the journal could not be used, if it could not.
    pub journal_problem: Option<anyhow::Error>,
}

pub fn revert() -> Result<Reverted> {
    if !module::is_loaded(ron::MODULE) && !journal::exists() {
        return Ok(Reverted::default());
    }
    doctor::require([doctor::module_privilege(&Kernel::live())])?;
    let journal = Journal::lock()?;
    let (mut undo, journal_problem) = match journal::read() {
        Ok(entry) => (entry.map(|entry| entry.undo).unwrap_or_default(), None),
        Err(error) => (Vec::new(), Some(error)),
    };
    // A module of our name is ours even if the journal was lost.
    if !undo.contains(&unload_ron()) {
        undo.push(unload_ron());
    }
    let unloaded = module::is_loaded(ron::MODULE);
    if journal_problem.is_some() {
        journal.set_aside()?;
    }
    run_undo(&journal, &undo)?;
    Ok(Reverted { unloaded, journal_problem })
}

/// Needs no disk space, and may be repeated after a crash at any point.
fn run_undo(journal: &Journal, undo: &[Undo]) -> Result<()> {
    for step in undo.iter().rev() {
        match step {
            Undo::UnloadModule { name } => module::unload(name)?,
        }
    }
    journal.remove()
}
