// SPDX-License-Identifier: MIT
//! What each policy makes of a demand. The constants that name a file are the code's own.

use super::demand::Demand;
use super::fabric::Fabric;
use super::queue;
use crate::lock::{Policy, Scope};

/// Joining and leaving a queue, besides its transfers.
const QUEUE_NS: f64 = 30.0;
/// To a guest's stack and back, as the TCLocks paper measures it.
const SWITCH_NS: f64 = 47.0;
/// A guest's request comes to the host, and the answer goes back.
const GUEST_TRANSFERS: f64 = 2.0;
/// The chance that a section which uses one line of its stack uses the next as well.
const NEXT_STACK_LINE: f64 = 0.6;
/// Issuing a prefetch.
const PREFETCH_NS: f64 = 5.0;
/// The 99th percentile of an exponential time, over its mean.
const P99_OF_ONE: f64 = 4.6;

// kernel/locks/tclock.h
const BATCH_NS: f64 = 100_000.0;
const TENURE: f64 = 256.0;
// preload/pace.h and preload/gate.c
const STAND_BACK_NS: f64 = 8000.0;
const SHORT_GAP_NS: [f64; 2] = [90.0, 1000.0];
const LENDING_NS: f64 = 450.0;

#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// Acquisitions.
    pub per_ns: f64,
    pub p99_wait_ns: f64,
}

/// As many of a guest's stack lines as save more than they cost.
pub fn prefetch_lines(fabric: &Fabric) -> u32 {
    (1..).take_while(|&line| NEXT_STACK_LINE.powi(line) * fabric.any_ns > PREFETCH_NS).count()
        as u32
        + 1
}

/// One lock on one machine.
pub struct Lock<'a> {
    demand: Demand,
    fabric: &'a Fabric,
    /// A guest's stack lines that prefetching misses.
    unfetched: f64,
}

impl<'a> Lock<'a> {
    pub fn new(demand: Demand, fabric: &'a Fabric) -> Self {
        let unfetched =
            NEXT_STACK_LINE.powi(prefetch_lines(fabric) as i32) / (1.0 - NEXT_STACK_LINE);
        Self { demand, fabric, unfetched }
    }

    /// How many turns pass before a queue of `length` is empty, with those who join it meanwhile.
    fn run_length(&self, waiters: usize, length: f64, turn_ns: f64) -> f64 {
        let joining = (self.demand.threads - 1 - waiters) as f64 * turn_ns / self.demand.away_ns;
        // Even when as many join as leave, chance empties it in about the square of its length.
        (length / (1.0 - joining).max(0.0)).min(length * length).max(1.0)
    }

    /// What a delegated section takes of its host's time.
    fn guest_ns(&self, waiters: usize) -> f64 {
        // Only a guest that is known in advance can have its stack fetched.
        let stack = if waiters > 1 { self.unfetched } else { 1.0 / (1.0 - NEXT_STACK_LINE) };
        self.demand.work_ns + SWITCH_NS + (GUEST_TRANSFERS + stack) * self.fabric.ring_ns(waiters)
    }

    fn turn_ns(&self, policy: Policy, batch: f64, waiters: usize) -> f64 {
        let Self { demand, fabric, .. } = self;
        let in_arrival_order = demand.turn_ns(fabric.any_ns);
        match policy {
            Policy::Stock => in_arrival_order * demand.stock_factor,
            _ if waiters == 0 => in_arrival_order,
            Policy::Ron | Policy::RonTicket | Policy::RonPlock => {
                demand.turn_ns(fabric.ring_ns(waiters)) + QUEUE_NS
            }
            Policy::Cst => {
                let (nodes, local_ns) = (fabric.nodes as f64, demand.turn_ns(fabric.local_ns));
                let run = self.run_length(waiters, waiters as f64 / nodes, local_ns).min(batch);
                let elsewhere = 1.0 - 1.0 / nodes;
                let leaves = (1.0 / run).clamp(elsewhere.powi(waiters as i32), elsewhere);
                local_ns + leaves * (demand.turn_ns(fabric.remote_ns) - local_ns) + QUEUE_NS
            }
            Policy::Tclock => {
                let guest_ns = self.guest_ns(waiters);
                let most = batch.min(BATCH_NS / guest_ns).max(1.0);
                let guests = self.run_length(waiters, waiters as f64, guest_ns).min(most);
                (in_arrival_order + QUEUE_NS + guests * guest_ns) / (1.0 + guests)
            }
        }
    }

    fn queued(&self, policy: Policy, batch: f64) -> Service {
        // A program's queues let newcomers pass as glibc does, and so keep what it gains by that.
        let is_lenient = self.demand.scope == Scope::User && policy != Policy::Stock;
        let factor = if is_lenient { self.demand.stock_factor.min(1.0) } else { 1.0 };
        let turn_ns = |waiters| self.turn_ns(policy, batch, waiters) * factor;
        let steady = queue::solve(self.demand.threads, self.demand.away_ns, turn_ns);
        let depth = steady.p99_depth as f64;
        let turns = match policy {
            Policy::Stock => depth,
            Policy::Cst => depth + batch.min(depth * depth) * (self.fabric.nodes - 1) as f64,
            // One who has just been passed waits for those who join ahead of it too.
            _ => (2.0 * depth).min(self.demand.threads as f64 - 1.0),
        };
        let p99_wait_ns = (turns - 1.0 + P99_OF_ONE) * turn_ns(steady.p99_depth);
        Service { per_ns: steady.per_ns, p99_wait_ns }
    }

    /// Threads that come straight back stand back, and one at a time runs with the data at hand.
    fn in_spells(&self) -> Option<Service> {
        let Self { demand, fabric, .. } = self;
        let short_ns =
            (0.75 * demand.cold_section_ns(fabric)).clamp(SHORT_GAP_NS[0], SHORT_GAP_NS[1]);
        let change_ns = demand.turn_ns(fabric.any_ns) + QUEUE_NS;
        let changes = (demand.threads - 1) as f64 / (STAND_BACK_NS + change_ns);
        let alone = 1.0 - changes * change_ns;
        (demand.away_ns < short_ns && alone > 0.0).then(|| Service {
            per_ns: changes + alone / (demand.work_ns + demand.away_ns),
            p99_wait_ns: STAND_BACK_NS + P99_OF_ONE * change_ns,
        })
    }

    /// Where sections move much data, one thread stays host and serves the rest at each unlock.
    fn in_tenures(&self) -> Option<Service> {
        let Self { demand, fabric, .. } = self;
        let (guests, cold_ns) = (demand.threads - 1, demand.cold_section_ns(fabric));
        let each_ns = self.guest_ns(guests) + cold_ns / TENURE;
        let round_ns = demand.away_ns + demand.work_ns + guests as f64 * each_ns;
        (cold_ns > demand.away_ns.max(LENDING_NS)).then(|| Service {
            per_ns: demand.threads as f64 / round_ns,
            p99_wait_ns: round_ns + (P99_OF_ONE - 1.0) * demand.away_ns,
        })
    }

    pub fn serve(&self, policy: Policy, batch: u32) -> Service {
        let paced = self.demand.scope == Scope::User && policy != Policy::Stock;
        let tenures = || self.in_tenures().filter(|_| policy == Policy::Tclock);
        let special = if paced { self.in_spells().or_else(tenures) } else { None };
        special.unwrap_or_else(|| self.queued(policy, batch.into()))
    }
}
