// SPDX-License-Identifier: MIT
//! Runs trials in interleaved rounds, and computes their ratios to a baseline.
//!
//! A machine's speed drifts, so a contender's trial is compared only with the baseline's trial in
//! the same round. The order of the trials is shuffled in each round.

use std::time::Duration;

use anyhow::Result;
use locktune_core::profile::Origin;
use locktune_core::statistics::{geometric_mean, geometric_mean_interval, jain_index, median};
use locktune_system::machine::{Machine, affinity, kernel};
use locktune_system::progress::Progress;
use serde::Serialize;

use super::worker::Outcome;

/// How many rounds to run, and how long each trial is.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub rounds: usize,
    /// The measured time of one trial.
    pub duration: Duration,
}

/// A contender's trials in one case, in round order, or the error of the one that failed.
pub type Trials<T> = Result<Vec<T>, String>;

/// The machine and the schedule that the trials ran with.
#[derive(Debug, Serialize)]
pub struct Conditions {
    pub origin: Origin,
    /// The reason why the figures cannot be relied on, if there is one.
    pub caveat: Option<&'static str>,
    pub cpu_model: Option<String>,
    /// The number of CPUs that the threads were allowed to run on.
    pub cpus: usize,
    pub rounds: usize,
    /// The measured time of one trial, in seconds.
    pub duration_s: f64,
}

fn shuffled(count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    fastrand::shuffle(&mut order);
    order
}

impl Schedule {
    /// Runs all rounds, and returns the trials indexed by case and then by contender.
    ///
    /// `contenders` gives the number of contenders in each case, and `trial` is called with the
    /// same two indices. After an inner error, that contender is skipped for the rest of that case.
    /// An outer error ends the whole run.
    pub fn run<T>(
        self,
        contenders: &[usize],
        progress: &mut dyn Progress,
        mut trial: impl FnMut(usize, usize) -> Result<Result<T>>,
    ) -> Result<Vec<Vec<Trials<T>>>> {
        let total = self.rounds * contenders.iter().sum::<usize>();
        progress.begin(&format!("running {total} trials of {:?}", self.duration), true);
        let untried = |&count| (0..count).map(|_| Ok(Vec::new())).collect();
        let mut results: Vec<Vec<Trials<T>>> = contenders.iter().map(untried).collect();
        let order = (0..self.rounds)
            .flat_map(|_| shuffled(contenders.len()))
            .flat_map(|case| shuffled(contenders[case]).into_iter().map(move |who| (case, who)));
        for (done, (case, who)) in order.enumerate() {
            progress.advance(done as f64 / total as f64);
            let Ok(trials) = &mut results[case][who] else { continue };
            match trial(case, who)? {
                Ok(trial) => trials.push(trial),
                Err(error) => results[case][who] = Err(format!("{error:#}")),
            }
        }
        Ok(results)
    }

    pub fn conditions(self, machine: &Machine) -> Result<Conditions> {
        let origin = machine.clock_origin;
        Ok(Conditions {
            origin,
            caveat: (origin == Origin::Emulated).then_some(
                "The CPU is emulated: the counts are real, but the times and ratios are no evidence of speed.",
            ),
            cpu_model: kernel::cpu_model(&machine.root),
            cpus: affinity::allowed()?.len(),
            rounds: self.rounds,
            duration_s: self.duration.as_secs_f64(),
        })
    }
}

fn per_second(count: u64, elapsed: Duration) -> u64 {
    (count as f64 / elapsed.as_secs_f64()).ceil() as u64
}

/// The operations per second of each thread in one trial.
#[derive(Clone, Debug)]
pub struct Speeds(Vec<u64>);

impl Speeds {
    pub fn of<'a>(processes: impl IntoIterator<Item = &'a Outcome>) -> Self {
        let threads = processes.into_iter().flat_map(|outcome| {
            outcome.counts.iter().map(|&count| per_second(count, outcome.elapsed))
        });
        Self(threads.collect())
    }

    pub fn of_thread(count: u64, elapsed: Duration) -> Self {
        Self(vec![per_second(count, elapsed)])
    }

    fn total(&self) -> f64 {
        self.0.iter().sum::<u64>() as f64
    }
}

/// The throughput of one contender in one case, over all rounds, compared with the baseline's.
#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    /// The median over the rounds of the operations per second of all threads together.
    pub ops_per_s: Option<f64>,
    /// For each round, the throughput divided by the baseline's in that round.
    pub ratios: Vec<f64>,
    /// The geometric mean of `ratios`.
    pub ratio: Option<f64>,
    /// The 95% confidence interval of `ratio`. It needs at least two rounds.
    pub ratio_ci95: Option<[f64; 2]>,
    /// The median over the rounds of Jain's index of the threads' throughputs. It is 1 if they are
    /// equal, and 1/threads if one thread does all the work.
    pub fairness: Option<f64>,
}

impl Comparison {
    pub fn of<T>(trials: &[T], baseline: &[T], speeds: impl Fn(&T) -> Speeds) -> Self {
        let total = |trial| speeds(trial).total();
        let ratios: Vec<_> =
            trials.iter().zip(baseline).map(|(ours, base)| total(ours) / total(base)).collect();
        let fairness: Vec<_> =
            trials.iter().filter_map(|trial| jain_index(&speeds(trial).0)).collect();
        Self {
            ops_per_s: median(&trials.iter().map(total).collect::<Vec<_>>()).map(f64::round),
            ratio: geometric_mean(&ratios),
            ratio_ci95: geometric_mean_interval(&ratios),
            ratios,
            fairness: median(&fairness),
        }
    }
}
