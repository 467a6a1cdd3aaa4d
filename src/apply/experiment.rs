// SPDX-License-Identifier: MIT
//! The kernel, lent to `tune`: it is switched from trial to trial, under a guard.

use std::time::Duration;

use anyhow::{Context, Result};

use super::before::Before;
use super::counters::Counters;
use super::guard::{self, Record};
use super::journal::Journal;
use super::transaction::{Step, Transaction};
use super::wanted::Wanted;
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;
use crate::machine::processes::Process;

/// The journal is locked only during a switch, so that `revert` never has to wait for the trials.
pub struct Experiment {
    kernel: Kernel,
    before: Before,
}

/// Makes the checks and builds that `wanted` would need, and changes nothing.
pub fn rehearse(kernel: &Kernel, wanted: &Wanted) -> Result<()> {
    let steps = Step::all(&Sysroot::live(), wanted.settings())?;
    steps.iter().try_for_each(|step| step.check(kernel))?;
    Transaction::prepare(kernel, &steps).map(drop)
}

impl Experiment {
    /// The guard ends it after `limit`, or when this process ends.
    pub fn begin(limit: Duration) -> Result<Self> {
        let journal = Journal::lock()?;
        guard::check_absent()?;
        guard::dismiss(&journal)?;
        let before = Before::note(&journal)?;
        guard::post(&journal, &before, limit, Some(Process::own()?))?;
        Ok(Self { kernel: Kernel::live(), before })
    }

    fn record(_: &Journal) -> Result<Option<Record>> {
        Ok(Record::read()?.filter(Record::is_ours))
    }

    /// What `wanted` leaves out is stock. A module stays loaded, without hooks, until the end.
    pub fn set(&self, wanted: &Wanted) -> Result<()> {
        let journal = Journal::lock()?;
        let record = Self::record(&journal)?.filter(Record::is_on_duty);
        let record = record.context("locktune revert has been run, or the guard has ended")?;
        let steps = Step::all(&Sysroot::live(), wanted.settings())?;
        Transaction::prepare(&self.kernel, &steps)?.run(&journal, Some(record.lease()))
    }

    /// Why a lock has gone back to stock since it was set, if one has.
    pub fn lapse(&self) -> Result<Option<String>> {
        let counters = Counters::read(&Sysroot::live())?.unwrap_or_default();
        Ok(counters.locks.iter().find_map(|lock| lock.lapse()))
    }

    /// Brings back what was there before, unless someone has reverted meanwhile.
    pub fn end(self) -> Result<()> {
        let journal = Journal::lock()?;
        if Self::record(&journal)?.is_none() {
            return Ok(());
        }
        self.before.restore(&journal).and(guard::dismiss(&journal))
    }
}
