// SPDX-License-Identifier: MIT
//! The machine to simulate: a latency matrix, its ring, and its NUMA nodes.

use anyhow::{Result, ensure};
use locktune_core::model::fabric::Fabric;
use locktune_core::order::{Matrix, Search};

const MAX_CPUS: usize = 1024;
/// The factor by which a step of the ring between nodes must cost more than any within one.
const NODE_STEP_FACTOR: f64 = 1.3;

pub struct Machine {
    pub matrix: Matrix,
    /// The ring, as indices into the matrix.
    pub tour: Vec<usize>,
    pub nodes: usize,
    pub node_of: Vec<usize>,
}

impl Machine {
    /// Makes the machine whose latencies are `scale` times the matrix's.
    pub fn new(matrix: &Matrix, scale: f64, nodes: usize) -> Result<Self> {
        let size = matrix.size();
        ensure!(size <= MAX_CPUS, "the matrix has {size} CPUs, and the limit is {MAX_CPUS}");
        ensure!(nodes <= size, "the matrix has {size} CPUs, which is too few for {nodes} nodes");
        let tour = matrix.tour_of(&Search::builtin(matrix).ring())?;
        let matrix = Matrix::new(matrix.cpus().to_vec(), |i, j| Some(scale * matrix.ns(i, j)))?;
        Ok(Self { node_of: divide(&matrix, &tour, nodes), matrix, tour, nodes })
    }

    /// Returns what the model would know of a machine that had only the first `cpus` CPUs.
    pub fn fabric(&self, cpus: usize) -> Result<Fabric> {
        let part = self.matrix.cpus()[..cpus].to_vec();
        let part = Matrix::new(part, |i, j| Some(self.matrix.ns(i, j)))?;
        let tour: Vec<_> = self.tour.iter().copied().filter(|&cpu| cpu < cpus).collect();
        let nodes = (0..self.nodes).filter(|node| self.node_of[..cpus].contains(node)).count();
        Ok(Fabric::new(&part, &tour, nodes))
    }
}

/// Returns each CPU's node. A matrix does not name them, but the ring passes through one node after
/// another. It is cut at its costliest steps if those stand out, and otherwise into equal arcs.
fn divide(matrix: &Matrix, tour: &[usize], nodes: usize) -> Vec<usize> {
    let size = tour.len();
    let step_to = |place: usize| matrix.ns(tour[(place + size - 1) % size], tour[place]);
    let mut costliest: Vec<_> = (0..size).collect();
    costliest.sort_by(|&a, &b| step_to(b).total_cmp(&step_to(a)));
    let next_ns = costliest.get(nodes).map_or(0.0, |&place| step_to(place));
    let cuts = match step_to(costliest[nodes - 1]) > NODE_STEP_FACTOR * next_ns {
        true => costliest[..nodes].to_vec(),
        false => (0..nodes).map(|node| (costliest[0] + node * size / nodes) % size).collect(),
    };

    let mut node_of = vec![0; size];
    for (place, &cpu) in tour.iter().enumerate() {
        node_of[cpu] = cuts.iter().filter(|&&cut| cut <= place).count() % nodes;
    }
    node_of
}

#[cfg(test)]
mod tests {
    use locktune_core::cpu::CpuId;

    use super::*;

    fn sizes_of_nodes(nodes: usize, ns: impl Fn(usize, usize) -> f64) -> (Vec<usize>, Vec<usize>) {
        let matrix = Matrix::new((0..12).map(CpuId).collect(), |i, j| Some(ns(i, j))).unwrap();
        let node_of = Machine::new(&matrix, 1.0, nodes).unwrap().node_of;
        let mut sizes: Vec<_> =
            (0..nodes).map(|node| node_of.iter().filter(|&&its| its == node).count()).collect();
        sizes.sort();
        (sizes, node_of)
    }

    #[test]
    fn sockets_are_found_whatever_their_sizes_and_numbering() {
        let is_small = |cpu: usize| cpu.is_multiple_of(3);
        let (sizes, node_of) =
            sizes_of_nodes(2, |i, j| if is_small(i) == is_small(j) { 40.0 } else { 130.0 });
        assert_eq!(sizes, [4, 8]);
        assert!((0..12).all(|cpu| (node_of[cpu] == node_of[0]) == is_small(cpu)), "{node_of:?}");
    }

    #[test]
    fn a_flat_machine_is_divided_evenly() {
        for nodes in [1, 3, 12] {
            assert_eq!(sizes_of_nodes(nodes, |_, _| 50.0).0, vec![12 / nodes; nodes]);
        }
    }
}
