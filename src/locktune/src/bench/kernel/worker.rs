// SPDX-License-Identifier: MIT
//! One process of a kernel trial.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Workload;
use super::exercise::{AnonymousPages, Descriptors, Exercise, FilePages, Renames};
use crate::bench::race::{self, Clock, Phase};
use crate::bench::worker::Outcome;

/// Operations between inspections, which cost a page fault or further calls.
const INSPECTION_GAP: u64 = 64;
const POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub workload: Workload,
    /// Empty at first, and shared by the trial's processes.
    pub folder: PathBuf,
    /// This one's index, and how many there are.
    pub process: usize,
    pub processes: usize,
    /// In each process.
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

/// A barrier: each process adds a byte to one file.
fn wait_for_the_others(job: &Job) -> Result<()> {
    let mut arrivals = File::options().create(true).append(true).open(job.folder.join("ready"))?;
    arrivals.write_all(b".")?;
    while arrivals.metadata()?.len() < job.processes as u64 {
        thread::sleep(POLL);
    }
    Ok(())
}

fn count_steps(exercise: &mut impl Exercise, clock: &Clock, phase: Phase) -> Result<u64> {
    let mut count = 0;
    while clock.is(phase) {
        exercise.step(count % INSPECTION_GAP == 0)?;
        count += 1;
    }
    Ok(count)
}

fn repeat<E: Exercise>(job: &Job) -> Result<Outcome> {
    let ids = (job.process * job.threads..).take(job.threads);
    let exercises = ids.map(|id| E::new(&job.folder, id)).collect::<Result<Vec<_>>>()?;
    wait_for_the_others(job)?;
    let (elapsed, results) = race::run(exercises, job.duration, |mut exercise, clock| {
        let warm_up = count_steps(&mut exercise, clock, Phase::Warming)?;
        let count = count_steps(&mut exercise, clock, Phase::Measuring)?;
        exercise.step(true).map(|()| (warm_up + count + 1, count))
    })?;
    let (totals, counts): (Vec<_>, _) = results.into_iter().collect::<Result<_>>()?;
    Ok(Outcome { elapsed, counts, total: totals.iter().sum(), latencies: Vec::new() })
}
