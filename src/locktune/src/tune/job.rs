// SPDX-License-Identifier: MIT
//! Runs commands within the time budget. No command outlives its deadline, an interruption or
//! `tune` itself.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use locktune_system::daemon;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use super::cleanup::{Cleanup, Notice};

/// The longest sleep, which bounds how late an interruption is noticed.
const POLL: Duration = Duration::from_millis(100);
/// The time that a command has to exit after SIGTERM, before it is killed.
const GRACE: Duration = Duration::from_secs(2);
/// The number of bytes that are kept from the end of each of a command's output streams.
const OUTPUT_BYTES: u64 = 1 << 20;

/// Starts commands, and tracks the time budget and interruptions for a whole run of `tune`.
pub struct Runner {
    pub cleanup: Cleanup,
    interrupted: Arc<AtomicBool>,
    started: Instant,
    pub budget: Duration,
}

impl Runner {
    pub fn new(budget: Duration) -> Result<Self> {
        let (cleanup, interrupted) = (Cleanup::start()?, daemon::catch_signals()?);
        Ok(Self { cleanup, interrupted, started: Instant::now(), budget })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    pub fn must_stop(&self) -> bool {
        self.is_interrupted() || self.elapsed() >= self.budget
    }

    /// Sleeps for `time`, and fails if the budget runs out or a signal arrives meanwhile.
    pub fn sleep(&self, time: Duration) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < time {
            ensure!(!self.must_stop(), "it was stopped");
            thread::sleep(time.saturating_sub(started.elapsed()).min(POLL));
        }
        Ok(())
    }

    pub fn start(&self, mut command: Command) -> Result<Job<'_>> {
        // The output goes to files, so that nothing has to be read while the command runs.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let started = Instant::now();
        let child = (command.process_group(0).spawn())
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let job = Job { runner: self, child, stdout, stderr, started, ended: false };
        self.cleanup.tell(&Notice::Running(job.child.id()))?;
        Ok(job)
    }
}

/// A running command, in a process group of its own. Dropping it unfinished kills the group.
pub struct Job<'a> {
    runner: &'a Runner,
    child: Child,
    stdout: File,
    stderr: File,
    started: Instant,
    ended: bool,
}

/// The run time of a command that succeeded, and the end of its output.
pub struct Finished {
    pub elapsed: Duration,
    pub stdout: String,
    pub stderr: String,
}

fn end_of(mut file: &File) -> Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(OUTPUT_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn ends_within(process: &OwnedFd, time: Duration) -> bool {
    poll(&mut [PollFd::new(process, PollFlags::IN)], time.try_into().ok().as_ref()) == Ok(1)
}

impl Job<'_> {
    fn handle(&self) -> Result<OwnedFd> {
        Ok(pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty())?)
    }

    /// Waits for the command, and fails unless it succeeds within `limit` of its start.
    pub fn finish(mut self, limit: Duration) -> Result<Finished> {
        let handle = self.handle()?;
        while !ends_within(&handle, POLL) {
            ensure!(!self.runner.must_stop(), "it was stopped");
            ensure!(self.started.elapsed() < limit, "it was still running after {limit:.0?}");
        }
        let elapsed = self.started.elapsed();
        // This must come before the wait, which frees the pid for another process.
        self.runner.cleanup.tell(&Notice::Ended(self.child.id()))?;
        self.ended = true;
        let status = self.child.wait()?;
        let (stdout, stderr) = (end_of(&self.stdout)?, end_of(&self.stderr)?);
        let said = stderr.lines().rfind(|line| !line.trim().is_empty());
        let said = said.map(|line| format!(", saying {:.200}", line.trim())).unwrap_or_default();
        ensure!(status.success(), "it ended with {status}{said}");
        Ok(Finished { elapsed, stdout, stderr })
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        let group = Pid::from_child(&self.child);
        let _ = kill_process_group(group, Signal::TERM);
        let _ = self.handle().map(|handle| ends_within(&handle, GRACE));
        let _ = kill_process_group(group, Signal::KILL);
        let _ = self.runner.cleanup.tell(&Notice::Ended(self.child.id()));
        let _ = self.child.wait();
    }
}
