// SPDX-License-Identifier: MIT
//! Each CPU's position in the ring and its node, as the dense numbers that the library indexes by.

use std::collections::BTreeMap;

use locktune_core::cpu::{CpuId, CpuSet, MAX_CPUS};
use locktune_core::topology::Topology;

use super::layout::{MAX_NODES, Place};

/// The table that gives the library each CPU's ring position and node.
#[derive(Clone, Debug, PartialEq)]
pub struct Places {
    /// The place of every CPU id that Linux can have, indexed by that id.
    pub by_cpu: Vec<Place>,
    pub ring_size: u32,
    pub node_count: u32,
}

impl Places {
    /// Builds the table for the ring `order`. Online CPUs that `order` leaves out are appended to
    /// the ring, with neighbours in the topology side by side.
    pub fn new(order: &[CpuId], topology: &Topology) -> Self {
        let mut seen = CpuSet::new();
        let ring: Vec<_> = (order.iter().copied().chain(topology.natural_order()))
            .filter(|&cpu| (cpu.0 as usize) < MAX_CPUS && seen.insert(cpu))
            .collect();
        let nodes = topology.nodes();
        // Nodes beyond the limit share a queue, which costs only locality.
        let dense: BTreeMap<_, _> = nodes.iter().zip((0..MAX_NODES as u16).cycle()).collect();
        let node_of: BTreeMap<_, _> =
            topology.cpus.iter().filter_map(|cpu| Some((cpu.id, dense[&cpu.node?]))).collect();
        let places: Vec<_> = (ring.iter().zip(0..))
            .map(|(cpu, position)| Place { position, node: *node_of.get(cpu).unwrap_or(&0) })
            .collect();

        // A CPU that comes online later shares a place, as threads on one CPU do.
        let mut by_cpu: Vec<_> = places.iter().copied().cycle().take(MAX_CPUS).collect();
        for (cpu, place) in ring.iter().zip(places) {
            by_cpu[cpu.0 as usize] = place;
        }
        let node_count = nodes.len().clamp(1, MAX_NODES) as u32;
        Self { by_cpu, ring_size: ring.len() as u32, node_count }
    }
}

#[cfg(test)]
mod tests {
    use locktune_core::topology::Cpu;

    use super::*;

    fn machine(cpus: impl IntoIterator<Item = (u32, Option<u32>)>) -> Topology {
        let cpu = |(id, node)| Cpu { id: CpuId(id), core: id, llc: None, node, package: None };
        let cpus = cpus.into_iter().map(cpu).collect();
        Topology { cpus, present: CpuSet::new(), possible: CpuSet::new() }
    }

    #[test]
    fn the_order_leads_and_the_rest_follow_by_node() {
        let topology = machine([(0, Some(8)), (1, Some(250)), (2, Some(8)), (5000, Some(250))]);
        let places = Places::new(&[CpuId(5000), CpuId(3)], &topology);
        let found = [5000, 3, 0, 2, 1].map(|id| places.by_cpu[id]).map(|p| (p.position, p.node));
        assert_eq!(found, [(0, 1), (1, 0), (2, 0), (3, 0), (4, 1)]);
        assert_eq!((places.ring_size, places.node_count), (5, 2));
    }

    #[test]
    fn every_id_has_a_valid_place_with_no_nodes_or_too_many() {
        for topology in [machine([(7, None)]), machine((0..300).map(|id| (id, Some(id))))] {
            let Places { by_cpu, ring_size, node_count } = Places::new(&[], &topology);
            assert!(by_cpu.len() == MAX_CPUS && node_count as usize <= MAX_NODES);
            assert!(by_cpu.iter().all(|place| {
                u32::from(place.position) < ring_size && u32::from(place.node) < node_count
            }));
        }
    }
}
