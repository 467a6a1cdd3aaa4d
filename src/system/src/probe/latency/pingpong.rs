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

/// A sample that stalls this long has a partner that is starved, offline or on the same CPU.
const PATIENCE: Duration = Duration::from_millis(250);
const SPINS_PER_CLOCK_READ: u32 = 1 << 14;
const WARM_UP_TRIPS: u32 = 10;
/// Large enough that the allocator maps fresh pages, which then come from the toucher's node.
const ARENA_LINES: usize = 2048;

// What a line holds. Only the leader writes PING, NEXT and STOP.
const PONG: u32 = 0;
const PING: u32 = 1;
const NEXT: u32 = 2;
const STOP: u32 = 3;

/// Two cache lines, because some CPUs prefetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU32);

/// The lines of one measurement, taken in turn from the memory of either CPU.
struct Court {
    arenas: [Arc<[Line]>; 2],
    first_line: usize,
    spoiled: AtomicBool,
}

impl Court {
    fn line(&self, number: usize) -> &AtomicU32 {
        // An odd stride of over a page spreads them across pages and cache sets.
        &self.arenas[number % 2][(self.first_line + number * 37) % ARENA_LINES].0
    }

    /// Replaces `from` by `to` once it appears. The error is NEXT or STOP if that appears instead,
    /// and STOP once [`PATIENCE`] has passed since `first_stall`.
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
                || first_stall.get_or_insert_with(Instant::now).elapsed() > PATIENCE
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
            let mut volley =
                |trips| (0..trips).try_for_each(|_| self.exchange(line, PONG, PING, stall)).ok();
            volley(WARM_UP_TRIPS)?;
            let started = Instant::now();
            volley(ROUND_TRIPS)?;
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
                    // Left ready for the next sweep.
                    Err(NEXT) => break line.store(PONG, Relaxed),
                    Err(_) => return,
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Role {
    /// Takes samples for about this long at most.
    Lead(Duration),
    Follow,
}

/// One thread's part in a measurement. Only the leader has a result.
fn play(court: &Court, cpu: CpuId, role: Role) -> Option<Estimate> {
    // Hotplug or a changed cpuset can move a pinned thread.
    let check_place = || court.spoiled.fetch_or(affinity::current() != cpu, Relaxed);
    check_place();
    let estimate = match role {
        Role::Lead(slice) => court.lead(slice),
        Role::Follow => {
            court.follow();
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
    fn play(&self, court: &Arc<Court>, role: Role) -> Job<'_, Option<Estimate>> {
        let (court, cpu) = (court.clone(), self.thread.cpu());
        self.thread.submit(move || play(&court, cpu, role))
    }
}

/// Measures disjoint pairs at once. A pair with a lost worker has no estimate.
fn measure_together(
    workers: &mut [Option<Worker>],
    pairs: &[Pair],
    slice: Duration,
) -> Vec<Option<Estimate>> {
    let (mut courts, mut jobs) = (Vec::new(), Vec::new());
    for (slot, &(a, b)) in pairs.iter().enumerate() {
        let (Some(leader), Some(follower)) = (&workers[a], &workers[b]) else { continue };
        let court = Arc::new(Court {
            arenas: [leader.arena.clone(), follower.arena.clone()],
            first_line: fastrand::usize(..ARENA_LINES),
            spoiled: AtomicBool::new(false),
        });
        (0..LINES).for_each(|number| court.line(number).store(PONG, Relaxed));
        jobs.extend([leader.play(&court, Role::Lead(slice)), follower.play(&court, Role::Follow)]);
        courts.push((slot, court));
    }

    let mut estimates = vec![None; pairs.len()];
    for ((slot, court), outcomes) in courts.iter().zip(pinned::wait_for(jobs).chunks(2)) {
        if let [Ok(estimate), Ok(_)] = outcomes {
            estimates[*slot] = estimate.filter(|_| !court.spoiled.load(Relaxed));
        }
    }
    // This waits for a starved thread's job to end, so that it cannot touch a later pair's lines.
    for worker in workers {
        worker.take_if(|worker| worker.thread.is_starved());
    }
    estimates
}

pub struct PingPong {
    cpus: Vec<CpuId>,
    /// Indexed like `cpus`, and `None` once a CPU has starved its thread.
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

    /// The CPUs that were given up because their threads could not run.
    pub fn lost_cpus(&self) -> CpuSet {
        let all = self.cpus.iter().zip(&self.workers);
        all.filter(|(_, worker)| worker.is_none()).map(|(&cpu, _)| cpu).collect()
    }

    /// The error, if the CPU quota has spoilt any measurement for good.
    pub fn throttling(&self) -> Option<&anyhow::Error> {
        self.throttling.as_ref()
    }
}

impl Bench for PingPong {
    /// Under a CPU quota, the pairs take turns in groups that it can pay for.
    fn measure(&mut self, pairs: &[Pair], slice: Duration) -> Vec<Option<Estimate>> {
        let mut estimates = Vec::new();
        for group in pairs.chunks((self.pacer.max_threads() / 2).max(1)) {
            let busy_cpus = 2 * group.len() as u32;
            // The round's time has to hold every group, and the rests between them.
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

    fn rest(&mut self, time: Duration) {
        thread::sleep(time);
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn court() -> Court {
        let arenas = [(); 2].map(|()| (0..ARENA_LINES).map(|_| Line::default()).collect());
        Court { arenas, first_line: 0, spoiled: false.into() }
    }

    #[test]
    fn a_pair_uses_distinct_lines_and_half_are_each_cpus() {
        let court = court();
        (0..LINES).for_each(|number| court.line(number).store(PING, Relaxed));
        let used =
            |arena: &[Line]| arena.iter().filter(|line| line.0.load(Relaxed) == PING).count();
        assert_eq!(court.arenas.each_ref().map(|arena| used(arena)), [LINES / 2; 2]);
    }

    #[test]
    fn a_thread_that_is_not_on_its_cpu_spoils_the_measurement() {
        let cpu = *affinity::allowed().unwrap().first().unwrap();
        let is_spoiled = |claimed| {
            let court = Arc::new(court());
            court.line(0).store(STOP, Relaxed);
            let shared = court.clone();
            pinned::run_on(cpu, move || Ok(play(&shared, claimed, Role::Follow))).unwrap();
            court.spoiled.load(Relaxed)
        };
        assert_eq!([cpu, CpuId(cpu.0 + 1)].map(is_spoiled), [false, true]);
    }

    #[test]
    fn a_lost_partner_is_a_failed_measurement_and_not_a_hang() {
        let court = court();
        assert_eq!(court.lead(Duration::from_millis(1)), None);
        assert!(court.spoiled.load(Relaxed));
    }
}
