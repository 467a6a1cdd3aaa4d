// SPDX-License-Identifier: MIT
//! Times translated code against the original, both in user mode. It needs no module.

mod entry;
mod executable;
mod runner;
mod samples;
mod server_samples;
mod servers;
pub mod text;
pub mod user_mode;

use anyhow::Result;
use locktune_core::statistics::geometric_mean;
use locktune_system::machine::Machine;
use locktune_system::progress::Progress;
use serde::Serialize;

use self::runner::Runner;
use self::samples::{Inputs, SAMPLES};
use self::servers::{Nginx, Redis};
use super::rounds::{Comparison, Conditions, Schedule, Speeds};

/// The JSON of `locktune bench --translation`.
#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub conditions: Conditions,
    /// The geometric mean of the slowdowns of the paths that did not fail.
    pub slowdown: Option<f64>,
    /// The time that the module takes to enter an image, once for each path, in nanoseconds.
    pub entry_ns: Option<f64>,
    /// The same mean as `slowdown`, with `entry_ns` added to each translated path.
    pub slowdown_with_entry: Option<f64>,
    pub results: Vec<Row>,
    /// Why the paths of a server could not be run, for each such server.
    pub left_out: Vec<String>,
}

/// The results of one sample path, over all rounds.
#[derive(Debug, Default, Serialize)]
pub struct Row {
    pub path: &'static str,
    /// The time of one native run of the path in the median round, in nanoseconds.
    pub native_ns: Option<f64>,
    /// The time of one translated run of the path in the median round, in nanoseconds.
    pub translated_ns: Option<f64>,
    /// The geometric mean over the rounds of the translated time divided by the native time.
    pub slowdown: Option<f64>,
    /// The 95% confidence interval of `slowdown`.
    pub slowdown_ci95: Option<[f64; 2]>,
    /// The error of a trial that failed. The row then has no figures.
    pub failure: Option<String>,
}

fn median_ns(trials: &[Speeds]) -> Option<f64> {
    Comparison::of(trials, &[], Speeds::clone).ops_per_s.map(|rate| 1e9 / rate)
}

impl Row {
    fn of(path: &'static str, native: &[Speeds], translated: &[Speeds]) -> Self {
        let native_over_translated = Comparison::of(native, translated, Speeds::clone);
        Self {
            path,
            native_ns: median_ns(native),
            translated_ns: median_ns(translated),
            slowdown: native_over_translated.ratio,
            slowdown_ci95: native_over_translated.ratio_ci95,
            failure: None,
        }
    }
}

pub fn run(machine: &Machine, schedule: Schedule, progress: &mut dyn Progress) -> Result<Report> {
    let (redis, nginx) = (Redis::load(), Nginx::load());
    let errors = [("redis-server", redis.as_ref().err()), ("nginx", nginx.as_ref().err())];
    let left_out =
        errors.iter().filter_map(|(name, error)| Some(format!("{name}: {:#}", (*error)?)));
    let left_out = left_out.collect();

    let inputs = Inputs::new(redis.ok(), nginx.ok());
    let samples = Vec::from_iter(SAMPLES.into_iter().chain(server_samples::available(&inputs)));
    let runners = samples.iter().map(|&(_, sample)| Runner::new(sample, &inputs));
    let mut runners = runners.collect::<Result<Vec<_>>>()?;
    // The last case is the entry.
    let contenders = [vec![2; samples.len()], vec![1]].concat();
    let mut results = schedule.run(&contenders, progress, |case, who| {
        Ok(match runners.get_mut(case) {
            Some(runner) => runner.trial(who == 1, schedule.duration),
            None => Ok(entry::trial(schedule.duration)),
        })
    })?;
    let entries = results.pop().and_then(|mut trials| trials.pop()?.ok());
    let entry_ns = entries.as_deref().and_then(median_ns);

    let row = |(&(path, _), trials): (_, &Vec<Result<Vec<_>, String>>)| match &trials[..] {
        [Ok(native), Ok(translated)] => Row::of(path, native, translated),
        _ => Row { path, failure: trials.iter().find_map(|it| it.clone().err()), ..Row::default() },
    };
    let results: Vec<_> = samples.iter().zip(&results).map(row).collect();
    let slowdown_with = |extra_ns: f64| {
        let slowdown = |row: &Row| Some(row.slowdown? + extra_ns / row.native_ns?);
        geometric_mean(&Vec::from_iter(results.iter().filter_map(slowdown)))
    };
    Ok(Report {
        conditions: schedule.conditions(machine)?,
        slowdown: slowdown_with(0.0),
        entry_ns,
        slowdown_with_entry: entry_ns.and_then(slowdown_with),
        results,
        left_out,
    })
}
