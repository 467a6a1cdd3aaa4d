// SPDX-License-Identifier: MIT
//! The results of the read trials. These types are the JSON of `locktune bench --bypass`.

use locktune_core::statistics::mean;
use serde::Serialize;

use super::Method;
use super::worker::Trial;
use crate::bench::rounds::{Comparison, Conditions, Speeds};

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub conditions: Conditions,
    /// The kernel's release.
    pub kernel: String,
    /// The number of reads in each of io_uring's batches.
    pub queue_depth: u32,
    /// The folder that held the file. Its file system decides whether io_uring reads in the calling
    /// thread.
    pub folder: String,
    pub results: Vec<Row>,
}

/// The results of one method at one read size, over all rounds. Only the `bypassed` method has the
/// module's counters.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The size of one read, in bytes.
    pub size: usize,
    pub method: Method,
    #[serde(flatten)]
    pub speed: Comparison,
    /// The number of system calls that translated code made.
    pub hits: Option<u64>,
    /// The number of calls after which the program had to return to user mode.
    pub misses: Option<u64>,
    pub hit_rate: Option<f64>,
    /// The hits as a share of all reads. Unlike the hit rate, this falls if the call site is
    /// retired.
    pub crossings_avoided: Option<f64>,
    /// The reason why this machine cannot use the method. The row then has no figures.
    pub unavailable: Option<String>,
    /// The error of a trial that failed. The row then has no figures.
    pub failure: Option<String>,
}

impl Row {
    /// Summarises a method's trials against the native ones. Both must be in round order.
    pub fn of(size: usize, method: Method, trials: &[Trial], native: &[Trial]) -> Self {
        let counted = trials.iter().filter_map(|trial| trial.counted);
        let sum = counted.reduce(|sum, round| (sum.0 + round.0, sum.1 + round.1));
        let reads = trials.iter().map(|trial| trial.outcome.total).sum();
        let (hits, misses) = sum.unzip();
        Self {
            size,
            method,
            speed: Comparison::of(trials, native, |trial| Speeds::of([&trial.outcome])),
            hits,
            misses,
            hit_rate: sum.and_then(|(hits, misses)| mean(hits, hits + misses)),
            crossings_avoided: hits.and_then(|hits| mean(hits, reads)),
            unavailable: None,
            failure: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::bench::worker::Outcome;

    #[test]
    fn only_bypassed_trials_have_a_hit_rate() {
        let trial = |total, counted| {
            let (elapsed, counts) = (Duration::from_secs(1), vec![total]);
            Trial { outcome: Outcome { elapsed, counts, total, latencies: Vec::new() }, counted }
        };
        let native = [trial(50, None), trial(150, None)];
        let bypassed = [trial(100, Some((90, 10))), trial(300, Some((90, 10)))];
        let row = Row::of(64, Method::Bypassed, &bypassed, &native);
        assert_eq!((row.hit_rate, row.crossings_avoided), (Some(0.9), Some(0.45)));
        assert_eq!(row.speed.ratios, [2.0, 2.0]);
        assert_eq!(Row::of(64, Method::Native, &native, &native).hits, None);
    }
}
