// SPDX-License-Identifier: MIT
//! What each policy makes of a demand. The limits and thresholds come from the C headers.

use super::demand::Demand;
use super::fabric::Fabric;
use super::queue;
use crate::c_constants;
use crate::lock::Scope;
use crate::policy::{Mechanism, Policy};

/// Joining and leaving a queue, besides its transfers.
const QUEUE_NS: f64 = 30.0;
/// To a waiter's stack and back, as the TCLocks paper measures it.
const SWITCH_NS: f64 = 47.0;
/// A waiter's request comes to the combiner, and the answer goes back.
const DELEGATION_TRANSFERS: f64 = 2.0;
/// The chance that a section which uses one line of its stack uses the next as well.
const NEXT_STACK_LINE: f64 = 0.6;
/// Issuing a prefetch.
const PREFETCH_NS: f64 = 5.0;
/// The 99th percentile of an exponential time, over its mean.
const P99_OF_ONE: f64 = 4.6;

const BATCH_NS: f64 = c_constants::TCLOCK_BATCH_NS as f64;
const COMBINER_LIMIT: f64 = c_constants::TCLOCK_TENURE as f64;
const STAND_BACK_NS: f64 = c_constants::STAND_BACK_NS as f64;
const SHORT_GAP_NS: [f64; 2] =
    [c_constants::SHORT_GAP_MIN_NS as f64, c_constants::SHORT_GAP_MAX_NS as f64];
const DELEGATION_NS: f64 = c_constants::LENDING_NS as f64;

#[derive(Clone, Copy, Debug)]
pub struct Service {
    /// Acquisitions.
    pub per_ns: f64,
    pub p99_wait_ns: f64,
}

/// As many of a waiter's stack lines as save more than they cost.
pub fn prefetch_lines(fabric: &Fabric) -> u32 {
    (1..).take_while(|&line| NEXT_STACK_LINE.powi(line) * fabric.any_ns > PREFETCH_NS).count()
        as u32
        + 1
}

/// One lock on one machine.
pub struct Lock<'a> {
    demand: Demand,
    fabric: &'a Fabric,
    /// A waiter's stack lines that prefetching misses.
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

    /// What a delegated section takes of its combiner's time.
    fn delegated_ns(&self, waiters: usize) -> f64 {
        // Only a waiter that is known in advance can have its stack fetched.
        let stack = if waiters > 1 { self.unfetched } else { 1.0 / (1.0 - NEXT_STACK_LINE) };
        self.demand.work_ns
            + SWITCH_NS
            + (DELEGATION_TRANSFERS + stack) * self.fabric.ring_ns(waiters)
    }

    fn turn_ns(&self, policy: Policy, batch: f64, waiters: usize) -> f64 {
        let Self { demand, fabric, .. } = self;
        let in_arrival_order = demand.turn_ns(fabric.any_ns);
        match policy.mechanism() {
            Mechanism::Stock => in_arrival_order * demand.stock_factor,
            _ if waiters == 0 => in_arrival_order,
            Mechanism::RingOrder => demand.turn_ns(fabric.ring_ns(waiters)) + QUEUE_NS,
            Mechanism::NodeGrouping => {
                let (nodes, local_ns) = (fabric.nodes as f64, demand.turn_ns(fabric.local_ns));
                let run = self.run_length(waiters, waiters as f64 / nodes, local_ns).min(batch);
                let elsewhere = 1.0 - 1.0 / nodes;
                let leaves = (1.0 / run).clamp(elsewhere.powi(waiters as i32), elsewhere);
                local_ns + leaves * (demand.turn_ns(fabric.remote_ns) - local_ns) + QUEUE_NS
            }
            Mechanism::Delegation => {
                let delegated_ns = self.delegated_ns(waiters);
                let most = batch.min(BATCH_NS / delegated_ns).max(1.0);
                let delegated = self.run_length(waiters, waiters as f64, delegated_ns).min(most);
                (in_arrival_order + QUEUE_NS + delegated * delegated_ns) / (1.0 + delegated)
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
        let turns = match policy.mechanism() {
            Mechanism::Stock => depth,
            Mechanism::NodeGrouping => {
                depth + batch.min(depth * depth) * (self.fabric.nodes - 1) as f64
            }
            // One who has just been passed waits for those who join ahead of it too.
            Mechanism::RingOrder | Mechanism::Delegation => {
                (2.0 * depth).min(self.demand.threads as f64 - 1.0)
            }
        };
        let p99_wait_ns = (turns - 1.0 + P99_OF_ONE) * turn_ns(steady.p99_depth);
        Service { per_ns: steady.per_ns, p99_wait_ns }
    }

    /// Threads that come straight back stand back, and one at a time runs with the data at hand.
    fn one_at_a_time(&self) -> Option<Service> {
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

    /// Where sections move much data, one thread stays the combiner and serves the rest at each unlock.
    fn with_one_combiner(&self) -> Option<Service> {
        let Self { demand, fabric, .. } = self;
        let (delegated, cold_ns) = (demand.threads - 1, demand.cold_section_ns(fabric));
        let each_ns = self.delegated_ns(delegated) + cold_ns / COMBINER_LIMIT;
        let round_ns = demand.away_ns + demand.work_ns + delegated as f64 * each_ns;
        (cold_ns > demand.away_ns.max(DELEGATION_NS)).then(|| Service {
            per_ns: demand.threads as f64 / round_ns,
            p99_wait_ns: round_ns + (P99_OF_ONE - 1.0) * demand.away_ns,
        })
    }

    pub fn serve(&self, policy: Policy, batch: u32) -> Service {
        let paced = self.demand.scope == Scope::User && policy != Policy::Stock;
        let combined = || self.with_one_combiner().filter(|_| policy.delegates());
        let special = if paced { self.one_at_a_time().or_else(combined) } else { None };
        special.unwrap_or_else(|| self.queued(policy, batch.into()))
    }
}
