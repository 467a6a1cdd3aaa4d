// SPDX-License-Identifier: MIT
//! What a workload asks of one lock, in terms that carry over to another policy or machine.

use super::fabric::Fabric;
use super::queue::{self, Steady};
use crate::lock::{Kind, Scope};
use crate::profile::{Lock, Profile, Traffic};
use crate::statistics::mean;

/// In each of the probe's times.
const CLOCK_NS: f64 = 35.0;
/// An uncontended lock and unlock, and so the least that a hold or a gap can take.
const LEAST_NS: f64 = 10.0;
/// The lock word goes to the waiter, back for the unlock, and on again.
const LOCK_TRANSFERS: f64 = 2.0;
/// If more holds than this follow a move, the rest are too few to time a warm one.
const MAX_MOVED_SHARE: f64 = 0.95;

/// One reading of what the profile leaves open.
#[derive(Clone, Copy)]
pub struct Reading {
    /// Where moving the data was not timed: its share of a turn, and the most transfers in that.
    moving_share: f64,
    max_transfers: f64,
    /// Where it was: a factor on the time, which varies with the CPUs that met.
    moving_factor: f64,
    /// How much of the stock lock's measured loss is its own, and not the probe's.
    own_loss: f64,
}

/// The central one is first.
pub const READINGS: [Reading; 3] = [
    Reading { moving_share: 0.5, max_transfers: 16.0, moving_factor: 1.0, own_loss: 1.0 },
    Reading { moving_share: 0.25, max_transfers: 4.0, moving_factor: 0.5, own_loss: 0.5 },
    Reading { moving_share: 0.9, max_transfers: 64.0, moving_factor: 2.0, own_loss: 1.0 },
];

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub scope: Scope,
    /// Whether its waiters can sleep.
    pub sleeps: bool,
    /// Those that contend at a time. A program's count only while they have a CPU.
    pub threads: usize,
    /// There are more threads than CPUs.
    pub crowded: bool,
    /// From a thread's unlock to its next lock.
    pub away_ns: f64,
    /// A section whose data is at hand.
    pub work_ns: f64,
    /// Cache lines that move one after another when the lock changes CPU, its own included.
    pub transfers: f64,
    /// A stock handover's cost over one in arrival order. Sleeping raises it, and barging lowers it.
    pub stock_factor: f64,
    /// The share of the run that these threads make up, while they contend.
    pub weight: f64,
}

/// The totals of the run that a lock was measured in.
struct Run<'a> {
    lock: &'a Lock,
    fabric: &'a Fabric,
    duration_ns: f64,
    /// Tasks that were running, or asleep on this lock.
    tasks: f64,
    reading: Reading,
}

impl Demand {
    /// `None` without a queue depth and a duration. `fabric` is the profile's own.
    pub fn of(lock: &Lock, profile: &Profile, fabric: &Fabric, reading: Reading) -> Option<Self> {
        let duration_ns = profile.duration_s()? * 1e9;
        let cpus = fabric.cpus as f64;
        let busy = profile.workload.as_ref()?.busy_cpus.filter(|&busy| busy > 0.0).unwrap_or(cpus);
        let asleep = if lock.kind == Kind::Spinlock { 0 } else { lock.wait_ns };
        let tasks = cpus.min(busy + asleep as f64 / duration_ns);
        let run = Run { lock, fabric, duration_ns, tasks, reading };
        lock.traffic.and_then(|traffic| run.timed(&traffic)).or_else(|| run.inferred())
    }

    /// The same threads' behaviour, with that many of them on those CPUs.
    pub fn with_threads(self, threads: usize, cpus: usize) -> Self {
        Self { threads: threads.min(cpus).max(2), crowded: threads > cpus, ..self }
    }

    /// A turn in which the lock changes CPU, at this cost for each transfer.
    pub fn turn_ns(&self, transfer_ns: f64) -> f64 {
        self.work_ns + self.transfers * transfer_ns
    }

    /// The part of such a turn that lies inside the section.
    pub fn cold_section_ns(&self, fabric: &Fabric) -> f64 {
        self.work_ns + (self.transfers - LOCK_TRANSFERS).max(0.0) * fabric.any_ns
    }

    pub fn stock(&self, fabric: &Fabric) -> Steady {
        let turn_ns = self.turn_ns(fabric.any_ns) * self.stock_factor;
        queue::solve(self.threads, self.away_ns, |_| turn_ns)
    }
}

