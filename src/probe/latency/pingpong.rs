// SPDX-License-Identifier: MIT
//! The real [`Bench`]: a thread pinned to each CPU, bouncing cache lines by compare-and-swap.

use std::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{AcqRel, Relaxed},
};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::sampling::{self, Estimate, LINES, ROUND_TRIPS};
use super::{Bench, Pair};
use crate::machine::affinity;
use crate::machine::cpu::{CpuId, CpuSet};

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

enum Job {
    Lead { court: Arc<Court>, slice: Duration, slot: usize },
    Follow(Arc<Court>),
}

/// A leader's slot and result; `None` from a follower.
type Report = Option<(usize, Option<Estimate>)>;

struct Worker {
    cpu: CpuId,
    arena: Arc<[Line]>,
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn spawn(cpu: CpuId, reports: mpsc::Sender<Report>) -> Result<Self> {
        let (jobs, inbox) = mpsc::channel();
        let (ready, started) = mpsc::channel();
        let thread = thread::Builder::new().name(format!("latency-{cpu}")).spawn(move || {
            let arena = affinity::pin(cpu).map(|()| {
                affinity::prefer_local_memory();
                (0..ARENA_LINES).map(|_| Line::default()).collect::<Arc<[Line]>>()
            });
            let _ = ready.send(arena);
            for job in inbox {
                let _ = reports.send(run_job(cpu, job));
            }
        })?;
        Ok(Self { cpu, arena: started.recv()??, jobs, thread })
    }
}

fn run_job(cpu: CpuId, job: Job) -> Report {
    let (Job::Lead { court, .. } | Job::Follow(court)) = &job;
    // Hotplug or a changed cpuset can move a pinned thread.
    let check_place = || court.spoiled.fetch_or(affinity::current() != cpu, Relaxed);
    check_place();
    let report = match job {
        Job::Lead { slice, slot, .. } => Some((slot, court.lead(slice))),
        Job::Follow(_) => {
            court.follow();
            None
        }
    };
    check_place();
    report
}

pub struct PingPong {
    workers: Vec<Worker>,
    reports: mpsc::Receiver<Report>,
    random: fastrand::Rng,
    started: Instant,
}

impl PingPong {
    /// Starts a thread on each CPU that will have one. Fails if none will.
    pub fn start(cpus: &CpuSet) -> Result<Self> {
        let (sender, reports) = mpsc::channel();
        let (mut workers, mut refusal) = (Vec::new(), None);
        for &cpu in cpus {
            match Worker::spawn(cpu, sender.clone()) {
                Ok(worker) => workers.push(worker),
                Err(error) => refusal = Some(error),
            }
        }
        match refusal {
            Some(error) if workers.is_empty() => Err(error),
            _ => {
                Ok(Self { workers, reports, random: fastrand::Rng::new(), started: Instant::now() })
            }
        }
    }

    pub fn cpus(&self) -> Vec<CpuId> {
        self.workers.iter().map(|worker| worker.cpu).collect()
    }
}

impl Bench for PingPong {
    fn measure(&mut self, pairs: &[Pair], slice: Duration) -> Vec<Option<Estimate>> {
        let mut courts = Vec::new();
        let mut sent = 0;
        for (slot, &(a, b)) in pairs.iter().enumerate() {
            let (leader, follower) = (&self.workers[a], &self.workers[b]);
            let court = Arc::new(Court {
                arenas: [leader.arena.clone(), follower.arena.clone()],
                first_line: self.random.usize(..ARENA_LINES),
                spoiled: AtomicBool::new(false),
            });
            (0..LINES).for_each(|number| court.line(number).store(PONG, Relaxed));
            sent += usize::from(
                leader.jobs.send(Job::Lead { court: court.clone(), slice, slot }).is_ok(),
            );
            sent += usize::from(follower.jobs.send(Job::Follow(court.clone())).is_ok());
            courts.push(court);
        }

        let mut estimates = vec![None; pairs.len()];
        let reports: Vec<_> = self.reports.iter().take(sent).flatten().collect();
        for (slot, estimate) in reports {
            estimates[slot] = estimate.filter(|_| !courts[slot].spoiled.load(Relaxed));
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

impl Drop for PingPong {
    fn drop(&mut self) {
        for Worker { jobs, thread, .. } in self.workers.drain(..) {
            drop(jobs);
            let _ = thread.join();
        }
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
            affinity::run_on(cpu, || Ok(run_job(claimed, Job::Follow(court.clone())))).unwrap();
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
