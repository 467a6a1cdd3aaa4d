// SPDX-License-Identifier: MIT
//! How the online CPUs are grouped into cores, caches, nodes and packages.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Sysroot;
use super::cpu::{self, CpuId, CpuSet};

const CPUS: &str = "sys/devices/system/cpu";
const NODES: &str = "sys/devices/system/node";

/// One online CPU. A group that the kernel does not report is `None`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cpu {
    pub id: CpuId,
    /// Counted from 0 across the machine: the kernel's `core_id` repeats in each package.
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
    pub cpus: Vec<Cpu>,
    /// Online or not.
    pub present: CpuSet,
    pub possible: CpuSet,
}

impl Topology {
    pub fn read(root: &Sysroot) -> Result<Self> {
        let listed: CpuSet = root.numbered(CPUS, "cpu").into_iter().map(CpuId).collect();
        let set = |name| read_set(root, &format!("{CPUS}/{name}"), cpu::parse_list);
        let online = set("online")?.unwrap_or_else(|| {
            let is_offline =
                |id| root.read(format!("{CPUS}/cpu{id}/online")).is_ok_and(|s| s == "0");
            listed.iter().copied().filter(|&id| !is_offline(id)).collect()
        });
        ensure!(!online.is_empty(), "no online CPUs in {}", root.path(CPUS).display());

        let nodes = nodes_by_cpu(root)?;
        let (mut cores, mut caches) = (Groups::default(), Groups::default());
        let mut cpus = Vec::new();
        for id in online {
            let dir = format!("{CPUS}/cpu{id}");
            let siblings = format!("{dir}/topology/thread_siblings");
            let siblings = read_list_or_mask(root, &format!("{siblings}_list"), &siblings)?;
            let package = root.read(format!("{dir}/topology/physical_package_id"));
            cpus.push(Cpu {
                id,
                core: cores.number(siblings.unwrap_or_else(|| [id].into())),
                llc: last_level_cache(root, &dir)?.map(|sharers| caches.number(sharers)),
                // The CPU's own link is right even when its node has no folder.
                node: root.numbered(&dir, "node").first().or(nodes.get(&id)).copied(),
                package: package.ok().and_then(|text| text.parse().ok()),
            });
        }
        let present = set("present")?.unwrap_or(listed);
        let possible = set("possible")?.unwrap_or_else(|| present.clone());
        Ok(Self { cpus, present, possible })
    }

    pub fn online(&self) -> CpuSet {
        self.cpus.iter().map(|cpu| cpu.id).collect()
    }

    /// The nodes that have online CPUs; none if the kernel reports none.
    pub fn nodes(&self) -> BTreeSet<u32> {
        self.cpus.iter().filter_map(|cpu| cpu.node).collect()
    }

    /// Neighbours side by side: the best ring there is without a measurement.
    pub fn natural_order(&self) -> Vec<CpuId> {
        let mut cpus: Vec<_> = self.cpus.iter().collect();
        cpus.sort_by_key(|cpu| (cpu.package, cpu.node, cpu.llc, cpu.core, cpu.id));
        cpus.into_iter().map(|cpu| cpu.id).collect()
    }

    /// Equal for machines on which one ring means the same. Plans store it, so what goes into it
    /// cannot change.
    pub fn fingerprint(&self) -> String {
        let mut hash = Sha256::new();
        for cpu in &self.cpus {
            for field in [Some(cpu.id.0), Some(cpu.core), cpu.llc, cpu.node, cpu.package] {
                hash.update(field.unwrap_or(u32::MAX).to_le_bytes());
            }
        }
        format!("{:.16x}", hash.finalize())
    }

