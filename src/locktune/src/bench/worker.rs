// SPDX-License-Identifier: MIT
//! One trial, in a process of its own: threads that loop over one pthread lock.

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
use super::race::{self, Clock, Phase};

/// Acquisitions between timed ones, on average. Two clock reads cost several uncontended
/// acquisitions, so a lone thread is timed far less often.
const SAMPLE_GAP: u32 = 128;
const LONE_SAMPLE_GAP: u32 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub kind: Primitive,
    pub threads: usize,
    pub lines: usize,
    pub think_steps: u64,
    pub duration: Duration,
    /// Has to be loaded, or the trial would measure glibc under another name.
    pub library: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub elapsed: Duration,
    /// Acquisitions in that time, by thread.
    pub counts: Vec<u64>,
    /// All acquisitions, the warm-up included.
    pub total: u64,
    /// Nanoseconds from asking for the lock to having released it, and how many samples took that.
    pub latencies: Vec<(u64, u64)>,
}

/// Atomic only so that a broken lock loses updates, and is not undefined behaviour.
#[derive(Default)]
#[repr(align(64))]
struct Line(AtomicU64);

pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(3_600_000_000_000, 2).expect("the bounds are valid")
}

/// A chain of dependent operations that touches no memory.
#[inline(never)]
fn think(steps: u64) {
    let step = |x: u64, _| (x ^ (x >> 7)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    black_box((0..steps).fold(black_box(1), step));
}

/// Measured once for all trials, so that every contender does the same work.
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
    // Not an atomic addition, which would need no lock.
    let raise = |count: &AtomicU64| count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
    guarded.with_lock(|| match lines {
        [] => raise(&guarded.count),
        _ => lines.iter().for_each(|line| raise(&line.0)),
    });
}

/// Loops for as long as the phase lasts.
#[inline(never)]
fn spin<L: RawLock>(
    job: &Job,
    guarded: &Guarded<L>,
    lines: &[Line],
    clock: &Clock,
    phase: Phase,
) -> (u64, Histogram<u64>) {
    let gap = if job.threads == 1 { LONE_SAMPLE_GAP } else { SAMPLE_GAP };
    let think_steps = job.think_steps;
    let (mut count, mut latencies) = (0u64, histogram());
    // At random, so that the samples do not keep step with a policy's batches.
    let mut next_sample = u64::from(fastrand::u32(..gap));
    while clock.is(phase) {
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
    let (elapsed, results) = race::run(0..job.threads, job.duration, |_, clock| {
        let (warm_up, _) = spin(job, guarded, &lines, clock, Phase::Warming);
        (warm_up, spin(job, guarded, &lines, clock, Phase::Measuring))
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
