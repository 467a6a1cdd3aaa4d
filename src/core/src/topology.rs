// SPDX-License-Identifier: MIT
//! How the online CPUs are grouped into cores, caches, nodes and packages.

use std::collections::BTreeSet;

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::cpu::{CpuId, CpuSet};

/// One online CPU. A group that the kernel does not report is `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cpu {
    pub id: CpuId,
    /// The CPU's core, counted from 0 across the machine. The kernel's `core_id` repeats in each
    /// package.
    pub core: u32,
    /// The last-level cache, counted from 0 across the machine.
    pub llc: Option<u32>,
    /// The kernel's node id.
    pub node: Option<u32>,
    /// The kernel's package id.
    pub package: Option<u32>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Topology {
    /// The online CPUs.
    pub cpus: Vec<Cpu>,
    /// The CPUs that are present, whether or not they are online.
    pub present: CpuSet,
    pub possible: CpuSet,
}

impl Topology {
    pub fn online(&self) -> CpuSet {
        self.cpus.iter().map(|cpu| cpu.id).collect()
    }

    /// The nodes that have online CPUs; none if the kernel reports none.
    pub fn nodes(&self) -> BTreeSet<u32> {
        self.cpus.iter().filter_map(|cpu| cpu.node).collect()
    }

    /// Returns the CPUs sorted so that those that share hardware are adjacent. It is the best ring
    /// that is available without a measurement.
    pub fn natural_order(&self) -> Vec<CpuId> {
        let mut cpus: Vec<_> = self.cpus.iter().collect();
        cpus.sort_by_key(|cpu| (cpu.package, cpu.node, cpu.llc, cpu.core, cpu.id));
        cpus.into_iter().map(|cpu| cpu.id).collect()
    }

    /// Returns a hash of the topology, which is equal for machines on which a ring means the same.
    /// Plans store it, so what goes into it cannot change.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        for cpu in &self.cpus {
            for field in [Some(cpu.id.0), Some(cpu.core), cpu.llc, cpu.node, cpu.package] {
                hash.update(field.unwrap_or(u32::MAX).to_le_bytes());
            }
        }
        format!("{:.16x}", hash.finalize())
    }

    /// Describes the topology, as in
    /// `96 CPUs, 48 cores, 16 last-level caches, 8 nodes, 2 packages`.
    pub fn describe(&self) -> String {
        let count = |noun: &str, group: fn(&Cpu) -> Option<u32>| match self
            .cpus
            .iter()
            .filter_map(group)
            .collect::<BTreeSet<_>>()
            .len()
        {
            0 => None,
            1 => Some(format!("1 {noun}")),
            n => Some(format!("{n} {noun}s")),
        };
        let parts = [
            count("CPU", |cpu| Some(cpu.id.0)),
            count("core", |cpu| Some(cpu.core)),
            count("last-level cache", |cpu| cpu.llc),
            count("node", |cpu| cpu.node),
            count("package", |cpu| cpu.package),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