    /// Such as `96 CPUs, 48 cores, 16 last-level caches, 8 nodes, 2 packages`.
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

/// The CPUs that were set aside for work that must not be disturbed: by `isolcpus`, by `nohz_full`,
/// or as an isolated cpuset partition.
pub fn isolated_cpus(root: &Sysroot) -> Result<CpuSet> {
    // Some kernels print a null pointer where no CPU is `nohz_full`.
    let parse = |text: &str| cpu::parse_list(&text.replace("(null)", ""));
    let mut isolated = CpuSet::new();
    for file in [
        &format!("{CPUS}/isolated"),
        &format!("{CPUS}/nohz_full"),
        "sys/fs/cgroup/cpuset.cpus.isolated",
    ] {
        isolated.extend(read_set(root, file, parse)?.unwrap_or_default());
    }
    Ok(isolated)
}

/// Numbers sets of CPUs in the order in which they are first seen.
#[derive(Default)]
struct Groups(BTreeMap<CpuSet, u32>);

impl Groups {
    fn number(&mut self, members: CpuSet) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(members).or_insert(next)
    }
}

/// `None` if the file is missing or empty; an error if it is malformed.
fn read_set(
    root: &Sysroot,
    file: &str,
    parse: fn(&str) -> Result<CpuSet>,
) -> Result<Option<CpuSet>> {
    let Ok(text) = root.read(file) else { return Ok(None) };
    let set = parse(&text).with_context(|| root.path(file).display().to_string())?;
    Ok(Some(set).filter(|set| !set.is_empty()))
}

/// Old kernels have only the mask.
fn read_list_or_mask(root: &Sysroot, list: &str, mask: &str) -> Result<Option<CpuSet>> {
    match read_set(root, list, cpu::parse_list)? {
        None => read_set(root, mask, cpu::parse_mask),
        found => Ok(found),
    }
}

fn last_level_cache(root: &Sysroot, cpu_dir: &str) -> Result<Option<CpuSet>> {
    let last = root
        .numbered(format!("{cpu_dir}/cache"), "index")
        .into_iter()
        .map(|index| format!("{cpu_dir}/cache/index{index}"))
        .filter(|dir| !root.read(format!("{dir}/type")).is_ok_and(|kind| kind == "Instruction"))
        .max_by_key(|dir| root.read(format!("{dir}/level")).ok()?.parse::<u32>().ok());
    let Some(dir) = last else { return Ok(None) };
    read_list_or_mask(root, &format!("{dir}/shared_cpu_list"), &format!("{dir}/shared_cpu_map"))
}

fn nodes_by_cpu(root: &Sysroot) -> Result<BTreeMap<CpuId, u32>> {
    let mut nodes = BTreeMap::new();
    for node in root.numbered(NODES, "node") {
        let dir = format!("{NODES}/node{node}");
        let cpus = read_list_or_mask(root, &format!("{dir}/cpulist"), &format!("{dir}/cpumap"))?;
        nodes.extend(cpus.into_iter().flatten().map(|cpu| (cpu, node)));
    }
    Ok(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fake;

    #[test]
    fn each_way_to_isolate_a_cpu_is_seen() {
        let isolated = |nohz_full| {
            let (_dir, root) = fake(&[
                ("sys/devices/system/cpu/isolated", "2-3\n"),
                ("sys/devices/system/cpu/nohz_full", nohz_full),
                ("sys/fs/cgroup/cpuset.cpus.isolated", "9\n"),
            ]);
            cpu::format_list(isolated_cpus(&root).unwrap())
        };
        assert_eq!(["3-5\n", "      (null)\n", "\n"].map(isolated), ["2-5,9", "2-3,9", "2-3,9"]);
    }

    #[test]
    fn gaps_large_ids_and_missing_groups() {
        let (_dir, root) = fake(&[
            ("sys/devices/system/cpu/online", "1,64,1100\n"),
            ("sys/devices/system/cpu/possible", "0-2047\n"),
            ("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "1,1100\n\0"),
            ("sys/devices/system/cpu/cpu1100/topology/thread_siblings_list", "1,1100\n"),
            ("sys/devices/system/cpu/cpu64/topology/physical_package_id", "-1\n"),
        ]);
        let topology = Topology::read(&root).unwrap();
        assert_eq!(topology.natural_order(), [1, 1100, 64].map(CpuId));
        assert_eq!(topology.describe(), "3 CPUs, 2 cores");
        assert_eq!(topology.possible.len(), 2048);
        insta::assert_snapshot!(topology.fingerprint(), @"4006df3a2b4a8f6c");
    }
}
