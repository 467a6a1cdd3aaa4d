// SPDX-License-Identifier: MIT
//! The module, loaded only for as long as a benchmark runs.

use anyhow::{Result, ensure};

use super::counters::Counters;
use super::journal::{Journal, State};
use super::resolve::Target;
use super::{build, config, module, run_undo, unload_module};
use crate::doctor;
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;

/// It holds the journal, so `apply` and `revert` wait their turn.
pub struct Loan {
    journal: Journal,
}

impl Loan {
    /// Fails unless the module can be loaded and is not yet. Nothing has changed so far.
    pub fn reserve(kernel: &Kernel) -> Result<Self> {
        doctor::require(doctor::loading(kernel))?;
        let journal = Journal::lock()?;
        ensure!(
            !module::is_loaded(module::NAME),
            "a plan is applied, and the trials would replace it; run locktune revert first"
        );
        doctor::require([doctor::headers(kernel), doctor::signature(kernel)])?;
        Ok(Self { journal })
    }

    /// Loads the module, calls `work`, and unloads it however that ends.
    pub fn lend<T>(self, kernel: &Kernel, work: impl FnOnce(&Lent) -> Result<T>) -> Result<T> {
        let file = build::module_for(kernel)?;
        // The entry never becomes `Applied`, so `status` warns if this process is killed.
        self.journal.write(State::Applying, &[unload_module()])?;
        let run = || module::load(&file).and_then(|()| work(&Lent(Sysroot::live())));
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        run_undo(&self.journal, &[unload_module()])?;
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub struct Lent(Sysroot);

impl Lent {
    /// Restarts the counters. Without a target nothing is hooked, so the kernel is stock.
    pub fn set(&self, target: Option<&Target>) -> Result<()> {
        config::write(&self.0, &target.map_or(config::OFF.into(), config::text))
    }

    pub fn counters(&self) -> Result<Option<Counters>> {
        Counters::read(&self.0)
    }
}
