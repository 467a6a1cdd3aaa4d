// SPDX-License-Identifier: MIT
//! Sums RON's handovers in the kernel, and adds the costs that the latency matrix predicts for
//! them.

use locktune_core::counters::merge::Merge;
use locktune_core::counters::queue::{Cost, QueueCounters};
use locktune_core::cpu::CpuId;
use locktune_core::lock::Scope;
use locktune_core::order::Matrix;
use locktune_core::order::handover::HandoverModel;
use locktune_core::policy::Mechanism;
use locktune_core::sample::handovers::{Handovers, Pair};
use locktune_core::sample::lock::Lock;
use locktune_core::statistics::rounded;
use locktune_system::components::locks::counters::Counters;

const MAX_PAIRS: usize = 32;

/// A profile's latency matrix, and the handover model for the ring that was last in force.
pub(super) struct Expectation {
    matrix: Matrix,
    ring: Vec<CpuId>,
    model: Option<HandoverModel>,
}

impl Expectation {
    pub fn new(matrix: Matrix) -> Self {
        Self { matrix, ring: Vec::new(), model: None }
    }

    fn index(&self, cpu: CpuId) -> Option<usize> {
        self.matrix.cpus().iter().position(|&known| known == cpu)
    }

    /// Rebuilds the model if the ring has changed.
    pub fn follow(&mut self, ring: &[CpuId]) {
        if self.ring != ring {
            let tour: Vec<_> = ring.iter().filter_map(|&cpu| self.index(cpu)).collect();
            (self.ring, self.model) = (ring.to_vec(), HandoverModel::new(&self.matrix, &tour));
        }
    }

    fn latency_ns(&self, from: CpuId, to: CpuId) -> Option<f64> {
        Some(rounded(self.matrix.ns(self.index(from)?, self.index(to)?)))
    }

    /// Returns the modelled cost of `samples` handovers at the lock's mean queue depth, first in
    /// ring order and then in arrival order.
    fn costs(&self, lock: &Lock, samples: u64) -> Option<[Cost; 2]> {
        let waiters = lock.waits.as_ref()?.mean_depth()?.round() as usize;
        let cost = self.model.as_ref()?.with_waiters(waiters);
        let total = |ns: f64| Cost { samples, total_ns: (ns * samples as f64) as u64 };
        Some([cost.ring_ns, cost.arrival_ns].map(total))
    }
}

/// Sums a period's handovers over the kernel locks that have RON. Returns `None` if there are none.
pub(super) fn of(
    locks: &[Lock],
    grown: &Counters,
    expectation: Option<&Expectation>,
) -> Option<Handovers> {
    let mut all = None;
    let has_ron = |lock: &&Lock| {
        (lock.id.scope, lock.policy.mechanism()) == (Scope::Kernel, Mechanism::RingOrder)
    };
    for lock in locks.iter().filter(has_ron) {
        let Some(QueueCounters { handovers: count, ordered, timed, .. }) = lock.queue else {
            continue;
        };
        let costs = expectation.and_then(|known| known.costs(lock, timed.samples));
        let [in_ring_order, in_arrival_order] = costs.unwrap_or_default();
        let pairs = Vec::new();
        all.merge(&Some(Handovers {
            count,
            ordered,
            timed,
            in_ring_order,
            in_arrival_order,
            pairs,
        }));
    }
    let mut pairs: Vec<_> = grown.pairs.iter().filter(|pair| pair.cost.samples > 0).collect();
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.cost.samples));
    let pairs = pairs.into_iter().take(MAX_PAIRS).map(|pair| Pair {
        from: pair.from,
        to: pair.to,
        timed: pair.cost,
        latency_ns: expectation.and_then(|known| known.latency_ns(pair.from, pair.to)),
    });
    Some(Handovers { pairs: pairs.collect(), ..all? })
}
