// SPDX-License-Identifier: MIT
//! The kernel's counts of TLB shootdowns sent and avoided, by reason. The kernel counts only while
//! ABIS is on.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use locktune_core::plan::abis::Processes;
use serde::Serialize;

use super::{FOLDER, insertion};
use crate::machine::Sysroot;

const MAX_PROCESSES: usize = 20;

/// Counts of shootdowns, keyed by the kernel's name for the reason.
pub type ByReason = BTreeMap<String, u64>;

/// ABIS's mode and its shootdown totals. This is `tlb` in the JSON of `locktune status`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Counters {
    /// The processes that ABIS applies to, or `None` while ABIS is off.
    pub processes: Option<Processes>,
    /// The state of direct insertion, as [`insertion::state`] returns it.
    pub insertion: String,
    pub avoided: u64,
    pub sent: u64,
    pub avoided_by_reason: ByReason,
    pub sent_by_reason: ByReason,
    /// The processes with the most shootdowns, or `None` if they were not read or the kernel does
    /// not count them.
    pub by_process: Option<Vec<ProcessCounts>>,
}

/// The shootdowns of one running process, since it began.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProcessCounts {
    pub pid: u32,
    pub process: String,
    pub avoided: u64,
    pub sent: u64,
}

impl ProcessCounts {
    /// Returns `None` for a process that has ended, has no memory or is another user's.
    fn read(root: &Sysroot, pid: u32) -> Option<Self> {
        let text = root.read(format!("proc/{pid}/abis_stat")).ok()?;
        let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
        let (avoided, sent) = (count("avoided ")?, count("sent ")?);
        Some(Self { pid, process: root.read(format!("proc/{pid}/comm")).ok()?, avoided, sent })
    }

    fn total(&self) -> u64 {
        self.avoided.saturating_add(self.sent)
    }
}

impl Counters {
    pub fn is_on(&self) -> bool {
        self.processes.is_some()
    }

    /// Reads the counters. Returns `None` if the kernel has no ABIS.
    pub fn read(root: &Sysroot) -> Result<Option<Self>> {
        if !super::is_in_kernel(root) {
            return Ok(None);
        }
        let [avoided, sent] = ["avoided", "sent"].map(|group| by_reason(root, group));
        let (avoided_by_reason, sent_by_reason) = (avoided?, sent?);
        Ok(Some(Self {
            processes: super::in_force(root)?.map(|config| config.processes),
            insertion: insertion::state(root)?,
            avoided: avoided_by_reason.values().sum(),
            sent: sent_by_reason.values().sum(),
            avoided_by_reason,
            sent_by_reason,
            by_process: None,
        }))
    }

    /// Adds the busiest processes, which takes a read for each process on the machine.
    pub fn with_processes(self, root: &Sysroot) -> Self {
        let by_process = root.exists("proc/self/abis_stat").then(|| {
            let pids = root.numbered("proc", "").into_iter();
            let mut found: Vec<_> = pids.filter_map(|pid| ProcessCounts::read(root, pid)).collect();
            found.retain(|it| it.total() > 0);
            found.sort_by_key(|it| Reverse(it.total()));
            found.truncate(MAX_PROCESSES);
            found
        });
        Self { by_process, ..self }
    }
}

fn by_reason(root: &Sysroot, group: &str) -> Result<ByReason> {
    let count = |reason: String| {
        let path = format!("{FOLDER}/{group}/{reason}");
        Ok((reason, root.read(&path)?.parse().with_context(|| format!("{path} is no count"))?))
    };
    root.list(format!("{FOLDER}/{group}")).into_iter().map(count).collect()
}

/// Returns how much each reason's count has grown since `earlier`, largest first. Reasons whose
/// count has not grown are left out.
pub fn ranked<'a>(now: &'a ByReason, earlier: &ByReason) -> Vec<(&'a str, u64)> {
    let growth = |(reason, count): (&'a String, &u64)| {
        (&**reason, count.saturating_sub(earlier.get(reason).copied().unwrap_or(0)))
    };
    let mut reasons: Vec<_> = now.iter().map(growth).filter(|&(_, count)| count > 0).collect();
    reasons.sort_by_key(|&(_, count)| Reverse(count));
    reasons
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    fn counters(seconds: u64) -> Counters {
        let folder = locktune_fixtures::folder_with(&locktune_fixtures::abis_files(seconds));
        Counters::read(&Sysroot::new(folder.path())).unwrap().unwrap()
    }

    #[test]
    fn reasons_add_up_and_a_kernel_without_abis_has_no_counts() {
        let (earlier, now) = (counters(1), counters(3));
        assert_eq!((now.processes, now.avoided, now.sent), (Some(Processes::All), 87_000, 2250));
        assert_eq!(
            ranked(&now.avoided_by_reason, &earlier.avoided_by_reason),
            [("uncached", 40_000), ("idle", 18_000)]
        );
        assert_eq!(Counters::read(&fake(&[]).1).unwrap(), None);
    }

    #[test]
    fn the_busiest_processes_come_first_and_an_older_kernel_lists_none() {
        let (_folder, root) = fake(&[
            ("proc/self/abis_stat", ""),
            ("proc/2/abis_stat", ""),
            ("proc/7/abis_stat", "avoided 1\nsent 2\n"),
            ("proc/7/comm", "quiet"),
            ("proc/8/abis_stat", "avoided 0\nsent 0\n"),
            ("proc/8/comm", "idle"),
            ("proc/9/abis_stat", "avoided 30\nsent 4\n"),
            ("proc/9/comm", "busy"),
        ]);
        let found = counters(1).with_processes(&root).by_process.unwrap();
        let found: Vec<_> = found.iter().map(|it| (&*it.process, it.avoided, it.sent)).collect();
        assert_eq!(found, [("busy", 30, 4), ("quiet", 1, 2)]);
        assert_eq!(counters(1).with_processes(&fake(&[]).1).by_process, None);
    }
}
