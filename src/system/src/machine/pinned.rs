// SPDX-License-Identifier: MIT
//! Threads that are pinned to a CPU, with waits for them that cannot hang.
//!
//! A real-time task can keep an ordinary thread off its CPU for ever. The process could then not
//! even exit, because a thread has to run in order to end. So whoever waits for a pinned thread
//! watches its CPU time, and moves it to another CPU if that stands still.

use std::cell::Cell;
use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use locktune_core::cpu::{CpuId, CpuSet};

use super::{affinity, clock};

/// How often a thread's CPU time is checked. A job must not sleep for much longer at a time.
pub const CHECK_EVERY: Duration = Duration::from_millis(50);
/// The number of checks in a row without progress after which a thread counts as starved. Together
/// they are shorter than the 950 ms of each second that the kernel lets real-time tasks have by
/// default. Checks are counted instead of time, so that stopping the whole process does not look
/// like starvation.
const MAX_IDLE_CHECKS: u32 = 10;

type Work = Box<dyn FnOnce() + Send>;

/// A worker thread that is pinned to one CPU, and runs the jobs that are submitted to it.
pub struct PinnedThread {
    cpu: CpuId,
    is_starved: Cell<bool>,
    /// The thread's job queue and handle. The thread lives until the sender is dropped, even if a
    /// job panics.
    running: Option<(mpsc::Sender<Work>, JoinHandle<()>)>,
}

/// Work that has been submitted to a thread. [`wait_for`] returns its result.
pub struct Job<'a, T> {
    thread: &'a PinnedThread,
    result: mpsc::Receiver<thread::Result<T>>,
}

impl PinnedThread {
    /// Starts a thread on each of `cpus` at once. The results are in the same order.
    pub fn start_on(cpus: &CpuSet) -> Vec<Result<Self>> {
        let threads: Vec<_> = cpus.iter().map(|&cpu| Self::spawn(cpu)).collect();
        let jobs = threads.iter().flatten().map(|thread| {
            let cpu = thread.cpu;
            thread.submit(move || affinity::pin(cpu))
        });
        let mut pinned = wait_for(jobs.collect()).into_iter();
        let check = |thread: Result<Self>| {
            let thread = thread?;
            pinned.next().expect("each thread had a job")??;
            Ok(thread)
        };
        threads.into_iter().map(check).collect()
    }

    fn spawn(cpu: CpuId) -> Result<Self> {
        let (sender, inbox) = mpsc::channel::<Work>();
        let handle = (thread::Builder::new().name(format!("probe-{cpu}")))
            .spawn(move || inbox.into_iter().for_each(|work| work()))
            .context("cannot start a thread")?;
        Ok(Self { cpu, is_starved: Cell::new(false), running: Some((sender, handle)) })
    }

    pub fn cpu(&self) -> CpuId {
        self.cpu
    }

    /// Whether a job was abandoned because the thread could not run. The thread is then no longer
    /// pinned to its CPU, and should not be used again.
    pub fn is_starved(&self) -> bool {
        self.is_starved.get()
    }

    fn parts(&self) -> &(mpsc::Sender<Work>, JoinHandle<()>) {
        self.running.as_ref().expect("only drop takes them")
    }

    /// Queues `work` on the thread, without waiting for it.
    pub fn submit<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Job<'_, T> {
        let (done, result) = mpsc::channel();
        let work = std::panic::AssertUnwindSafe(work);
        // Sending fails if the job was abandoned, which is harmless.
        let job = move || drop(done.send(std::panic::catch_unwind(work)));
        self.parts().0.send(Box::new(job)).expect("the thread outlives its sender");
        Job { thread: self, result }
    }

    /// Runs `work` on the thread and waits for its result. Fails if the thread is starved.
    pub fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        wait_for(vec![self.submit(work)]).remove(0)
    }
}

