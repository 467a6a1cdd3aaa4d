// SPDX-License-Identifier: MIT
//! The guard: a process that undoes a change unless it is dismissed in time.
//!
//! Only the guard knows the earlier settings, so no kernel address is stored on disk. Its record on
//! disk says that it is active, and removing the record dismisses it. If the guard itself is
//! killed, the lock module's lease still returns every lock to stock.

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

/// The hidden locktune command that runs the guard.
pub const COMMAND: &str = "guard";
const FILE: StoredFile = StoredFile { name: "guard.json", version: 1 };
const POLL: Duration = Duration::from_millis(200);
/// How much longer than the guard's deadline the lock module's lease runs, so that the guard
/// normally acts first.
const LEASE_MARGIN: Duration = Duration::from_secs(5);

/// The guard's record on disk.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    schema_version: u32,
    boot_id: String,
    guard: Process,
    /// The `tune` or `selftest` process that started the guard, if one did. Its exit counts as the
    /// deadline.
    owner: Option<Process>,
    /// The uptime at which the guard undoes the change.
    deadline: Duration,
    /// A description of what the guard did, once it has acted.
    outcome: Option<String>,
}

pub fn has_record(root: &Sysroot) -> bool {
    FILE.exists(root)
}

impl Record {
    /// Reads the record. Returns `None` if there is none, or if it is from another boot.
    pub fn read(machine: &Machine) -> Result<Option<Self>> {
        let Some(record) = FILE.read::<Self>(&machine.root)? else { return Ok(None) };
        Ok((record.boot_id == machine.boot_id()?).then_some(record))
    }

    fn time_left(&self, machine: &Machine) -> Duration {
        machine.uptime().map_or(Duration::ZERO, |now| self.deadline.saturating_sub(now))
    }

    /// Returns the length of the lease to give the lock module along with a guarded configuration.
    pub(super) fn lease(&self, machine: &Machine) -> Duration {
        self.time_left(machine) + LEASE_MARGIN
    }

    pub(super) fn is_active(&self, root: &Sysroot) -> bool {
        self.outcome.is_none() && self.guard.is_running(root)
    }

    pub(super) fn is_ours(&self, root: &Sysroot) -> bool {
        self.outcome.is_none() && self.owner.is_some() && self.owner == Process::own(root).ok()
    }

    /// Returns the time that is left to run `locktune confirm`, if the guard is waiting for that.
    pub fn confirm_within(&self, machine: &Machine) -> Option<Duration> {
        (self.outcome.is_none() && self.owner.is_none()).then(|| self.time_left(machine))
    }

    /// Returns a sentence for the user that says what the guard is waiting for, or what it did.
    pub fn describe(&self, machine: &Machine) -> String {
        match (&self.outcome, self.owner) {
            (Some(outcome), None) => format!("a plan was not confirmed in time; {outcome}"),
            (Some(outcome), Some(_)) => format!("a tune or selftest was cut short; {outcome}"),
            _ if !self.guard.is_running(&machine.root) => {
                "the guard that was to undo the last change has been killed; run locktune revert, \
                 or apply a plan"
                    .into()
            }
            (None, Some(owner)) => {
                format!("locktune tune or selftest is running trials (pid {})", owner.pid)
            }
            (None, None) => format!(
                "the plan is undone in {:.0} s unless you run locktune confirm",
                self.time_left(machine).as_secs_f64()
            ),
        }
    }
}

/// Starts a guard that restores `before` after `limit`, or as soon as `owner` has ended.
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
        Some(record) => bail!("{}; locktune revert ends that", record.describe(machine)),
        None => Ok(()),
    }
}

/// Ends the lease and removes the record, so that any guard exits without undoing anything.
pub(super) fn dismiss(journal: &Journal) -> Result<()> {
    let machine = journal.machine;
    if has_record(&machine.root) {
        locks::end_lease(machine)?;
    }
    FILE.remove(&machine.root)
}

/// Confirms the plan that `apply --confirm-within` applied, so that the guard does not undo it.
pub fn confirm(machine: &Machine) -> Result<()> {
    const NOTHING: &str = "no plan is waiting to be confirmed";
    ensure!(has_record(&machine.root), NOTHING);
    let journal = Journal::lock(machine)?;
    let record = Record::read(machine)?.context(NOTHING)?;
    match record.confirm_within(machine) {
        None => bail!("{NOTHING}: {}", record.describe(machine)),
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
    // The guard matters most when the machine is in trouble, so it hides from the OOM killer.
    // Without the privilege for that, it runs all the same.
    let _ = machine.control.write_setting(&machine.root.path("proc/self/oom_score_adj"), "-1000");
    // `pkill locktune` does not match this name.
    daemon::announce_ready(c"lt-guard");
    watch(machine, &before, own, &signalled)
}

/// Waits as the guard process `own` until it is dismissed. It restores `before` if the deadline
/// passes, the owner ends or `signalled` is set first.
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
    // Wait for our record, which the process that started us writes under this lock.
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
