// SPDX-License-Identifier: MIT
//! The guard: a process that undoes a change unless it is dismissed in time.
//!
//! It alone knows what was there before, so no kernel address is stored. Its record on disk says
//! that it is on duty, and removing that dismisses it. Should it be killed too, the lock module's
//! lease still returns every lock to stock.

use std::io::{self, Seek};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::before::Before;
use super::journal::{self, Journal};
use super::locks;
use super::state::StateFile;
use crate::daemon;
use crate::machine::Sysroot;
use crate::machine::processes::Process;

pub const COMMAND: &str = "guard";
const FILE: StateFile = StateFile { name: "guard.json", version: 1 };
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

fn uptime() -> Result<Duration> {
    let text = Sysroot::live().read("proc/uptime")?;
    Ok(Duration::try_from_secs_f64(text.split(' ').next().unwrap_or_default().parse()?)?)
}

pub fn has_record() -> bool {
    FILE.exists()
}

impl Record {
    /// This boot's, if there is one.
    pub fn read() -> Result<Option<Self>> {
        let Some(record) = FILE.read::<Self>()? else { return Ok(None) };
        Ok((record.boot_id == journal::boot_id()?).then_some(record))
    }

    fn time_left(&self) -> Duration {
        uptime().map_or(Duration::ZERO, |now| self.deadline.saturating_sub(now))
    }

    /// What to give the lock module along with a guarded configuration.
    pub(super) fn lease(&self) -> Duration {
        self.time_left() + LEASE_MARGIN
    }

    pub(super) fn is_on_duty(&self) -> bool {
        self.outcome.is_none() && self.guard.is_running()
    }

    pub(super) fn is_ours(&self) -> bool {
        self.outcome.is_none() && self.owner.is_some() && self.owner == Process::own().ok()
    }

    /// How long is left for `confirm`, if it is awaited.
    pub fn confirm_within(&self) -> Option<Duration> {
        (self.outcome.is_none() && self.owner.is_none()).then(|| self.time_left())
    }

    /// How matters stand, in a sentence.
    pub fn news(&self) -> String {
        match (&self.outcome, self.owner) {
            (Some(outcome), None) => format!("a plan was not confirmed in time; {outcome}"),
            (Some(outcome), Some(_)) => format!("a tune was cut short; {outcome}"),
            _ if !self.guard.is_running() => {
                "the guard that was to undo the last change has been killed; run locktune revert, \
                 or apply a plan"
                    .into()
            }
            (None, Some(owner)) => format!("locktune tune is running trials (pid {})", owner.pid),
            (None, None) => format!(
                "the plan is undone in {:.0} s unless you run locktune confirm",
                self.time_left().as_secs_f64()
            ),
        }
    }
}

/// Starts a guard that brings back `before` after `limit`, or as soon as `owner` has ended.
pub(super) fn post(
    _: &Journal,
    before: &Before,
    limit: Duration,
    owner: Option<Process>,
) -> Result<Record> {
    let post = || -> Result<Record> {
        let mut duty = tempfile::tempfile()?;
        serde_json::to_writer(&duty, before)?;
        duty.rewind()?;
        let mut command = daemon::command(COMMAND);
        command.stdin(duty);
        let pid = daemon::launch(command, tempfile::tempfile()?, daemon::START_LIMIT)?.id();
        let record = Record {
            schema_version: FILE.version,
            boot_id: journal::boot_id()?,
            guard: Process::of(pid)?,
            owner,
            deadline: uptime()? + limit,
            outcome: None,
        };
        FILE.write(&record).map(|()| record)
    };
    post().context("the guard did not start")
}

/// Fails if a guard is on duty, since it would undo any other change along with its own.
pub(super) fn check_absent() -> Result<()> {
    match Record::read().ok().flatten().filter(Record::is_on_duty) {
        Some(record) => bail!("{}; locktune revert ends that", record.news()),
        None => Ok(()),
    }
}

pub(super) fn dismiss(_: &Journal) -> Result<()> {
    if has_record() {
        locks::end_lease(&Sysroot::live())?;
    }
    FILE.remove()
}

/// Keeps the plan that `apply --confirm-within` made.
pub fn confirm() -> Result<()> {
    const NOTHING: &str = "no plan is waiting to be confirmed";
    ensure!(has_record(), NOTHING);
    let journal = Journal::lock()?;
    let record = Record::read()?.context(NOTHING)?;
    match record.confirm_within() {
        None => bail!("{NOTHING}: {}", record.news()),
        Some(Duration::ZERO) => bail!("the time to confirm the plan is up; see locktune status"),
        Some(_) => {
            let entry = journal::read()?;
            ensure!(
                entry.is_none_or(|entry| entry.state == journal::State::Applied),
                "the apply was interrupted, so there is no whole plan to keep"
            );
            dismiss(&journal)
        }
    }
}

/// The guard's own side.
pub fn stand() -> Result<()> {
    let before: Before = serde_json::from_reader(io::stdin().lock())?;
    let (own, signalled) = (Process::own()?, daemon::catch_signals()?);
    // It matters most when the machine is in trouble. Without the right, it takes its chance.
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    // A name that `pkill locktune` spares.
    daemon::announce_ready(c"lt-guard");

    let record = || Record::read().ok().flatten().filter(|record| record.guard == own);
    let is_early = |record: Record| {
        let is_owned = record.owner.is_none_or(Process::is_running);
        is_owned && !record.time_left().is_zero() && !signalled.load(Relaxed)
    };
    // The record is written under this lock.
    drop(Journal::lock()?);
    while record().is_some_and(is_early) {
        thread::sleep(POLL);
    }
    if record().is_none() {
        return Ok(());
    }
    let journal = Journal::lock()?;
    let Some(record) = record() else { return Ok(()) };
    let outcome = match before.restore(&journal) {
        Ok(()) => "what was there before is back".into(),
        Err(error) => format!("{error:#}"),
    };
    FILE.write(&Record { outcome: Some(outcome), ..record })
}
