// SPDX-License-Identifier: MIT
//! Starts a worker under one contender, and collects what it measured.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result, bail, ensure};

use super::worker::{Job, Outcome};
use crate::lock::Policy;
use crate::preload::layout::{self, Counter};
use crate::preload::places::Places;
use crate::preload::rules::Rules;
use crate::preload::segment::Setup;
use crate::preload::{Preload, library};

pub const WORKER_COMMAND: &str = "bench-worker";
pub const BASELINE: &str = "glibc";
/// For the threads to leave the lock: in a collapsed queue each takes a time slice or more.
const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Contender {
    /// No preload at all.
    Glibc,
    Policy(Policy),
    Library {
        name: String,
        path: PathBuf,
    },
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Glibc => BASELINE.fmt(f),
            Self::Policy(policy) => policy.fmt(f),
            Self::Library { name, .. } => name.fmt(f),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Trial {
    pub outcome: Outcome,
    /// Sections that ran on another thread. Only locktune's own library says.
    pub combined: Option<u64>,
    pub fallback_reason: Option<String>,
}

pub fn run(contender: &Contender, mut job: Job, places: &Places) -> Result<Trial> {
    // This path holds even if the binary is replaced meanwhile.
    let mut command = Command::new("/proc/self/exe");
    command.env_remove(library::VARIABLE).env_remove(layout::VARIABLE);
    let mut preload = None;
    job.library = match contender {
        Contender::Glibc => None,
        Contender::Library { path, .. } => Some(path.clone()),
        Contender::Policy(policy) => {
            let rules = &Rules::all(*policy);
            let setup = Setup { command: "locktune bench", places, rules, measuring: false };
            let Preload { library, segment } = preload.insert(Preload::prepare(&setup)?);
            command.env(layout::VARIABLE, &segment.path);
            Some(library.clone())
        }
    };
    command.envs(job.library.iter().map(|path| (library::VARIABLE, path)));

    // Files, so that nothing has to be read while the trial runs.
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let child = (command.arg(WORKER_COMMAND).arg(serde_json::to_string(&job)?))
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .spawn()
        .context("cannot start a trial")?;
    let status = finish(child, job.duration, GRACE)?;
    if !status.success() {
        match contents(stderr)?.lines().next_back() {
            Some(said) => bail!("{} ({status})", said.trim_start_matches("locktune: ")),
            None => bail!("{status}"),
        }
    }
    // Another library may print too.
    let outcome = contents(stdout)?.lines().find_map(|line| serde_json::from_str(line).ok());
    let outcome: Outcome = outcome.context("the trial gave no result")?;
    ensure!(outcome.counts.iter().any(|&count| count > 0), "no thread got the lock in time");

    let mut trial = Trial { outcome, combined: None, fallback_reason: None };
    if let Some(preload) = preload {
        let found = preload.segment.read()?;
        ensure!(found.settings.attached > 0, "the library could not use its segment");
        trial.combined = Some(found.classes.iter().map(|each| each.total(Counter::Combined)).sum());
        trial.fallback_reason = found.classes.into_iter().find_map(|each| each.fallback_reason);
    }
    Ok(trial)
}

fn contents(mut file: File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}

fn finish(mut child: Child, duration: Duration, grace: Duration) -> Result<ExitStatus> {
    // Waking earlier would take a CPU from the trial.
    thread::sleep(duration);
    let due = Instant::now();
    while due.elapsed() < grace {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        thread::sleep(POLL);
    }
    child.kill()?;
    child.wait()?;
    bail!("it was still running {grace:?} after its time")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::{Sysroot, processes};

    #[test]
    fn a_trial_that_hangs_is_ended() {
        let child = Command::new("sleep").arg("600").spawn().unwrap();
        let pid = child.id();
        assert!(finish(child, POLL, POLL).unwrap_err().to_string().contains("still running"));
        assert_eq!(processes::running(&Sysroot::live(), pid), None);
    }
}
