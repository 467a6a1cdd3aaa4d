// SPDX-License-Identifier: MIT
//! Lets `tune` switch the kernel from trial to trial, under a guard.

use std::time::Duration;

use anyhow::{Context, Result};

use super::checkpoint::Checkpoint;
use super::guard::{self, Record};
use super::journal::Journal;
use super::steps::{Step, Transaction};
use super::wanted::Wanted;
use crate::components::locks::counters::Counters;
use crate::machine::Machine;
use crate::machine::processes::Process;

/// A series of temporary kernel settings that are undone at the end. The journal is locked only
/// during a switch, so that `revert` never has to wait for the trials.
pub struct Experiment<'a> {
    machine: &'a Machine,
    before: Checkpoint,
}

/// Makes the checks and builds that `wanted` would need, and changes nothing.
pub fn check_and_build(machine: &Machine, wanted: &Wanted) -> Result<()> {
    let steps = Step::all(&machine.root, wanted.settings())?;
    steps.iter().try_for_each(|step| step.check(machine))?;
    Transaction::prepare(machine, &steps).map(drop)
}

impl<'a> Experiment<'a> {
    /// Saves the current settings and starts a guard, which restores them after `limit`, or when
    /// this process ends.
    pub fn begin(machine: &'a Machine, limit: Duration) -> Result<Self> {
        let journal = Journal::lock(machine)?;
        guard::check_absent(machine)?;
        guard::dismiss(&journal)?;
        let before = Checkpoint::take(&journal)?;
        guard::start(&journal, &before, limit, Some(Process::own(&machine.root)?))?;
        Ok(Self { machine, before })
    }

    fn record(journal: &Journal) -> Result<Option<Record>> {
        Ok(Record::read(journal.machine)?.filter(|record| record.is_ours(&journal.machine.root)))
    }

    /// Switches the kernel to `wanted`, and makes everything else stock. A module that is no longer
    /// needed stays loaded, without hooks, until the experiment ends.
    pub fn set(&self, wanted: &Wanted) -> Result<()> {
        let journal = Journal::lock(self.machine)?;
        let record = Self::record(&journal)?.filter(|record| record.is_active(&self.machine.root));
        let record = record.context("locktune revert has been run, or the guard has ended")?;
        let steps = Step::all(&self.machine.root, wanted.settings())?;
        Transaction::prepare(self.machine, &steps)?.run(&journal, Some(record.lease(self.machine)))
    }

    /// Returns why a lock has fallen back to stock since the last [`Self::set`], if one has.
    pub fn fallback_reason(&self) -> Result<Option<String>> {
        let counters = Counters::read(&self.machine.root)?.unwrap_or_default();
        Ok(counters.locks.iter().find_map(|lock| lock.fallback_reason()))
    }

    /// Restores the settings from before the experiment, unless someone has reverted meanwhile.
    pub fn end(self) -> Result<()> {
        let journal = Journal::lock(self.machine)?;
        if Self::record(&journal)?.is_none() {
            return Ok(());
        }
        self.before.restore(&journal).and(guard::dismiss(&journal))
    }
}
