// SPDX-License-Identifier: MIT
//! A module, loaded only for as long as a benchmark runs.

use std::marker::PhantomData;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::component::{Change, Part};
use super::counters::Counters;
use super::journal::{Journal, State};
use super::module::Module;
use super::resolve::Target;
use super::{build, bypass, config, undo};
use crate::bypass::counters::Counters as BypassCounters;
use crate::bypass::coverage::Planned;
use crate::doctor;
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;

/// The handle that a borrower gets on a loaded module.
pub trait Lent {
    const MODULE: Module;
    fn new(root: Sysroot) -> Self;
}

/// It holds the journal, so `apply` and `revert` wait their turn.
pub struct Loan<L> {
    journal: Journal,
    lent: PhantomData<L>,
}

impl<L: Lent> Loan<L> {
    /// Fails unless the module can be loaded and none is yet. Nothing has changed so far.
    pub fn reserve(kernel: &Kernel) -> Result<Self> {
        doctor::require(doctor::running(&Sysroot::live(), kernel, L::MODULE))?;
        let journal = Journal::lock()?;
        ensure!(
            Part::loaded().is_empty(),
            "a plan is applied, and the trials would replace it; run locktune revert first"
        );
        doctor::require(doctor::module_file(kernel, L::MODULE))?;
        Ok(Self { journal, lent: PhantomData })
    }

    /// Loads the module, calls `work`, and unloads it however that ends.
    pub fn lend<T>(self, kernel: &Kernel, work: impl FnOnce(&L) -> Result<T>) -> Result<T> {
        let file = build::module_for(kernel, L::MODULE)?;
        // The entry never becomes `Applied`, so `status` warns if this process is killed.
        self.journal.write(State::Applying, &[Part::Module(L::MODULE)])?;
        let run = || L::MODULE.load(&file).and_then(|()| work(&L::new(Sysroot::live())));
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        undo::run(&self.journal, &[Part::Module(L::MODULE).into()])?;
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub struct Locks(Sysroot);

impl Lent for Locks {
    const MODULE: Module = Module::Locks;

    fn new(root: Sysroot) -> Self {
        Self(root)
    }
}

impl Locks {
    /// Restarts the counters. Without a target nothing is hooked, so the kernel is stock.
    pub fn set(&self, target: Option<&Target>) -> Result<()> {
        config::write(&self.0, &target.map_or(config::OFF.into(), config::text))
    }

    pub fn counters(&self) -> Result<Option<Counters>> {
        Counters::read(&self.0)
    }
}

pub struct Bypass(Sysroot);

impl Lent for Bypass {
    const MODULE: Module = Module::Bypass;

    fn new(root: Sysroot) -> Self {
        Self(root)
    }
}

impl Bypass {
    /// Bypasses root's processes of `executable`. A change drops every translation, but the counters
    /// run on. Without an executable nothing is hooked, so the kernel is stock.
    pub fn set(&self, executable: Option<&Path>) -> Result<()> {
        let wanted = Vec::from_iter(executable.map(Planned::for_root));
        match bypass::change(&self.0, &wanted)? {
            Change::Keep => Ok(()),
            _ => bypass::set(&self.0, &wanted),
        }
    }

    pub fn counters(&self) -> Result<BypassCounters> {
        BypassCounters::read(&self.0)?.context("the bypass module has been unloaded")
    }
}
