// SPDX-License-Identifier: MIT
//! Starts and reaps the worker processes of a trial. None outlives the trial.

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use locktune_system::components::pthread::{layout, library};
use locktune_system::daemon::OWN_PROGRAM;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::worker::Outcome;

/// The hidden subcommand that runs a worker.
pub const WORKER_COMMAND: &str = "bench-worker";
/// The time that a worker may run beyond its duration. Its threads must still get through the lock,
/// and in a collapsed queue each takes a time slice or more.
pub const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(2);
/// The longest sleep while waiting for workers, which bounds how late an interruption is noticed.
/// Waking more often would take a CPU from the trial.
const MAX_SLEEP: Duration = Duration::from_millis(500);

/// Builds the command for a worker that runs `job` with no preload library.
pub fn command(job: &impl Serialize) -> Result<Command> {
    command_of(OWN_PROGRAM.as_ref(), job)
}

/// Like [`command`], but runs `program`, which must be this binary or a copy of it.
pub fn command_of(program: &Path, job: &impl Serialize) -> Result<Command> {
    let mut command = Command::new(program);
    command.env_remove(library::VARIABLE).env_remove(layout::VARIABLE);
    command.arg(WORKER_COMMAND).arg(serde_json::to_string(job)?);
    Ok(command)
}

/// A running worker process, which is killed on drop. Its stdout and stderr go to files, so that
/// nothing has to be read while the trial runs.
pub struct Worker {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Worker {
    pub fn start(command: &mut Command) -> Result<Self> {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let child = (command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn())
            .context("cannot start a trial")?;
        Ok(Self { child, stdout, stderr })
    }

    /// Returns the result that the worker printed, or `None` while it is still running.
    fn outcome<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some(status) = self.child.try_wait()? else { return Ok(None) };
        if !status.success() {
            match contents(&self.stderr)?.lines().next_back() {
                Some(said) => bail!("{} ({status})", said.trim_start_matches("locktune: ")),
                None => bail!("{status}"),
            }
        }
        // A preloaded library may print to stdout too, so every line is tried.
        let said = contents(&self.stdout)?;
        let outcome = said.lines().find_map(|line| serde_json::from_str(line).ok());
        outcome.context("the trial gave no result").map(Some)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn contents(mut file: &File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}

/// Waits for the workers, and returns what they measured. Fails as soon as one of them fails or
/// `stop` is set, and also if no thread completed an operation.
pub fn finish(workers: Vec<Worker>, duration: Duration, stop: &AtomicBool) -> Result<Vec<Outcome>> {
    let outcomes: Vec<Outcome> = collect(workers, duration, GRACE, stop)?;
    let mut counts = outcomes.iter().flat_map(|outcome| &outcome.counts);
    ensure!(counts.any(|&count| count > 0), "no thread got the lock in time");
    Ok(outcomes)
}

/// Waits for the workers, and parses the JSON that each printed. Fails if one is still running
/// `grace` after `duration`.
pub fn collect<T: DeserializeOwned>(
    mut workers: Vec<Worker>,
    duration: Duration,
    grace: Duration,
    stop: &AtomicBool,
) -> Result<Vec<T>> {
    let (started, mut outcomes) = (Instant::now(), Vec::new());
    while !workers.is_empty() {
        ensure!(!stop.load(Relaxed), "interrupted");
        ensure!(
            started.elapsed() < duration + grace,
            "it was still running {grace:?} after its time"
        );
        thread::sleep(duration.saturating_sub(started.elapsed()).clamp(POLL, MAX_SLEEP));
        for index in (0..workers.len()).rev() {
            if let Some(outcome) = workers[index].outcome()? {
                outcomes.push(outcome);
                workers.swap_remove(index);
            }
        }
    }
    Ok(outcomes)
}

#[cfg(test)]
mod tests {
    use locktune_system::machine::{Sysroot, processes};

    use super::*;

    #[test]
    fn a_trial_that_hangs_or_is_interrupted_or_loses_a_process_is_ended() {
        for (other, grace, stop, cause) in [
            (None, POLL, false, "still running"),
            (None, GRACE, true, "interrupted"),
            (Some("false"), GRACE, false, "exit status: 1"),
        ] {
            let mut workers = vec![Worker::start(Command::new("sleep").arg("600")).unwrap()];
            workers.extend(other.map(|other| Worker::start(&mut Command::new(other)).unwrap()));
            let pid = workers[0].child.id();
            let error =
                collect::<Outcome>(workers, POLL, grace, &AtomicBool::new(stop)).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(processes::running(&Sysroot::new("/"), pid), None);
        }
    }
}
