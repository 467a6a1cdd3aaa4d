// SPDX-License-Identifier: MIT
//! The real [`Bench`]: a thread pinned to each CPU, bouncing cache lines by compare-and-swap.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

use locktune_core::cpu::{CpuId, CpuSet};

use super::sampling::{self, Estimate, LINES, ROUND_TRIPS};
use super::{Bench, Pair};
use crate::machine::affinity;
use crate::machine::pacer::Pacer;
use crate::machine::pinned::{self, Job, PinnedThread};

/// How long a sample may stall before it is abandoned. By then the partner thread must be starved,
/// offline or on the same CPU.
const STALL_LIMIT: Duration = Duration::from_millis(250);
const SPINS_PER_CLOCK_READ: u32 = 1 << 14;
const WARM_UP_TRIPS: u32 = 10;
/// The number of lines that each thread allocates. It is large enough that the allocator maps fresh
/// pages, which then come from the node of the thread that first touches them.
const ARENA_LINES: usize = 2048;

// The values that a line can hold. Only the leader writes PING, NEXT and STOP.
const PONG: u32 = 0;
const PING: u32 = 1;
const NEXT: u32 = 2;
const STOP: u32 = 3;

/// The word that two threads exchange. It takes up two cache lines, because some CPUs prefetch them
/// in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU32);

/// What the two threads of one measurement share. Its lines are taken alternately from the memory
/// of the two CPUs.
struct SharedLines {
    arenas: [Arc<[Line]>; 2],
    first_line: usize,
    /// Whether the measurement is invalid, because a thread stalled or was not on its CPU.
    spoiled: AtomicBool,
}

impl SharedLines {
    fn line(&self, number: usize) -> &AtomicU32 {
        // An odd stride of over a page spreads the lines across pages and cache sets.
        &self.arenas[number % 2][(self.first_line + number * 37) % ARENA_LINES].0
    }

    /// Spins until `line` holds `from`, and replaces that by `to`. The error is NEXT or STOP if
    /// that value appears instead, and STOP once [`STALL_LIMIT`] has passed since `first_stall`.
    fn exchange(
        &self,
        line: &AtomicU32,
        from: u32,
        to: u32,
        first_stall: &mut Option<Instant>,
    ) -> Result<(), u32> {
        loop {
            for _ in 0..SPINS_PER_CLOCK_READ {
                match line.compare_exchange(from, to, AcqRel, Relaxed) {
                    Ok(_) => return Ok(()),
                    Err(found @ (NEXT | STOP)) => return Err(found),
                    Err(_) => {}
                }
            }
            if self.spoiled.load(Relaxed)
                || first_stall.get_or_insert_with(Instant::now).elapsed() > STALL_LIMIT
            {
                self.spoiled.store(true, Relaxed);
                return Err(STOP);
            }
        }
    }

    fn lead(&self, slice: Duration) -> Option<Estimate> {
        let mut current = None;
        let estimate = sampling::estimate(slice, |number| {
            let (line, stall) = (self.line(number), &mut None);
            if let Some(previous) = current.replace(line) {
                self.exchange(previous, PONG, NEXT, stall).ok()?;
            }
            let mut round_trips =
                |trips| (0..trips).try_for_each(|_| self.exchange(line, PONG, PING, stall)).ok();
            round_trips(WARM_UP_TRIPS)?;
            let started = Instant::now();
            round_trips(ROUND_TRIPS)?;
            Some(started.elapsed())
        });
        current?.store(STOP, Relaxed);
        estimate
    }

