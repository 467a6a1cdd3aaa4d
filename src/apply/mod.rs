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

use anyhow::{Context, Result};

use self::journal::{Journal, State, Undo};
use self::resolve::Target;
use crate::doctor;
use crate::machine::Sysroot;
use crate::machine::kallsyms::Symbols;
use crate::machine::kernel::Kernel;
use crate::machine::topology::Topology;
use crate::plan::Plan;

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

    let checked = || {
        doctor::require(doctor::loading(&kernel))?;
        let symbols =
            || doctor::require([doctor::addresses(&kernel)]).and_then(|()| Symbols::read(&root));
        resolve::target(plan, &locks, &Topology::read(&root)?, symbols)
    };
    let target = checked().context("nothing was changed")?;
    let journal = (!dry_run).then(Journal::lock).transpose()?;

    let config = ron::config_text(&target);
    let was_loaded = module::is_loaded(ron::MODULE);
    let unchanged = was_loaded && ron::read_config(&root)? == config;
    if !was_loaded {
        doctor::require([doctor::headers(&kernel), doctor::signature(&kernel)])
            .context("nothing was changed")?;
    }

    if let Some(journal) = journal {
        let file = (!was_loaded).then(|| build::module_for(&kernel)).transpose()?;
        let undo = [Undo::UnloadModule { name: ron::MODULE.into() }];
        if !unchanged {
            let before = journal::read().ok().flatten();
            journal.write(State::Applying, &undo)?;
            let changed = file
                .map_or(Ok(()), |file| module::load(&file))
                .and_then(|()| ron::write_config(&root, &config));
            if let Err(error) = changed {
                // A refused configuration leaves the previous one in force.
                match before.filter(|_| was_loaded) {
                    Some(before) => journal.write(before.state, &before.undo),
                    None if was_loaded => journal.write(State::Applied, &undo),
                    None => run_undo(&journal, &undo),
                }
                .with_context(|| {
                    format!("{error:#}; undoing that failed too, so run locktune revert")
                })?;
                return Err(error.context("nothing was changed"));
            }
        }
        journal.write(State::Applied, &undo)?;
    }
    Ok(match (was_loaded, unchanged) {
        (false, _) => Outcome::Loaded(target),
        (true, false) => Outcome::Reconfigured(target),
        (true, true) => Outcome::AlreadyApplied(target),
    })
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
    let ours = Undo::UnloadModule { name: ron::MODULE.into() };
    if !undo.contains(&ours) {
        undo.push(ours);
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
