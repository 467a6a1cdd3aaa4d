// SPDX-License-Identifier: MIT
//! A finite-source queue, in which each thread works, queues for one lock, holds it, and works
//! again. It is solved exactly for exponential times. The time for a turn may depend on the number
//! of waiters.

/// The weight above which all weights are scaled down, so that they cannot overflow.
const HUGE: f64 = 1e150;

/// The 99th percentile of an exponentially distributed time, divided by its mean.
pub const P99_OF_ONE: f64 = 4.6;

/// The throughput and the tail wait of a lock under one policy.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// The number of acquisitions per nanosecond.
    pub per_ns: f64,
    pub p99_wait_ns: f64,
}

/// The steady state of the queue.
#[derive(Clone, Copy, Debug)]
pub struct Steady {
    /// The number of acquisitions per nanosecond.
    pub per_ns: f64,
    /// The number of waiting threads, averaged over time.
    pub waiting: f64,
    /// The mean number of waiters that a thread finds when it has to wait, including itself. This
    /// is how `probe` counts the depth.
    pub depth: f64,
    /// The 99th percentile of the depth that a waiting thread finds.
    pub p99_depth: usize,
}

/// Solves the queue for at least two threads, each of which works for `think_ns` between its turns.
/// `turn_ns` gives the length of a turn for a number of waiters.
pub fn solve(threads: usize, think_ns: f64, turn_ns: impl Fn(usize) -> f64) -> Steady {
    // Entry w is proportional to the time during which the lock has a holder and w waiters.
    let (mut weights, mut idle, mut weight) = (Vec::with_capacity(threads), 1.0, 1.0);
    for waiters in 0..threads {
        weight *= (threads - waiters) as f64 / think_ns * turn_ns(waiters);
        if weight > HUGE {
            // Weights that are too small to matter are zero already, and need no scaling.
            weights.iter_mut().rev().take_while(|old| **old > 0.0).for_each(|old| *old /= weight);
            (idle, weight) = (idle / weight, 1.0);
        }
        weights.push(weight);
    }
    let total = idle + weights.iter().sum::<f64>();
    let sum = |term: &dyn Fn(usize) -> f64| -> f64 {
        weights.iter().enumerate().map(|(waiters, weight)| weight * term(waiters)).sum()
    };
    let away = |waiters: usize| (threads - 1 - waiters) as f64;
    let (arrivals, mut passed) = (sum(&away), 0.0);
    let p99 = weights.iter().enumerate().position(|(waiters, weight)| {
        passed += weight * away(waiters);
        passed >= 0.99 * arrivals
    });
    Steady {
        per_ns: (idle * threads as f64 + arrivals) / think_ns / total,
        waiting: sum(&|waiters| waiters as f64) / total,
        depth: sum(&|waiters| away(waiters) * (waiters + 1) as f64) / arrivals,
        p99_depth: p99.map_or(threads - 1, |waiters| waiters + 1),
    }
}

/// Finds by bisection, to within 0.1%, the value between the bounds above which `holds` is false.
pub fn boundary([mut low, mut high]: [f64; 2], holds: impl Fn(f64) -> bool) -> f64 {
    while high > low * 1.0005 {
        let middle = (low * high).sqrt();
        *(if holds(middle) { &mut low } else { &mut high }) = middle;
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_mean_value_analysis() {
        for (threads, think_ns) in [(2, 100.0), (8, 1000.0), (64, 9000.0), (8192, 1.0), (8192, 1e9)]
        {
            let (mut present, mut per_ns) = (0.0, 0.0);
            for count in 1..=threads {
                let response = 150.0 * (1.0 + present);
                per_ns = count as f64 / (think_ns + response);
                present = per_ns * response;
            }
            let found = solve(threads, think_ns, |_| 150.0);
            assert!((found.per_ns / per_ns - 1.0).abs() < 1e-9, "{threads}: {found:?}");
            assert!((found.waiting - (present - 150.0 * per_ns)).abs() < 1e-6, "{found:?}");
            assert!((1.0..threads as f64).contains(&found.depth), "{found:?}");
        }
    }

    #[test]
    fn a_lightly_used_lock_has_the_geometric_tail() {
        // The lock is busy half the time, so a waiter is first in the queue with chance 1/2, and
        // later than seventh with chance 1/128.
        let found = solve(100_000, 2e7, |_| 100.0);
        assert_eq!((found.p99_depth, found.depth.round()), (7, 2.0));
    }
}
