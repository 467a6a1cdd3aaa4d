// SPDX-License-Identifier: MIT
//! Makes the running kernel match a plan, and puts it back.
//!
//! Everything that can be checked is checked before anything changes, and the undo is on disk
//! before each step. The kernel, not the journal, is the truth about what is loaded.

pub mod build;
pub mod config;
pub mod counters;
pub mod journal;
pub mod loan;
pub mod module;
pub mod request;
pub mod resolve;
pub mod sections;
pub mod status;

use std::cell::OnceCell;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::counters::Counters;
use self::journal::{Journal, State, Undo};
use self::request::Request;
use self::resolve::Target;
use crate::doctor;
use crate::lock::{Kind, Policy};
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
    let locks = request::of_plan(plan, &kernel.release)?;
    if locks.is_empty() {
        let unloaded = if dry_run { module::is_loaded(module::NAME) } else { revert()?.unloaded };
        return Ok(if unloaded { Outcome::Unloaded } else { Outcome::NothingToDo });
    }

    let target = Resolver::new(&kernel).target(plan, &locks).context(UNCHANGED)?;
    let config = config::text(&target);
    let journal = (!dry_run).then(Journal::lock).transpose()?;

    let loaded = module::is_loaded(module::NAME).then(|| config::read(&root)).transpose()?;
    let outcome = match &loaded {
        None => {
            doctor::require([doctor::headers(&kernel), doctor::signature(&kernel)])
                .context(UNCHANGED)?;
            Outcome::Loaded(target)
        }
        Some(in_force) if *in_force == config && !has_lapsed(&root)? => {
            Outcome::AlreadyApplied(target)
        }
        Some(_) => Outcome::Reconfigured(target),
    };

    let Some(journal) = journal else { return Ok(outcome) };
    match loaded {
        None => load(&journal, &build::module_for(&kernel).context(UNCHANGED)?, &config)?,
        // This also completes an apply that was killed just before its last step.
        Some(_) if matches!(outcome, Outcome::AlreadyApplied(_)) => {
            journal.write(State::Applied, &[unload_module()])?
        }
        Some(in_force) => reconfigure(&journal, &in_force, &config)?,
    }
    Ok(outcome)
}

/// Puts plans in the terms of the running kernel. It reads the symbols once, if at all.
pub struct Resolver<'a> {
    kernel: &'a Kernel,
    symbols: OnceCell<Symbols>,
}

impl<'a> Resolver<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self { kernel, symbols: OnceCell::new() }
    }

    pub fn target(&self, plan: &Plan, locks: &[Request]) -> Result<Target> {
        doctor::require(doctor::loading(self.kernel))?;
        if locks.iter().any(|lock| lock.kind == Kind::Spinlock) {
            doctor::require([doctor::queued_spinlocks(self.kernel)])?;
        }
        if locks.iter().any(|lock| lock.policy != Policy::Ron) {
            doctor::require([doctor::cst_and_tclocks(self.kernel)])?;
        }
        resolve::target(plan, locks, &Topology::read(&Sysroot::live())?, || self.symbols())
    }

    fn symbols(&self) -> Result<&Symbols> {
        if let Some(symbols) = self.symbols.get() {
            return Ok(symbols);
        }
        doctor::require([doctor::addresses(self.kernel)])?;
        let symbols = Symbols::read(&Sysroot::live())?;
        Ok(self.symbols.get_or_init(|| symbols))
    }
}

/// Whether a lock has gone back to stock by itself.
fn has_lapsed(root: &Sysroot) -> Result<bool> {
    let locks = Counters::read(root)?.unwrap_or_default().locks;
    Ok(locks.iter().any(|lock| lock.lapse().is_some()))
}

fn unload_module() -> Undo {
    Undo::UnloadModule { name: module::NAME.into() }
}

/// Makes `change` between two journal entries, and calls `roll_back` if it does not complete.
fn transact(
    journal: &Journal,
    change: impl FnOnce() -> Result<()>,
    roll_back: impl FnOnce() -> Result<()>,
) -> Result<()> {
    journal.write(State::Applying, &[unload_module()]).context(UNCHANGED)?;
    let Err(error) = change().and_then(|()| journal.write(State::Applied, &[unload_module()]))
    else {
        return Ok(());
    };
    roll_back()
        .with_context(|| format!("{error:#}; undoing that failed too, so run locktune revert"))?;
    Err(error.context(UNCHANGED))
}

fn load(journal: &Journal, file: &Path, config: &str) -> Result<()> {
    let change = || module::load(file).and_then(|()| config::write(&Sysroot::live(), config));
    transact(journal, change, || run_undo(journal, &[unload_module()]))
}

fn reconfigure(journal: &Journal, old: &str, new: &str) -> Result<()> {
    let root = Sysroot::live();
    let roll_back = || {
        // A module that was never configured is what a killed apply leaves.
        if old.is_empty() {
            return run_undo(journal, &[unload_module()]);
        }
        if config::read(&root)? != old {
            config::write(&root, old)?;
        }
        journal.write(State::Applied, &[unload_module()])
    };
    transact(journal, || config::write(&root, new), roll_back)
}

#[derive(Debug, Default)]
pub struct Reverted {
    pub unloaded: bool,
    /// Why the journal could not be used, if it could not.
    pub journal_problem: Option<anyhow::Error>,
}

pub fn revert() -> Result<Reverted> {
    if !module::is_loaded(module::NAME) && !journal::exists() {
        return Ok(Reverted::default());
    }
    doctor::require([doctor::module_privilege(&Kernel::live())])?;
    let journal = Journal::lock()?;
    let (mut undo, journal_problem) = match journal::read() {
        Ok(entry) => (entry.map(|entry| entry.undo).unwrap_or_default(), None),
        Err(error) => (Vec::new(), Some(error)),
    };
    // A module of our name is ours even if the journal was lost.
    if !undo.contains(&unload_module()) {
        undo.push(unload_module());
    }
    let unloaded = module::is_loaded(module::NAME);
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
            Undo::UnloadModule { name } => {
                if name == module::NAME && module::is_loaded(name) {
                    drain(&Sysroot::live())?;
                }
                module::unload(name)?
            }
        }
    }
    journal.remove()
}

/// Returns every lock to stock. Unloading would wait without limit for a task that sleeps in the
/// module, so that is a failure here.
fn drain(root: &Sysroot) -> Result<()> {
    let written = config::write(root, config::OFF);
    // A module that takes no write at all must still go, if it has no plan.
    if !config::read(root)?.is_empty() {
        written.context("cannot return the locks to stock")?;
    }
    let waiters = Counters::read(root)?.unwrap_or_default().draining;
    ensure!(
        waiters == 0,
        "every lock is stock already, but the module cannot go while tasks sleep in it behind a \
         lock that is held ({waiters} now); run locktune revert again"
    );
    Ok(())
}
