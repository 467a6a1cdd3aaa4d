// SPDX-License-Identifier: MIT
//! Decides how many latency samples one pair of CPUs gets, and summarises them.

use std::time::Duration;

use locktune_core::statistics::{interquartile_range, median};

/// The number of cache lines that each pair is timed on. A line's address decides which cache slice
/// serves it, so one line is not typical.
pub const LINES: usize = 8;
/// The number of round trips that are timed for one sample.
pub const ROUND_TRIPS: u32 = 200;
const MIN_SWEEPS_TO_JUDGE: usize = 2;
const MAX_SWEEPS: usize = 32;
/// Sampling stops once the median is known to about this share of itself.
const PRECISION: f64 = 0.01;

/// The one-way latency between two CPUs: the median and the interquartile range of its samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub median_ns: f64,
    pub spread_ns: f64,
}

/// Estimates a pair's latency. It sweeps over the lines at least once, and then until the median
/// settles or `slice` is spent. `time_line` times [`ROUND_TRIPS`] round trips on a line, or returns
/// `None` if the partner thread was lost.
pub fn estimate(
    slice: Duration,
    mut time_line: impl FnMut(usize) -> Option<Duration>,
) -> Option<Estimate> {
    let mut samples = Vec::with_capacity(LINES * MAX_SWEEPS);
    let (mut spent, mut sweeps) = (Duration::ZERO, 0);
    loop {
        for line in 0..LINES {
            let time = time_line(line)?;
            spent += time;
            samples.push(time.as_nanos() as f64 / f64::from(2 * ROUND_TRIPS));
        }
        sweeps += 1;
        let (median_ns, spread_ns) = (median(&samples)?, interquartile_range(&samples)?);
        let standard_error = spread_ns / (samples.len() as f64).sqrt();
        let settled = sweeps >= MIN_SWEEPS_TO_JUDGE && standard_error <= PRECISION * median_ns;
        if settled || sweeps == MAX_SWEEPS || spent + spent / sweeps as u32 > slice {
            // A clock too coarse to see the exchange measures nothing.
            return (median_ns > 0.0).then_some(Estimate { median_ns, spread_ns });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples_taken(slice: Duration, ns: impl Fn(usize) -> u32) -> usize {
        let mut taken = 0;
        estimate(slice, |line| {
            taken += 1;
            Some(Duration::from_nanos(u64::from(ns(line) * 2 * ROUND_TRIPS)))
        });
        taken
    }

    #[test]
    fn noise_earns_more_samples_while_time_lasts() {
        let noisy = |line| 50 + 20 * line as u32;
        assert_eq!(samples_taken(Duration::MAX, |_| 50), 2 * LINES);
        assert_eq!(samples_taken(Duration::MAX, noisy), MAX_SWEEPS * LINES);
        assert_eq!(samples_taken(Duration::ZERO, noisy), LINES);
    }
}
