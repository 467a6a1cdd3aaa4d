// SPDX-License-Identifier: MIT
//! What it costs to move one cache line to the next holder, for each way of choosing that holder.

use crate::order::Matrix;
use crate::order::handover::HandoverModel;

/// The latency that is assumed when no matrix was measured. It is typical of one socket of a
/// server.
pub const ASSUMED_NS: f64 = 60.0;

/// The mean latencies of a machine's interconnect, as the model needs them.
#[derive(Clone, Debug)]
pub struct Fabric {
    pub cpus: usize,
    pub nodes: usize,
    /// The mean latency to any other CPU.
    pub any_ns: f64,
    /// Whether the CPUs are vCPUs with paravirtual spinlocks.
    pub in_guest: bool,
    /// The mean latency to the next waiter round the ring, when there are 1, 2, ... waiters.
    ring_ns: Vec<f64>,
}

impl Fabric {
    /// Returns the fabric of a machine on which every pair of CPUs has the latency `ns`.
    pub fn flat(cpus: usize, ns: f64) -> Self {
        Self { cpus, nodes: 1, any_ns: ns, in_guest: false, ring_ns: vec![ns] }
    }

    /// Summarises a latency matrix for the ring `tour`.
    pub fn new(matrix: &Matrix, tour: &[usize], nodes: usize) -> Self {
        let cpus = matrix.size();
        let Some(model) = HandoverModel::new(matrix, tour) else {
            return Self::flat(cpus, ASSUMED_NS);
        };
        let ring_ns = (1..cpus).map(|waiters| model.with_waiters(waiters).ring_ns).collect();
        let nodes = if cpus / nodes.max(1) > 1 { nodes.max(1) } else { 1 };
        Self { nodes, ring_ns, ..Self::flat(cpus, model.all_waiting().arrival_ns) }
    }

    /// Returns the mean latency to the next waiter round the ring, given the number of waiters.
    pub fn ring_ns(&self, waiters: usize) -> f64 {
        self.ring_ns[waiters.clamp(1, self.ring_ns.len()) - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::matrix::synthetic;

    #[test]
    fn the_ring_is_cheaper_than_arrival_order_once_several_wait() {
        let matrix = synthetic(8, |i, j| if i % 2 == j % 2 { 20.0 } else { 90.0 });
        let tour = [0, 2, 4, 6, 1, 3, 5, 7];
        let two = Fabric::new(&matrix, &tour, 2);
        assert_eq!((two.any_ns.round(), two.nodes), (60.0, 2));
        assert_eq!([1, 7, 99].map(|waiters| two.ring_ns(waiters).round()), [60.0, 38.0, 38.0]);
        for nodes in [0, 1, 8, 1024] {
            assert_eq!(Fabric::new(&matrix, &tour, nodes).nodes, 1);
        }
    }
}
