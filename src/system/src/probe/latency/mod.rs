// SPDX-License-Identifier: MIT
//! The core-to-core latency matrix.
//!
//! Disjoint pairs of CPUs are measured at the same time, so one pass over N CPUs takes N-1 rounds.
//! The pass is repeated to see whether the latencies are stable. This file decides what to measure
//! and when; a [`Bench`] does the measuring and keeps the time.

pub mod pingpong;
pub mod sampling;

use std::time::Duration;

use anyhow::{Result, ensure};
use locktune_core::cpu::CpuId;
use locktune_core::order::matrix::pairs;
use locktune_core::profile::Latency;
use locktune_core::statistics::{mean, median, rounded};

use self::sampling::Estimate;

pub const DEFAULT_BUDGET: Duration = Duration::from_secs(8);

/// How far the measurement may run over its budget, so that every pair still gets a few samples.
const MAX_OVERRUN: Duration = Duration::from_secs(60);
/// The approximate minimum CPU time for one pair, summed over both threads and two passes.
const PAIR_CPU_TIME: Duration = Duration::from_micros(1500);

/// The time over which quick passes are repeated, with sleeps between them. Virtual CPUs move every
/// second or so, and this is long enough to notice that.
const STABILITY_WINDOW: Duration = Duration::from_secs(3);
const MAX_PASSES: u32 = 12;
const LONGEST_SLICE: Duration = Duration::from_millis(20);
/// The share of the budget that is reserved for measuring pairs alone.
const RESERVED_SHARE: f64 = 0.1;
const PAIRS_CHECKED_ALONE: usize = 16;

/// A pair's latency counts as changed between passes if it moves by more than this factor and also
/// by more than [`CHANGE_NS`].
const CHANGE_FACTOR: f64 = 1.25;
const CHANGE_NS: f64 = 5.0;
/// The largest share of the pairs that may change in a matrix that counts as stable.
const MAX_CHANGED_SHARE: f64 = 0.05;

/// Two indices into the list of CPUs, the higher first.
pub type Pair = (usize, usize);

/// The means of measuring pairs of CPUs, and a clock. Tests can substitute a simulated machine.
pub trait Bench {
    /// Measures disjoint pairs at the same time, each for about `slice` at most.
    fn measure(&mut self, pairs: &[Pair], slice: Duration) -> Vec<Option<Estimate>>;
    /// Sleeps for `time`.
    fn sleep(&mut self, time: Duration);
    /// Returns the time since the measurement began.
    fn elapsed(&self) -> Duration;
}

/// Fails if the pairs of `size` CPUs could not be measured in time while using only `quota_cpus`
/// CPUs on average.
pub fn check_affordable(size: usize, quota_cpus: Option<f64>, budget: Duration) -> Result<()> {
    let Some(quota_cpus) = quota_cpus else { return Ok(()) };
    let pairs = size * size.saturating_sub(1) / 2;
    let needed = PAIR_CPU_TIME.mul_f64(pairs as f64 / quota_cpus);
    ensure!(
        needed <= budget + MAX_OVERRUN,
        "under the cgroup's CPU quota, {pairs} pairs would take about {0} s; run probe outside \
         the cgroup, or with --latency-budget {0}",
        needed.as_secs()
    );
    Ok(())
}

/// Whether the measurement has run so far over its budget that the remaining pairs are left out.
pub fn is_overdue(bench: &impl Bench, budget: Duration) -> bool {
    bench.elapsed() >= budget + MAX_OVERRUN
}

/// Returns rounds of disjoint pairs that cover every pair once. It uses the circle method of
/// round-robin tournaments.
fn rounds(size: usize) -> impl ExactSizeIterator<Item = Vec<Pair>> {
    let circle = size.next_multiple_of(2).saturating_sub(1);
    (0..circle).map(move |round| {
        let across =
            (1..=circle / 2).map(|i| ((round + i) % circle, (round + circle - i) % circle));
        let all = across.chain([(circle, round)]).map(|(a, b)| (a.max(b), a.min(b)));
        all.filter(|&(higher, _)| higher < size).collect()
    })
}

/// The results of one pass over all pairs, with `None` for a pair that was not measured.
struct Pass(Vec<Option<Estimate>>);

impl Pass {
    fn index((higher, lower): Pair) -> usize {
        higher * (higher - 1) / 2 + lower
    }

    fn changed_share(&self, first: &Self) -> Option<f64> {
        let (mut compared, mut changed) = (0, 0);
        for (a, b) in self.0.iter().zip(&first.0).filter_map(|(a, b)| a.zip(*b)) {
            let (low, high) = (a.median_ns.min(b.median_ns), a.median_ns.max(b.median_ns));
            compared += 1;
            changed += u64::from(high > low * CHANGE_FACTOR && high - low > CHANGE_NS);
        }
        mean(changed, compared)
    }
}