    fn follow(&self) {
        for line in (0..LINES).cycle().map(|number| self.line(number)) {
            loop {
                match self.exchange(line, PING, PONG, &mut None) {
                    Ok(()) => {}
                    // Leave the line ready for the next sweep.
                    Err(NEXT) => break line.store(PONG, Relaxed),
                    Err(_) => return,
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Role {
    /// The thread takes samples for about this long at most.
    Lead(Duration),
    Follow,
}

/// Runs one thread's side of a measurement. Only the leader has a result.
fn run_role(lines: &SharedLines, cpu: CpuId, role: Role) -> Option<Estimate> {
    // Hotplug or a changed cpuset can move a pinned thread.
    let check_place = || lines.spoiled.fetch_or(affinity::current() != cpu, Relaxed);
    check_place();
    let estimate = match role {
        Role::Lead(slice) => lines.lead(slice),
        Role::Follow => {
            lines.follow();
            None
        }
    };
    check_place();
    estimate
}

struct Worker {
    thread: PinnedThread,
    arena: Arc<[Line]>,
}

impl Worker {
    fn run_role(&self, lines: &Arc<SharedLines>, role: Role) -> Job<'_, Option<Estimate>> {
        let (lines, cpu) = (lines.clone(), self.thread.cpu());
        self.thread.submit(move || run_role(&lines, cpu, role))
    }
}

/// Measures disjoint pairs at the same time. A pair that has lost a worker gets no estimate.
fn measure_together(
    workers: &mut [Option<Worker>],
    pairs: &[Pair],
    slice: Duration,
) -> Vec<Option<Estimate>> {
    let (mut measurements, mut jobs) = (Vec::new(), Vec::new());
    for (slot, &(a, b)) in pairs.iter().enumerate() {
        let (Some(leader), Some(follower)) = (&workers[a], &workers[b]) else { continue };
        let lines = Arc::new(SharedLines {
            arenas: [leader.arena.clone(), follower.arena.clone()],
            first_line: fastrand::usize(..ARENA_LINES),
            spoiled: AtomicBool::new(false),
        });
        (0..LINES).for_each(|number| lines.line(number).store(PONG, Relaxed));
        jobs.extend([
            leader.run_role(&lines, Role::Lead(slice)),
            follower.run_role(&lines, Role::Follow),
        ]);
        measurements.push((slot, lines));
    }

    let mut estimates = vec![None; pairs.len()];
    for ((slot, lines), outcomes) in measurements.iter().zip(pinned::wait_for(jobs).chunks(2)) {
        if let [Ok(estimate), Ok(_)] = outcomes {
            estimates[*slot] = estimate.filter(|_| !lines.spoiled.load(Relaxed));
        }
    }
    // This waits for a starved thread's job to end, so that it cannot touch a later pair's lines.
    for worker in workers {
        worker.take_if(|worker| worker.thread.is_starved());
    }
    estimates
}

/// A [`Bench`] that measures real CPUs, with a pinned worker thread on each.
pub struct PingPong {
    cpus: Vec<CpuId>,
    /// The worker of each of `cpus`, or `None` once that CPU has starved its thread.
    workers: Vec<Option<Worker>>,
    pacer: Pacer,
    throttling: Option<anyhow::Error>,
    started: Instant,
}

impl PingPong {
    pub fn new(threads: Vec<PinnedThread>, pacer: Pacer) -> Self {
        let allocate = || {
            affinity::prefer_local_memory();
            (0..ARENA_LINES).map(|_| Line::default()).collect::<Arc<[Line]>>()
        };
        let arenas = pinned::wait_for(threads.iter().map(|of| of.submit(allocate)).collect());
        let cpus = threads.iter().map(PinnedThread::cpu).collect();
        let workers = (threads.into_iter().zip(arenas))
            .map(|(thread, arena)| Some(Worker { thread, arena: arena.ok()? }))
            .collect();
        Self { cpus, workers, pacer, throttling: None, started: Instant::now() }
    }

    /// Returns the CPUs that were given up because their threads could not run.
    pub fn lost_cpus(&self) -> CpuSet {
        let all = self.cpus.iter().zip(&self.workers);
        all.filter(|(_, worker)| worker.is_none()).map(|(&cpu, _)| cpu).collect()
    }

    /// Returns the error if some measurement was given up because the CPU quota kept throttling it.
    pub fn throttling(&self) -> Option<&anyhow::Error> {
        self.throttling.as_ref()
    }
}

impl Bench for PingPong {
    /// Measures the pairs. Under a CPU quota, they take turns in groups that are small enough for
    /// the quota.
    fn measure(&mut self, pairs: &[Pair], slice: Duration) -> Vec<Option<Estimate>> {
        let mut estimates = Vec::new();
        for group in pairs.chunks((self.pacer.max_threads() / 2).max(1)) {
            let busy_cpus = 2 * group.len() as u32;
            // The round's time has to cover every group, and the sleeps between them.
            let share = self.pacer.cpus().map_or(1.0, |cpus| cpus / (2 * pairs.len()) as f64);
            let slice = slice.mul_f64(share.min(1.0)).min(self.pacer.step_limit() / busy_cpus);
            match self.pacer.run(|| measure_together(&mut self.workers, group, slice)) {
                Ok(found) => estimates.extend(found),
                Err(error) => {
                    estimates.extend(group.iter().map(|_| None));
                    self.throttling = Some(error);
                }
            }
        }
        estimates
    }

    fn sleep(&mut self, time: Duration) {
        thread::sleep(time);
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines() -> SharedLines {
        let arenas = [(); 2].map(|()| (0..ARENA_LINES).map(|_| Line::default()).collect());
        SharedLines { arenas, first_line: 0, spoiled: false.into() }
    }

    #[test]
    fn a_pair_uses_distinct_lines_and_half_are_each_cpus() {
        let lines = lines();
        (0..LINES).for_each(|number| lines.line(number).store(PING, Relaxed));
        let used =
            |arena: &[Line]| arena.iter().filter(|line| line.0.load(Relaxed) == PING).count();
        assert_eq!(lines.arenas.each_ref().map(|arena| used(arena)), [LINES / 2; 2]);
    }

    #[test]
    fn a_thread_that_is_not_on_its_cpu_spoils_the_measurement() {
        let cpu = *affinity::allowed().unwrap().first().unwrap();
        let is_spoiled = |claimed| {
            let lines = Arc::new(lines());
            lines.line(0).store(STOP, Relaxed);
            let cloned = lines.clone();
            pinned::run_on(cpu, move || Ok(run_role(&cloned, claimed, Role::Follow))).unwrap();
            lines.spoiled.load(Relaxed)
        };
        assert_eq!([cpu, CpuId(cpu.0 + 1)].map(is_spoiled), [false, true]);
    }

    #[test]
    fn a_lost_partner_is_a_failed_measurement_and_not_a_hang() {
        let lines = lines();
        assert_eq!(lines.lead(Duration::from_millis(1)), None);
        assert!(lines.spoiled.load(Relaxed));
    }
}
