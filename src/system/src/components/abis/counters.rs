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
        }))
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
}
