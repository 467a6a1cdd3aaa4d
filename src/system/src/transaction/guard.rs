// SPDX-License-Identifier: MIT
//! The guard: a process that undoes a change unless it is dismissed in time.
//!
//! It alone knows what was there before, so no kernel address is stored. Its record on disk says
//! that it is active, and removing that dismisses it. Should it be killed too, the lock module's
//! lease still returns every lock to stock.

use std::io::{self, Seek};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::checkpoint::Checkpoint;
use super::journal::{self, Journal};
use super::store::StoredFile;
use crate::components::locks;
use crate::daemon;
use crate::machine::control::Daemon;
use crate::machine::processes::Process;
use crate::machine::{Machine, Sysroot};

pub const COMMAND: &str = "guard";
const FILE: StoredFile = StoredFile { name: "guard.json", version: 1 };
const POLL: Duration = Duration::from_millis(200);
/// The lease runs this much longer, so that the guard normally comes first.
const LEASE_MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    schema_version: u32,
    boot_id: String,
    guard: Process,
    /// A `tune`, whose end counts as the deadline.
    owner: Option<Process>,
    /// Since boot.
    deadline: Duration,
    /// What the guard did, once it has.
    outcome: Option<String>,
}

pub fn has_record(root: &Sysroot) -> bool {
    FILE.exists(root)
}

impl Record {
    /// This boot's, if there is one.
    pub fn read(machine: &Machine) -> Result<Option<Self>> {
        let Some(record) = FILE.read::<Self>(&machine.root)? else { return Ok(None) };
        Ok((record.boot_id == machine.boot_id()?).then_some(record))
    }

    fn time_left(&self, machine: &Machine) -> Duration {
        machine.uptime().map_or(Duration::ZERO, |now| self.deadline.saturating_sub(now))
    }

    /// What to give the lock module along with a guarded configuration.
    pub(super) fn lease(&self, machine: &Machine) -> Duration {
        self.time_left(machine) + LEASE_MARGIN
    }

    pub(super) fn is_active(&self, root: &Sysroot) -> bool {
        self.outcome.is_none() && self.guard.is_running(root)
    }

    pub(super) fn is_ours(&self, root: &Sysroot) -> bool {
        self.outcome.is_none() && self.owner.is_some() && self.owner == Process::own(root).ok()
    }

    /// How long is left for `confirm`, if it is awaited.
    pub fn confirm_within(&self, machine: &Machine) -> Option<Duration> {
        (self.outcome.is_none() && self.owner.is_none()).then(|| self.time_left(machine))
    }

    /// How matters stand, in a sentence.
    pub fn news(&self, machine: &Machine) -> String {
        match (&self.outcome, self.owner) {
            (Some(outcome), None) => format!("a plan was not confirmed in time; {outcome}"),
            (Some(outcome), Some(_)) => format!("a tune was cut short; {outcome}"),
            _ if !self.guard.is_running(&machine.root) => {
                "the guard that was to undo the last change has been killed; run locktune revert, \
                 or apply a plan"
                    .into()
            }
            (None, Some(owner)) => format!("locktune tune is running trials (pid {})", owner.pid),
            (None, None) => format!(
                "the plan is undone in {:.0} s unless you run locktune confirm",
                self.time_left(machine).as_secs_f64()
            ),
        }
    }
}

/// Starts a guard that brings back `before` after `limit`, or as soon as `owner` has ended.
pub(super) fn start(
    journal: &Journal,
    before: &Checkpoint,
    limit: Duration,
    owner: Option<Process>,
) -> Result<Record> {
    let machine = journal.machine;
    let start = || -> Result<Record> {
        let mut input = tempfile::tempfile()?;
        serde_json::to_writer(&input, before)?;
        input.rewind()?;
        let pid = machine.control.start_daemon(Daemon {
            command: COMMAND,
            arguments: Vec::new(),
            input: Some(input),
            log: tempfile::tempfile()?,
            keeps_environment: true,
        })?;
        let record = Record {
            schema_version: FILE.version,
            boot_id: machine.boot_id()?,
            guard: Process::of(&machine.root, pid)?,
            owner,
            deadline: machine.uptime()? + limit,
            outcome: None,
        };
        FILE.write(&machine.root, &record).map(|()| record)
    };
    start().context("the guard did not start")
}

/// Fails if a guard is active, since it would undo any other change along with its own.
pub(super) fn check_absent(machine: &Machine) -> Result<()> {
    match Record::read(machine).ok().flatten().filter(|record| record.is_active(&machine.root)) {
        Some(record) => bail!("{}; locktune revert ends that", record.news(machine)),
        None => Ok(()),
    }
}

pub(super) fn dismiss(journal: &Journal) -> Result<()> {
    let machine = journal.machine;
    if has_record(&machine.root) {
        locks::end_lease(machine)?;
    }
    FILE.remove(&machine.root)
}

/// Keeps the plan that `apply --confirm-within` made.
pub fn confirm(machine: &Machine) -> Result<()> {
    const NOTHING: &str = "no plan is waiting to be confirmed";
    ensure!(has_record(&machine.root), NOTHING);
    let journal = Journal::lock(machine)?;
    let record = Record::read(machine)?.context(NOTHING)?;
    match record.confirm_within(machine) {
        None => bail!("{NOTHING}: {}", record.news(machine)),
        Some(Duration::ZERO) => bail!("the time to confirm the plan is up; see locktune status"),
        Some(_) => {
            let entry = journal::read(machine)?;
            ensure!(
                entry.is_none_or(|entry| entry.phase == journal::Phase::Applied),
                "the apply was interrupted, so there is no whole plan to keep"
            );
            dismiss(&journal)
        }
    }
}

/// The main function of the guard process.
pub fn run(machine: &Machine) -> Result<()> {
    let before: Checkpoint = serde_json::from_reader(io::stdin().lock())?;
    let (own, signalled) = (Process::own(&machine.root)?, daemon::catch_signals()?);
    // It matters most when the machine is in trouble. Without the right, it takes its chance.
    let _ = machine.control.write_setting(&machine.root.path("proc/self/oom_score_adj"), "-1000");
    // A name that `pkill locktune` spares.
    daemon::announce_ready(c"lt-guard");
    watch(machine, &before, own, &signalled)
}

/// Waits as the guard `own` until it is dismissed, or else until it must bring back `before`.
pub(super) fn watch(
    machine: &Machine,
    before: &Checkpoint,
    own: Process,
    signalled: &AtomicBool,
) -> Result<()> {
    let record = || Record::read(machine).ok().flatten().filter(|record| record.guard == own);
    let is_early = |record: Record| {
        let is_owned = record.owner.is_none_or(|owner| owner.is_running(&machine.root));
        is_owned && !record.time_left(machine).is_zero() && !signalled.load(Relaxed)
    };
    // The record is written under this lock.
    drop(Journal::lock(machine)?);
    while record().is_some_and(is_early) {
        machine.control.sleep(POLL);
    }
    if record().is_none() {
        return Ok(());
    }
    let journal = Journal::lock(machine)?;
    let Some(record) = record() else { return Ok(()) };
    let outcome = match before.restore(&journal) {
        Ok(()) => "what was there before is back".into(),
        Err(error) => format!("{error:#}"),
    };
    FILE.write(&machine.root, &Record { outcome: Some(outcome), ..record })
}
