// SPDX-License-Identifier: MIT
//! RON's handovers in the kernel, as timed and as the latency matrix predicts them. The other
//! policies' handovers cost something else, and stay with their locks.

use serde::{Deserialize, Serialize};

use super::lock::{Lock, Queue};
use super::merge::{Merge, merge_fields};
use crate::apply::counters::{Cost, Counters};
use crate::lock::{Policy, Scope};
use crate::machine::cpu::CpuId;
use crate::order::Matrix;
use crate::order::handover::HandoverModel;
use crate::stats::rounded;

const MAX_PAIRS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handovers {
    pub count: u64,
    /// Those whose turn the ring decided.
    pub ordered: u64,
    pub timed: Cost,
    /// The same handovers, at the modelled cost for their lock's queue depth.
    pub in_ring_order: Cost,
    pub in_arrival_order: Cost,
    /// Busiest first.
    pub pairs: Vec<Pair>,
}

merge_fields!(Handovers: count ordered timed in_ring_order in_arrival_order);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub from: CpuId,
    pub to: CpuId,
    pub timed: Cost,
    /// The profile's.
    pub latency_ns: Option<f64>,
}

/// A profile's matrix, and its model for the ring that was last in force.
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

    pub fn follow(&mut self, ring: &[CpuId]) {
        if self.ring != ring {
            let tour: Vec<_> = ring.iter().filter_map(|&cpu| self.index(cpu)).collect();
            (self.ring, self.model) = (ring.to_vec(), HandoverModel::new(&self.matrix, &tour));
        }
    }

    fn latency_ns(&self, from: CpuId, to: CpuId) -> Option<f64> {
        Some(rounded(self.matrix.ns(self.index(from)?, self.index(to)?)))
    }

    /// In ring order, and in arrival order.
    fn costs(&self, lock: &Lock, samples: u64) -> Option<[Cost; 2]> {
        let waiters = lock.waits.as_ref()?.mean_depth()?.round() as usize;
        let cost = self.model.as_ref()?.with_waiters(waiters);
        let total = |ns: f64| Cost { samples, total_ns: (ns * samples as f64) as u64 };
        Some([cost.ring_ns, cost.arrival_ns].map(total))
    }
}

impl Handovers {
    /// `None` unless a kernel lock has RON.
    pub(super) fn of(
        locks: &[Lock],
        grown: &Counters,
        expectation: Option<&Expectation>,
    ) -> Option<Self> {
        let mut all = None;
        let has_ron = |lock: &&Lock| (lock.id.scope, lock.policy) == (Scope::Kernel, Policy::Ron);
        for lock in locks.iter().filter(has_ron) {
            let Some(Queue { handovers: count, ordered, timed, .. }) = lock.queue else { continue };
            let costs = expectation.and_then(|known| known.costs(lock, timed.samples));
            let [in_ring_order, in_arrival_order] = costs.unwrap_or_default();
            let pairs = Vec::new();
            all.merge(&Some(Self {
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
        Some(Self { pairs: pairs.collect(), ..all? })
    }
}
