// SPDX-License-Identifier: MIT
//! Threads that start together, warm up, and are timed together.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Lets the threads spread over the CPUs, and a policy set up its queue.
const MAX_WARM_UP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Phase {
    Warming,
    Measuring,
    Stopped,
}

/// Apart from everything that is written, even for a prefetcher that pairs lines.
#[repr(align(128))]
pub struct Clock(AtomicU8);

impl Clock {
    #[inline(always)]
    pub fn is(&self, phase: Phase) -> bool {
        self.0.load(Relaxed) == phase as u8
    }

    fn set(&self, phase: Phase) {
        self.0.store(phase as u8, Relaxed);
    }
}

/// Gives each of `runners` a thread. Returns how long the measuring took, and their results.
pub fn run<R: Send, T: Send>(
    runners: impl IntoIterator<Item = R>,
    duration: Duration,
    work: impl Fn(R, &Clock) -> T + Sync,
) -> Result<(Duration, Vec<T>)> {
    let clock = Clock(AtomicU8::new(Phase::Warming as u8));
    // Unlike a barrier, this opens also when a thread could not be started.
    let start_line = RwLock::new(());
    let work = &|runner| {
        drop(start_line.read());
        work(runner, &clock)
    };
    thread::scope(|scope| {
        let closed = start_line.write().unwrap_or_else(PoisonError::into_inner);
        let threads = (runners.into_iter())
            .map(|runner| thread::Builder::new().spawn_scoped(scope, move || work(runner)))
            .collect::<Result<Vec<_>, _>>()
            .inspect_err(|_| clock.set(Phase::Stopped))
            .context("cannot start the threads")?;
        drop(closed);
        thread::sleep(MAX_WARM_UP.min(duration / 4));
        let started = Instant::now();
        clock.set(Phase::Measuring);
        thread::sleep(duration);
        clock.set(Phase::Stopped);
        let elapsed = started.elapsed();
        let results: Option<Vec<_>> = threads.into_iter().map(|each| each.join().ok()).collect();
        Ok((elapsed, results.context("a thread panicked")?))
    })
}
