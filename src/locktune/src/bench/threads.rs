// SPDX-License-Identifier: MIT
//! Runs a benchmark's threads so that they start, warm up and are timed together.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// The longest warm-up. It lets the threads spread over the CPUs, and a policy set up its queue.
const MAX_WARM_UP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Phase {
    Warming,
    Measuring,
    Stopped,
}

/// The current [`Phase`], which the threads poll. It is aligned to stay clear of all data that is
/// written, even with a prefetcher that fetches cache lines in pairs.
#[repr(align(128))]
pub struct PhaseFlag(AtomicU8);

impl PhaseFlag {
    #[inline(always)]
    pub fn is(&self, phase: Phase) -> bool {
        self.0.load(Relaxed) == phase as u8
    }

    fn set(&self, phase: Phase) {
        self.0.store(phase as u8, Relaxed);
    }
}

/// Calls `work` on each of `inputs`, in a thread of its own. Returns the length of the measuring
/// phase, and the threads' results.
pub fn run<R: Send, T: Send>(
    inputs: impl IntoIterator<Item = R>,
    duration: Duration,
    work: impl Fn(R, &PhaseFlag) -> T + Sync,
) -> Result<(Duration, Vec<T>)> {
    let flag = PhaseFlag(AtomicU8::new(Phase::Warming as u8));
    // The threads wait for this lock before they start. Unlike a barrier, it is released even if a
    // thread could not be spawned.
    let start_lock = RwLock::new(());
    let work = &|input| {
        drop(start_lock.read());
        work(input, &flag)
    };
    thread::scope(|scope| {
        let held = start_lock.write().unwrap_or_else(PoisonError::into_inner);
        let threads = (inputs.into_iter())
            .map(|input| thread::Builder::new().spawn_scoped(scope, move || work(input)))
            .collect::<Result<Vec<_>, _>>()
            .inspect_err(|_| flag.set(Phase::Stopped))
            .context("cannot start the threads")?;
        drop(held);
        thread::sleep(MAX_WARM_UP.min(duration / 4));
        let started = Instant::now();
        flag.set(Phase::Measuring);
        thread::sleep(duration);
        flag.set(Phase::Stopped);
        let elapsed = started.elapsed();
        let results: Option<Vec<_>> = threads.into_iter().map(|each| each.join().ok()).collect();
        Ok((elapsed, results.context("a thread panicked")?))
    })
}
