// SPDX-License-Identifier: MIT
//! Models how the lock module's policies serve a demand.

use super::demand::Demand;
use super::fabric::Fabric;
use super::kernel_costs::Costs;
use super::queue::{self, P99_OF_ONE, Service};
use crate::c_constants::{LT_LONG_WAIT_NS, LT_MAX_BATCH, TCLOCK_BATCH_NS};
use crate::policy::{Mechanism, Policy};

/// The model of one kernel lock on one machine.
pub struct Lock<'a> {
    demand: Demand,
    fabric: &'a Fabric,
    costs: &'static Costs,
}

impl<'a> Lock<'a> {
    pub fn new(demand: Demand, fabric: &'a Fabric) -> Self {
        Self { demand, fabric, costs: Costs::of(demand.sleeps) }
    }

    fn stock_turn_ns(&self) -> f64 {
        self.demand.turn_ns(self.fabric.any_ns)
    }

    fn ordered_turn_ns(&self, waiters: usize) -> f64 {
        let Self { demand, fabric, costs } = self;
        // Those ahead of the holder were served longest ago, and so are the likeliest to wait.
        let others = (demand.threads - 1) as f64;
        let as_if_waiting = others * (1.0 - (1.0 - waiters as f64 / others).powi(2));
        let near_ns = fabric.ring_ns(as_if_waiting.round() as usize);
        let lines = (demand.transfers - costs.stock).max(0.0);
        let far = costs.far + if fabric.in_guest { costs.far_in_guest } else { 0.0 };
        demand.work_ns + (lines + costs.near) * near_ns + far * fabric.any_ns
    }

    fn delegated_ns(&self) -> f64 {
        self.demand.work_ns + self.costs.delegated_ns + self.costs.delegated * self.fabric.any_ns
    }

    /// Returns the mean number of sections in a batch, which takes in only one identity.
    fn batch(&self, waiters: usize) -> f64 {
        let Demand { threads, think_ns, identities, .. } = self.demand;
        let identities = identities.min(threads as f64);
        let waiting = ((waiters + 1) as f64 / identities - 1.0).max(0.0);
        let joining = (threads - 1 - waiters) as f64 / identities * self.delegated_ns() / think_ns;
        let most =
            (f64::from(TCLOCK_BATCH_NS) / self.delegated_ns()).clamp(1.0, LT_MAX_BATCH.into());
        (waiting / (1.0 - joining).max(f64::EPSILON)).min(most)
    }

    fn combined_turn_ns(&self, waiters: usize) -> f64 {
        let batch = self.batch(waiters);
        let start_ns = if batch > 0.0 { self.costs.batch * self.fabric.any_ns } else { 0.0 };
        (self.stock_turn_ns() + start_ns + batch * self.delegated_ns()) / (1.0 + batch)
    }

    /// Predicts the lock's service if the policy never stepped aside.
    fn queued(&self, mechanism: Mechanism) -> Service {
        let turn_ns = |waiters| match mechanism {
            // The module has no adaptive policy.
            Mechanism::Stock | Mechanism::Adaptive => self.stock_turn_ns(),
            Mechanism::RingOrder | Mechanism::NodeGrouping => self.ordered_turn_ns(waiters),
            Mechanism::Delegation => self.combined_turn_ns(waiters),
        };
        let steady = queue::solve(self.demand.threads, self.demand.think_ns, turn_ns);
        let depth = steady.p99_depth;
        // A waiter that the ring has just passed also waits for those that join ahead of it.
        let lap = (2 * depth).min(self.demand.threads - 1) as f64;
        let turns = match mechanism {
            Mechanism::Stock | Mechanism::Adaptive => depth as f64,
            Mechanism::RingOrder | Mechanism::NodeGrouping => lap,
            Mechanism::Delegation => lap + self.batch(depth),
        };
        Service { per_ns: steady.per_ns, p99_wait_ns: (turns - 1.0 + P99_OF_ONE) * turn_ns(depth) }
    }

    /// Predicts the lock's service. A policy steps aside from short waits, and wherever it loses.
    pub fn serve(&self, policy: Policy) -> Service {
        let (stock, tuned) = (self.queued(Mechanism::Stock), self.queued(policy.mechanism()));
        let wait_ns = self.demand.stock(self.fabric).depth * self.stock_turn_ns();
        let is_tried = wait_ns >= f64::from(LT_LONG_WAIT_NS);
        if is_tried && tuned.per_ns > stock.per_ns { tuned } else { stock }
    }
}
