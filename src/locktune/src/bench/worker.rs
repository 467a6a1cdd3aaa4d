// SPDX-License-Identifier: MIT
//! The worker process of one pthread trial: threads that take one lock in a loop.

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use locktune_system::machine::Sysroot;
use locktune_system::machine::maps::Maps;
use serde::{Deserialize, Serialize};

use super::pthread::{Guarded, Mutex, Primitive, RawLock, Rwlock, Spinlock};
use super::threads::{self, Phase, PhaseFlag};

/// On average, one acquisition in this many is timed.
const SAMPLE_GAP: u32 = 128;
/// The gap for a lone thread. It is far longer, because two clock reads cost as much as several
/// uncontended acquisitions.
const LONE_SAMPLE_GAP: u32 = 4096;

/// The parameters of one trial, which the worker receives as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub kind: Primitive,
    pub threads: usize,
    pub lines: usize,
    /// The amount of work between sections. [`ns_per_think_step`] converts it to time.
    pub think_steps: u64,
    pub duration: Duration,
    /// The preload library that must be loaded. Without this check, the trial could measure glibc
    /// under another name.
    pub library: Option<PathBuf>,
}

/// What one worker process measured, which it prints as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// The length of the measuring phase.
    pub elapsed: Duration,
    /// The number of operations that each thread completed in the measuring phase.
    pub counts: Vec<u64>,
    /// The number of operations of all threads, including the warm-up.
    pub total: u64,
    /// A histogram of the time from requesting the lock to having released it, as pairs of
    /// nanoseconds and a number of samples.
    pub latencies: Vec<(u64, u64)>,
}

/// A counter on a cache line of its own. It is atomic only so that a broken lock loses updates
/// without causing undefined behaviour.
#[derive(Default)]
#[repr(align(64))]
struct Line(AtomicU64);

/// Makes an empty latency histogram, for up to an hour in nanoseconds.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000_000, 2).expect("the bounds are valid")
}

/// Does the work between sections: a chain of dependent operations that touches no memory.
#[inline(never)]
fn think(steps: u64) {
    let step = |x: u64, _| (x ^ (x >> 7)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    black_box((0..steps).fold(black_box(1), step));
}

/// Measures the time of one step of the work between sections. It is called once for all trials, so
/// that every contender does the same work.
pub fn ns_per_think_step() -> f64 {
    const STEPS: u64 = 100_000;
    let time = |_| {
        let started = Instant::now();
        think(black_box(STEPS));
        started.elapsed().as_nanos() as f64 / STEPS as f64
    };
    (0..30).map(time).fold(f64::INFINITY, f64::min)
}

#[inline(always)]
fn section<L: RawLock>(guarded: &Guarded<L>, lines: &[Line]) {
    // This is a separate load and store, because an atomic addition would need no lock.
    let raise = |count: &AtomicU64| count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
    guarded.with_lock(|| match lines {
        [] => raise(&guarded.count),
        _ => lines.iter().for_each(|line| raise(&line.0)),
    });
}

/// Takes the lock in a loop while `phase` lasts. Returns the number of acquisitions, and the
/// sampled latencies.
#[inline(never)]
fn acquire_during<L: RawLock>(
    job: &Job,
    guarded: &Guarded<L>,
    lines: &[Line],
    flag: &PhaseFlag,
    phase: Phase,
) -> (u64, Histogram<u64>) {
    let gap = if job.threads == 1 { LONE_SAMPLE_GAP } else { SAMPLE_GAP };
    let think_steps = job.think_steps;
    let (mut count, mut latencies) = (0u64, histogram());
    // The gaps are random, so that the samples do not keep step with a policy's batches.
    let mut next_sample = u64::from(fastrand::u32(..gap));
    while flag.is(phase) {
        if count == next_sample {
            let asked = Instant::now();
            section(guarded, lines);
            latencies.saturating_record(asked.elapsed().as_nanos() as u64);
            next_sample += u64::from(fastrand::u32(1..2 * gap));
        } else {
            section(guarded, lines);
        }
        count = count.wrapping_add(1);
        if think_steps > 0 {
            think(think_steps);
        }
    }
    (count, latencies)
}

fn contend<L: RawLock>(job: &Job) -> Result<Outcome> {
    let guarded = Guarded::<L>::new()?;
    let lines: Vec<_> = (0..job.lines).map(|_| Line::default()).collect();
    let (elapsed, results) = threads::run(0..job.threads, job.duration, |_, flag| {
        let (warm_up, _) = acquire_during(job, guarded, &lines, flag, Phase::Warming);
        (warm_up, acquire_during(job, guarded, &lines, flag, Phase::Measuring))
    })?;

    let (mut counts, mut total, mut latencies) = (Vec::new(), 0, histogram());
    for (warm_up, (count, sampled)) in results {
        counts.push(count);
        total += warm_up + count;
        latencies.add(sampled)?;
    }
    let written = lines.iter().map(|line| &line.0);
    for count in written.chain(lines.is_empty().then_some(&guarded.count)) {
        let count = count.load(Relaxed);
        ensure!(count == total, "the lock did not exclude: {total} sections counted {count}");
    }
    let latencies =
        latencies.iter_recorded().map(|step| (step.value_iterated_to(), step.count_at_value()));
    Ok(Outcome { elapsed, counts, total, latencies: latencies.collect() })
}

pub fn run(root: &Sysroot, job: &Job) -> Result<Outcome> {
    if let Some(library) = &job.library {
        ensure!(
            Maps::read(root, "self")?.has(library),
            "the dynamic linker did not load {}",
            library.display()
        );
    }
    match job.kind {
        Primitive::Mutex => contend::<Mutex>(job),
        Primitive::Spinlock => contend::<Spinlock>(job),
        Primitive::Rwlock => contend::<Rwlock>(job),
    }
}
