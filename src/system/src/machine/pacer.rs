// SPDX-License-Identifier: MIT
//! Keeps the timings within a cgroup's CPU quota.
//!
//! A cgroup that uses up its quota is stopped until its next period, with everything in it. That
//! would stall a server in the same container, and the stall would be timed as latency. So the
//! timings run in short steps and sleep between them. A step is repeated if it was throttled all
//! the same, because of the cgroup's other processes.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::clock;
use super::pinned::CHECK_EVERY;
use super::quota::Quota;

/// The share of the quota that the timings use, on average.
const SHARE: f64 = 0.5;
/// One step may use at most a period's quota divided by this number.
const STEPS_PER_PERIOD: u32 = 4;
/// The CPU time that the kernel, by default, takes from the quota at once for each CPU that runs a
/// thread.
const KERNEL_SLICE: Duration = Duration::from_millis(5);
const MAX_ATTEMPTS: usize = 5;

/// A runner of timing steps that sleeps between them to stay within a CPU quota. Without a quota,
/// it just runs them.
#[derive(Clone)]
pub struct Pacer {
    quota: Option<Quota>,
    /// The time of the last reading of the process's CPU time, and the CPU time that was read.
    reading: (Instant, Duration),
    /// The CPU time that was used beyond the share, and has not been made up for by sleeping.
    excess: Duration,
}

impl Pacer {
    pub fn new(quota: Option<Quota>) -> Self {
        Self { quota, reading: (Instant::now(), clock::process_cpu_time()), excess: Duration::ZERO }
    }

    /// Returns the number of CPUs that the timings may keep busy on average, if there is a quota.
    pub fn cpus(&self) -> Option<f64> {
        self.quota.as_ref().map(|quota| SHARE * quota.cpus)
    }

    /// Returns the CPU time that one step should stay within, summed over its threads.
    pub fn step_limit(&self) -> Duration {
        self.quota.as_ref().map_or(Duration::MAX, |quota| quota.per_period / STEPS_PER_PERIOD)
    }

    /// Returns how many threads one step can have before the slices that their CPUs take exceed the
    /// step's limit.
    pub fn max_threads(&self) -> usize {
        self.step_limit().div_duration_f64(KERNEL_SLICE) as usize
    }

    fn sleep_if_over_share(&mut self, cpus: f64) {
        let now = (Instant::now(), clock::process_cpu_time());
        let (then, used_then) = std::mem::replace(&mut self.reading, now);
        let earned = (now.0 - then).mul_f64(cpus);
        self.excess = (self.excess + now.1.saturating_sub(used_then)).saturating_sub(earned);
        // Brief steps run back to back, so that most of them find the caches warm.
        if self.excess > self.step_limit() / 2 {
            let end = now.0 + self.excess.div_f64(cpus);
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                // Sleep in pieces, because a pinned thread that slept for long would be taken to be
                // starved.
                std::thread::sleep(left.min(CHECK_EVERY));
            }
        }
    }

    /// Runs `step`, and returns its result. A run during which the cgroup was throttled is
    /// repeated, and after several such runs this fails.
    pub fn run<T>(&mut self, mut step: impl FnMut() -> T) -> Result<T> {
        let Some(cpus) = self.cpus() else { return Ok(step()) };
        for _ in 0..MAX_ATTEMPTS {
            self.sleep_if_over_share(cpus);
            let throttling = || self.quota.as_ref().map(Quota::throttling);
            let (before, result) = (throttling(), step());
            if throttling() == before {
                return Ok(result);
            }
        }
        bail!("the cgroup's CPU quota kept throttling it; run probe outside the cgroup")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    #[test]
    fn a_throttled_step_is_repeated_and_never_believed() {
        let (_dir, root) = fake(&[
            ("proc/self/cgroup", "0::/"),
            ("proc/self/mountinfo", "1 0 0:1 / /cgroup rw - cgroup2 cgroup2 rw"),
            ("cgroup/cpu.max", "6400000 100000"),
        ]);
        let mut pacer = Pacer::new(Quota::read(&root, 256));
        assert_eq!((pacer.cpus(), pacer.max_threads()), (Some(32.0), 320));
        let mut throttled = 0;
        let mut first_clean_attempt = |throttled_attempts: usize| {
            let mut attempt = 0;
            let step = || {
                attempt += 1;
                throttled += usize::from(attempt <= throttled_attempts);
                let stat = format!("nr_throttled {throttled}");
                std::fs::write(root.path("cgroup/cpu.stat"), stat).unwrap();
                attempt
            };
            pacer.run(step).ok()
        };
        assert_eq!([0, 2, MAX_ATTEMPTS].map(&mut first_clean_attempt), [Some(1), Some(3), None]);
    }
}
