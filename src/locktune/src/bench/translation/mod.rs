// SPDX-License-Identifier: MIT
//! Times translated code against the original, both in user mode. It needs no module.

mod runner;
mod samples;
pub mod text;
pub mod user_mode;

use anyhow::Result;
use locktune_core::statistics::geometric_mean;
use locktune_system::machine::Machine;
use locktune_system::progress::Progress;
use serde::Serialize;

use self::runner::Runner;
use self::samples::{Inputs, SAMPLES};
use super::rounds::{Comparison, Conditions, Schedule, Speeds};

/// The JSON of `locktune bench --translation`.
#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub conditions: Conditions,
    /// The geometric mean of the slowdowns of the paths that did not fail.
    pub slowdown: Option<f64>,
    pub results: Vec<Row>,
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

impl Row {
    fn of(path: &'static str, native: &[Speeds], translated: &[Speeds]) -> Self {
        let native_over_translated = Comparison::of(native, translated, Speeds::clone);
        let translated = Comparison::of(translated, &[], Speeds::clone);
        Self {
            path,
            native_ns: native_over_translated.ops_per_s.map(|rate| 1e9 / rate),
            translated_ns: translated.ops_per_s.map(|rate| 1e9 / rate),
            slowdown: native_over_translated.ratio,
            slowdown_ci95: native_over_translated.ratio_ci95,
            failure: None,
        }
    }
}

pub fn run(machine: &Machine, schedule: Schedule, progress: &mut dyn Progress) -> Result<Report> {
    let inputs = Inputs::new();
    let runners = SAMPLES.iter().map(|&(_, sample)| Runner::new(sample, &inputs));
    let mut runners = runners.collect::<Result<Vec<_>>>()?;
    let results = schedule.run(&[2; SAMPLES.len()], progress, |case, who| {
        Ok(runners[case].trial(who == 1, schedule.duration))
    })?;

    let row = |(&(path, _), trials): (_, &Vec<Result<Vec<_>, String>>)| match &trials[..] {
        [Ok(native), Ok(translated)] => Row::of(path, native, translated),
        _ => Row { path, failure: trials.iter().find_map(|it| it.clone().err()), ..Row::default() },
    };
    let results: Vec<_> = SAMPLES.iter().zip(&results).map(row).collect();
    let slowdowns: Vec<_> = results.iter().filter_map(|row| row.slowdown).collect();
    Ok(Report {
        conditions: schedule.conditions(machine)?,
        slowdown: geometric_mean(&slowdowns),
        results,
    })
}