/// Measures all pairs of `cpus` in about `budget`, reporting the share done to `progress`.
pub fn measure(
    cpus: &[CpuId],
    bench: &mut impl Bench,
    budget: Duration,
    progress: &mut dyn FnMut(f64),
) -> Latency {
    let size = cpus.len();
    let for_rounds = budget.mul_f64(1.0 - RESERVED_SHARE);
    let window = STABILITY_WINDOW.min(for_rounds);

    let mut passes = Vec::new();
    let mut last_pass = Duration::ZERO;
    while size > 1
        && passes.len() < MAX_PASSES as usize
        && (passes.len() < 2 || bench.elapsed() + last_pass < window)
    {
        let number = passes.len() as u32;
        bench.sleep((window * number / MAX_PASSES).saturating_sub(bench.elapsed()));
        let started = bench.elapsed();
        let deadline = if number == 0 { for_rounds / 2 } else { for_rounds };
        passes.push(run_pass(size, bench, deadline, budget, &mut |share, elapsed| {
            // The measurement ends only when two passes are done and the window has elapsed.
            let of_passes = (f64::from(number) + share) / 2.0;
            progress(of_passes.min(elapsed.div_duration_f64(window)).min(1.0));
        }));
        last_pass = bench.elapsed() - started;
    }
    retry_alone(size, &mut passes, bench, budget);
    let interference = interference(size, bench, budget);

    let changed_share =
        passes.iter().skip(1).filter_map(|pass| pass.changed_share(&passes[0])).reduce(f64::max);
    let table = |figure: fn(Estimate) -> f64| -> Vec<Vec<Option<f64>>> {
        let cell = |i: usize, j: usize| {
            if i == j {
                return Some(0.0);
            }
            let estimates =
                passes.iter().filter_map(|pass| pass.0[Pass::index((i.max(j), i.min(j)))]);
            median(&estimates.map(figure).collect::<Vec<_>>()).map(rounded)
        };
        (0..size).map(|i| (0..size).map(|j| cell(i, j)).collect()).collect()
    };
    Latency {
        cpus: cpus.to_vec(),
        matrix_ns: table(|estimate| estimate.median_ns),
        spread_ns: table(|estimate| estimate.spread_ns),
        stable: changed_share.map_or(size < 2, |share| share <= MAX_CHANGED_SHARE),
        passes: passes.len(),
        changed_share,
        interference,
        elapsed_s: Some(rounded(bench.elapsed().as_secs_f64())),
        ..Latency::default()
    }
}

fn run_pass(
    size: usize,
    bench: &mut impl Bench,
    deadline: Duration,
    budget: Duration,
    progress: &mut dyn FnMut(f64, Duration),
) -> Pass {
    let mut pass = Pass(vec![None; size * (size - 1) / 2]);
    let count = rounds(size).len();
    for (done, round) in rounds(size).enumerate() {
        if is_overdue(bench, budget) {
            break;
        }
        // Time that a round leaves unused, or overruns, is spread over the remaining rounds.
        let slice = deadline.saturating_sub(bench.elapsed()) / (count - done) as u32;
        for (&pair, estimate) in round.iter().zip(bench.measure(&round, slice.min(LONGEST_SLICE))) {
            pass.0[Pass::index(pair)] = estimate;
        }
        progress((done + 1) as f64 / count as f64, bench.elapsed());
    }
    pass
}

/// Measures the pairs that failed again, one at a time.
fn retry_alone(size: usize, passes: &mut [Pass], bench: &mut impl Bench, deadline: Duration) {
    for pass in passes.iter_mut().take(2) {
        for (pair, estimate) in pairs(size).zip(&mut pass.0).filter(|(_, found)| found.is_none()) {
            if bench.elapsed() >= deadline {
                return;
            }
            *estimate = bench.measure(&[pair], LONGEST_SLICE)[0];
        }
    }
}

/// Returns the median ratio of a pair's latency alongside other pairs to its latency alone. The two
/// are measured back to back, so that drift cancels.
fn interference(size: usize, bench: &mut impl Bench, budget: Duration) -> Option<f64> {
    let stride = size.div_ceil(PAIRS_CHECKED_ALONE).max(1);
    let mut ratios = Vec::new();
    for (i, round) in rounds(size).enumerate().step_by(stride).filter(|(_, round)| round.len() > 1)
    {
        if is_overdue(bench, budget) {
            break;
        }
        let chosen = i % round.len();
        let together = bench.measure(&round, LONGEST_SLICE / 2)[chosen];
        let alone = bench.measure(&round[chosen..=chosen], LONGEST_SLICE / 2)[0];
        ratios.extend(
            together.zip(alone).map(|(together, alone)| together.median_ns / alone.median_ns),
        );
    }
    median(&ratios).map(rounded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_are_disjoint_and_cover_each_pair_once() {
        for size in 2..40 {
            assert_eq!(rounds(size).len(), size - 1 + size % 2);
            for round in rounds(size) {
                let busy: std::collections::BTreeSet<_> =
                    round.iter().flat_map(|&(a, b)| [a, b]).collect();
                assert_eq!(busy.len(), 2 * round.len());
            }
            let mut all: Vec<_> = rounds(size).flatten().collect();
            all.sort_unstable();
            assert_eq!(all, pairs(size).collect::<Vec<_>>());
        }
    }
}
