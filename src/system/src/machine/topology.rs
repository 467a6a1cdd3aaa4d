// SPDX-License-Identifier: MIT
//! Reads a machine's topology, and its isolated CPUs, from sysfs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use locktune_core::cpu::{self, CpuId, CpuSet};
use locktune_core::topology::{Cpu, Topology};

use super::Sysroot;

const CPUS: &str = "sys/devices/system/cpu";
const NODES: &str = "sys/devices/system/node";

pub fn read(root: &Sysroot) -> Result<Topology> {
    let listed: CpuSet = root.numbered(CPUS, "cpu").into_iter().map(CpuId).collect();
    let set = |name| read_set(root, &format!("{CPUS}/{name}"), cpu::parse_list);
    let online = set("online")?.unwrap_or_else(|| {
        let is_offline = |id| root.read(format!("{CPUS}/cpu{id}/online")).is_ok_and(|s| s == "0");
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
    Ok(Topology { cpus, present, possible })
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

/// A numbering of sets of CPUs, in the order in which they are first seen.
#[derive(Default)]
struct Groups(BTreeMap<CpuSet, u32>);

impl Groups {
    fn number(&mut self, members: CpuSet) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(members).or_insert(next)
    }
}

/// Reads a set of CPUs from `file`. Returns `None` if the file is missing or empty, and an error if
/// it is malformed.
fn read_set(
    root: &Sysroot,
    file: &str,
    parse: fn(&str) -> Result<CpuSet>,
) -> Result<Option<CpuSet>> {
    let Ok(text) = root.read(file) else { return Ok(None) };
    let set = parse(&text).with_context(|| root.path(file).display().to_string())?;
    Ok(Some(set).filter(|set| !set.is_empty()))
}

/// Reads a set of CPUs from the file `list`, or else from the file `mask`, which is all that old
/// kernels have.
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
    use crate::testing::fake;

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
        let topology = read(&root).unwrap();
        assert_eq!(topology.natural_order(), [1, 1100, 64].map(CpuId));
        assert_eq!(topology.describe(), "3 CPUs, 2 cores");
        assert_eq!(topology.possible.len(), 2048);
        insta::assert_snapshot!(topology.fingerprint(), @"4006df3a2b4a8f6c");
    }
}
