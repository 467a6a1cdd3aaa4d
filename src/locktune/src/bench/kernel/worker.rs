// SPDX-License-Identifier: MIT
//! One worker process of a kernel trial.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Workload;
use super::exercise::{AnonymousPages, Descriptors, Exercise, FilePages, Renames};
use crate::bench::threads::{self, Phase, PhaseFlag};
use crate::bench::worker::Outcome;

/// One operation in this many has its effect inspected, which costs a page fault or further calls.
const INSPECTION_GAP: u64 = 64;
const POLL: Duration = Duration::from_millis(1);

/// The parameters of one worker process, which it receives as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub workload: Workload,
    /// The folder that the trial's processes share. It is empty at first.
    pub folder: PathBuf,
    /// The index of this process among the trial's `processes`.
    pub process: usize,
    pub processes: usize,
    /// The number of threads in each process.
    pub threads: usize,
    pub duration: Duration,
}

pub fn run(job: &Job) -> Result<Outcome> {
    match job.workload {
        Workload::Fd | Workload::BystanderSpinlock => repeat::<Descriptors>(job),
        Workload::Rename => repeat::<Renames>(job),
        Workload::AnonMap | Workload::BystanderRwsem => repeat::<AnonymousPages>(job),
        Workload::FileMap => repeat::<FilePages>(job),
    }
}

/// Waits until all the trial's processes are ready. Each appends one byte to a shared file.
fn wait_for_the_others(job: &Job) -> Result<()> {
    let mut arrivals = File::options().create(true).append(true).open(job.folder.join("ready"))?;
    arrivals.write_all(b".")?;
    while arrivals.metadata()?.len() < job.processes as u64 {
        thread::sleep(POLL);
    }
    Ok(())
}

fn count_steps(exercise: &mut impl Exercise, flag: &PhaseFlag, phase: Phase) -> Result<u64> {
    let mut count = 0;
    while flag.is(phase) {
        exercise.step(count % INSPECTION_GAP == 0)?;
        count += 1;
    }
    Ok(count)
}

fn repeat<E: Exercise>(job: &Job) -> Result<Outcome> {
    let ids = (job.process * job.threads..).take(job.threads);
    let exercises = ids.map(|id| E::new(&job.folder, id)).collect::<Result<Vec<_>>>()?;
    wait_for_the_others(job)?;
    let (elapsed, results) = threads::run(exercises, job.duration, |mut exercise, flag| {
        let warm_up = count_steps(&mut exercise, flag, Phase::Warming)?;
        let count = count_steps(&mut exercise, flag, Phase::Measuring)?;
        exercise.step(true).map(|()| (warm_up + count + 1, count))
    })?;
    let (totals, counts): (Vec<_>, _) = results.into_iter().collect::<Result<_>>()?;
    Ok(Outcome { elapsed, counts, total: totals.iter().sum(), latencies: Vec::new() })
}