impl Drop for PinnedThread {
    fn drop(&mut self) {
        if let Some((sender, handle)) = self.running.take() {
            affinity::unpin(&handle);
            drop(sender);
            let _ = handle.join();
        }
    }
}

/// The error for a job whose thread was starved.
#[derive(Debug)]
pub struct Starved;

impl fmt::Display for Starved {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = CHECK_EVERY * MAX_IDLE_CHECKS;
        write!(out, "a thread could not run for {limit:?}, as happens behind a real-time task")
    }
}

impl std::error::Error for Starved {}

/// A job that is being waited for.
struct Watched<'a, T> {
    job: Job<'a, T>,
    outcome: Option<Result<T>>,
    cpu_time: Option<Duration>,
    idle_checks: u32,
}

impl<T> Watched<'_, T> {
    fn wait_until(&mut self, deadline: Instant) {
        let thread = self.job.thread;
        match self.job.result.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Ok(result)) => self.outcome = Some(Ok(result)),
            Ok(Err(panic)) => std::panic::resume_unwind(panic),
            Err(RecvTimeoutError::Disconnected) => unreachable!("every job sends its result"),
            Err(RecvTimeoutError::Timeout) => {
                let now = clock::cpu_time_of(&thread.parts().1);
                self.idle_checks = if now == self.cpu_time { self.idle_checks + 1 } else { 0 };
                self.cpu_time = now;
                if self.idle_checks == MAX_IDLE_CHECKS {
                    thread.is_starved.set(true);
                    affinity::unpin(&thread.parts().1);
                    self.outcome = Some(Err(Starved.into()));
                }
            }
        }
    }
}

/// Waits for all `jobs`, and returns the result of each, or an error if its thread was starved. A
/// starved job continues on another CPU, and dropping its thread waits for it to end.
pub fn wait_for<T>(jobs: Vec<Job<'_, T>>) -> Vec<Result<T>> {
    let watch = |job| Watched { job, outcome: None, cpu_time: None, idle_checks: 0 };
    let mut all: Vec<_> = jobs.into_iter().map(watch).collect();
    while all.iter().any(|watched| watched.outcome.is_none()) {
        let deadline = Instant::now() + CHECK_EVERY;
        let unfinished = all.iter_mut().filter(|watched| watched.outcome.is_none());
        unfinished.for_each(|watched| watched.wait_until(deadline));
    }
    all.into_iter().filter_map(|watched| watched.outcome).collect()
}

/// Runs `work` on a new thread that is pinned to `cpu`.
pub fn run_on<T: Send + 'static>(
    cpu: CpuId,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    PinnedThread::start_on(&[cpu].into()).remove(0)?.run(work)?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_has_one_cpu_and_its_parent_keeps_all() {
        let before = affinity::allowed().unwrap();
        let last = *before.last().unwrap();
        assert_eq!(run_on(last, affinity::allowed).unwrap(), CpuSet::from([last]));
        assert_eq!(affinity::allowed().unwrap(), before);
        assert!(run_on(CpuId(8191), affinity::allowed).is_err());
    }

    #[test]
    fn a_thread_without_progress_is_given_up_and_unpinned_but_a_slow_one_is_not() {
        let allowed = affinity::allowed().unwrap();
        let start = || PinnedThread::start_on(&[affinity::current()].into()).remove(0).unwrap();
        let (stuck, slow) = (start(), start());
        let (wake, sleep) = mpsc::channel::<()>();
        let outcomes = wait_for(vec![
            stuck.submit(move || _ = sleep.recv()),
            slow.submit(|| (0..MAX_IDLE_CHECKS + 4).for_each(|_| thread::sleep(CHECK_EVERY))),
        ]);
        assert_eq!(outcomes.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, true]);
        assert_eq!((stuck.is_starved(), slow.is_starved()), (true, false));
        drop(wake);
        assert_eq!(stuck.run(affinity::allowed).unwrap().unwrap(), allowed);
    }
}
