// SPDX-License-Identifier: MIT
//! The machine's counts of TLB shootdowns, page faults and CPU time.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use locktune_core::cpu::CpuId;
use procfs_core::{ExplicitSystemInfo, FromBufReadSI, KernelStats, VmStat};
use rustix::param::clock_ticks_per_second;

use super::Sysroot;

/// The number of TLB shootdowns that each online CPU has received since boot, modulo 2^32.
#[derive(Clone, Debug, PartialEq)]
pub struct Shootdowns(pub BTreeMap<CpuId, u32>);

impl Shootdowns {
    pub fn read(root: &Sysroot) -> Result<Self> {
        Self::parse(&root.read("proc/interrupts")?)
    }

    pub fn parse(text: &str) -> Result<Self> {
        // Columns shift when a CPU goes offline, so the header is read every time.
        let cpus: Vec<CpuId> = (text.lines().next().unwrap_or_default().split_whitespace())
            .map(|heading| heading.strip_prefix("CPU")?.parse().ok().map(CpuId))
            .collect::<Option<_>>()
            .context("/proc/interrupts has no CPU header")?;
        let row = (text.lines().find_map(|line| line.trim_start().strip_prefix("TLB:")))
            .context("/proc/interrupts has no TLB row; only x86 counts shootdowns")?;
        let counts: Vec<u64> = row.split_whitespace().map_while(|word| word.parse().ok()).collect();
        ensure!(counts.len() == cpus.len(), "the TLB row of /proc/interrupts misses columns");
        Ok(Self(cpus.into_iter().zip(counts.into_iter().map(|count| count as u32)).collect()))
    }

    /// Returns the number of shootdowns received since `earlier` by the CPUs that were online at
    /// both readings.
    pub fn since(&self, earlier: &Self) -> u64 {
        let growth = |(cpu, now): (_, &u32)| Some(now.wrapping_sub(*earlier.0.get(cpu)?));
        self.0.iter().filter_map(growth).map(u64::from).sum()
    }
}

/// Returns the number of page faults on the machine since boot.
pub fn page_faults(root: &Sysroot) -> Result<u64> {
    let VmStat(counts) = root.parse("proc/vmstat")?;
    counts
        .get("pgfault")
        .map(|&count| count as u64)
        .context("/proc/vmstat does not count page faults")
}

/// The CPU time that all CPUs have used since boot, in seconds. Idle and stolen time are not part of `all`.
#[derive(Clone, Copy)]
pub struct BusySeconds {
    pub all: f64,
    pub in_kernel: f64,
    /// The time for which a host kept this guest's CPUs waiting.
    pub stolen: f64,
}

/// Parses `/proc/stat`.
pub fn kernel_stats(root: &Sysroot) -> Result<KernelStats> {
    // Only the ticks matter here.
    let system = ExplicitSystemInfo {
        ticks_per_second: clock_ticks_per_second(),
        boot_time_secs: 0,
        page_size: 0,
        is_little_endian: true,
    };
    KernelStats::from_buf_read(root.read("proc/stat")?.as_bytes(), &system)
        .context("cannot parse /proc/stat")
}

pub fn busy_seconds(root: &Sysroot) -> Option<BusySeconds> {
    BusySeconds::of(&kernel_stats(root).ok()?)
}

impl BusySeconds {
    pub fn of(stats: &KernelStats) -> Option<Self> {
        let (time, seconds) =
            (&stats.total, |ticks: u64| ticks as f64 / clock_ticks_per_second() as f64);
        let in_kernel = seconds(time.system + time.irq? + time.softirq?);
        let (all, stolen) = (in_kernel + seconds(time.user + time.nice), seconds(time.steal?));
        Some(Self { all, in_kernel, stolen })
    }

    /// Returns the share of the CPU time that was wanted since `earlier` and that the host kept, or
    /// `None` if too little was wanted to tell.
    pub fn stolen_share_since(self, earlier: Self) -> Option<f64> {
        const MIN_WANTED_S: f64 = 0.5;
        let stolen = self.stolen - earlier.stolen;
        let wanted = self.all - earlier.all + stolen;
        (wanted >= MIN_WANTED_S).then(|| stolen / wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn survives_an_offline_cpu_a_wrap_and_a_joined_label() {
        let before = Shootdowns::parse("CPU0 CPU1 CPU2\nTLB:4294967290 500 70 TLB shootdowns");
        let after = Shootdowns::parse("CPU0 CPU2\n TLB: 4 75 TLB shootdowns");
        assert_eq!(after.unwrap().since(&before.unwrap()), 10 + 5);
    }

    #[test]
    fn no_row_is_not_zero() {
        assert!(Shootdowns::parse("CPU0\nIPI0: 5 Rescheduling interrupts").is_err());
    }
}