impl Run<'_> {
    /// The most that were seen at the lock together, the holder included.
    fn seen(&self) -> Option<usize> {
        let depth = self.lock.queue_depth?;
        Some((depth.max as f64).max(depth.mean.ceil()).min(16_383.0) as usize + 1)
    }

    fn weighted(&self, demand: Demand, contending_share: f64) -> Demand {
        let contending = demand.threads as f64 * contending_share;
        Demand { weight: (contending / self.tasks).min(1.0), ..demand }
    }

    fn unknown(&self, threads: usize) -> Option<Demand> {
        Some(Demand {
            scope: self.lock.scope,
            sleeps: self.lock.kind != Kind::Spinlock,
            threads: threads.max(2),
            crowded: self.seen()? > self.fabric.cpus,
            away_ns: LEAST_NS,
            work_ns: LEAST_NS,
            transfers: LOCK_TRANSFERS,
            stock_factor: 1.0,
            weight: 1.0,
        })
    }

    /// From a program's holds and gaps.
    fn timed(&self, traffic: &Traffic) -> Option<Demand> {
        let Self { lock, fabric, reading, .. } = *self;
        let net = |ns: f64| (ns - CLOCK_NS).max(LEAST_NS);
        let (hold_ns, moved_ns) = (lock.mean_hold_ns?, traffic.moved_hold_ns?);
        let warm_ns = traffic.warm_hold_ns.filter(|_| traffic.moved_share <= MAX_MOVED_SHARE);
        let work_ns = net(warm_ns.unwrap_or(moved_ns * (1.0 - reading.moving_share)).min(moved_ns));
        let moving_ns = (net(moved_ns) - work_ns).max(0.0);
        // A gap ends after the lock's type has been read, which may have had to fetch its line.
        let fetches = if lock.kind == Kind::Spinlock { 0.0 } else { traffic.moved_share };
        let gap_ns = traffic.gap_ns?;
        let mut demand = Demand {
            away_ns: net(gap_ns - fetches * fabric.any_ns),
            work_ns,
            transfers: LOCK_TRANSFERS + moving_ns / fabric.any_ns,
            ..self.unknown(self.seen()?.min(fabric.cpus))?
        };

        // Waits overstate a cycle if the waiter had no CPU, and the rate does if the lock had lulls.
        let wait_ns = mean(lock.wait_ns, traffic.acquisitions)?;
        let mean_per_ns = traffic.acquisitions as f64 / self.duration_ns;
        let cycle_ns = net(gap_ns) + wait_ns + net(hold_ns) + net(traffic.release_ns);
        let per_ns = (demand.threads as f64 / cycle_ns).max(mean_per_ns);
        let factor = queue::boundary([0.01, 100.0], |stock_factor| {
            Demand { stock_factor, ..demand }.stock(fabric).per_ns > per_ns
        });
        demand.stock_factor = factor.min(factor.powf(reading.own_loss));
        demand.transfers = LOCK_TRANSFERS + reading.moving_factor * moving_ns / fabric.any_ns;
        Some(self.weighted(demand, mean_per_ns / per_ns))
    }

    /// From waits alone. A waiter sits through a turn for each place in the queue.
    fn inferred(&self) -> Option<Demand> {
        let Self { lock, fabric, reading, .. } = *self;
        let all_waiters = lock.queue_depth?.mean.max(1.0);
        let turn_ns = (mean(lock.wait_ns, lock.contended)? / all_waiters).max(LEAST_NS);
        let transfers = (turn_ns * reading.moving_share / fabric.any_ns).min(reading.max_transfers);
        let threads = match (lock.scope, lock.cpus.len()) {
            (Scope::User, _) => self.seen()?.min(fabric.cpus),
            (Scope::Kernel, 0) => self.seen()?.max(fabric.cpus),
            (Scope::Kernel, cpus) => self.seen()?.max(cpus),
        };
        let work_ns = turn_ns - transfers * fabric.any_ns;
        let mut demand = Demand { work_ns, transfers, ..self.unknown(threads)? };

        let depth = lock.exclusive_waiters()?.min(demand.threads as f64 - 1.01);
        let waiting = lock.write_wait_ns.unwrap_or(lock.wait_ns) as f64 / self.duration_ns;
        demand.away_ns = queue::boundary([LEAST_NS, 1e10], |away_ns| {
            let steady = Demand { away_ns, ..demand }.stock(fabric);
            // A waiter that is always alone says nothing by its depth.
            if depth > 1.0 { steady.depth >= depth } else { steady.waiting >= waiting.min(0.5) }
        });
        // Less waiting than this queue makes has come in bursts, and more at several locks.
        Some(self.weighted(demand, waiting / demand.stock(fabric).waiting))
    }
}
