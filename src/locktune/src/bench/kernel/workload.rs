// SPDX-License-Identifier: MIT
//! The kernel workloads, with the lock and the policies that each one compares.

use std::fmt;

use clap::ValueEnum;
use locktune_core::catalogue;
use locktune_core::policy::Policy;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Threads duplicate and close descriptors
    Fd,
    /// Threads rename files, each within its own folder
    Rename,
    /// Threads map and unmap anonymous pages
    AnonMap,
    /// Processes map and unmap one file
    FileMap,
    /// One thread duplicates and closes, while the plan names another spinlock
    BystanderSpinlock,
    /// One thread maps and unmaps anonymous pages, while the plan names another rwsem
    BystanderRwsem,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Workload {
    /// Returns the name of the lock that is given each policy.
    pub fn lock(self) -> &'static str {
        match self {
            Self::Fd => "files_struct.file_lock",
            Self::Rename | Self::BystanderSpinlock => "rename_lock",
            Self::AnonMap => "mm_struct.mmap_lock",
            Self::FileMap | Self::BystanderRwsem => "address_space.i_mmap_rwsem",
        }
    }

    /// Returns the policies that the lock's kind and its audit allow.
    pub fn policies(self) -> impl Iterator<Item = Policy> {
        let entry =
            catalogue::find(self.lock()).expect("every workload's lock is in the catalogue");
        Policy::in_kernel().filter(|policy| {
            policy.kernel_kinds().contains(&entry.kind)
                && (!policy.delegates() || entry.audit().is_some())
        })
    }

    /// Whether the workload never takes the planned lock, and so measures only the cost of the
    /// hooks.
    pub fn is_bystander(self) -> bool {
        matches!(self, Self::BystanderSpinlock | Self::BystanderRwsem)
    }

    /// Whether the workload runs processes in place of threads. Threads of one process would queue
    /// for its `mmap_lock`, and never contend for the file's lock.
    pub fn needs_processes(self) -> bool {
        self == Self::FileMap
    }
}

#[cfg(test)]
mod tests {
    use locktune_core::plan::request;

    use super::*;
    use crate::bench::kernel::plan_for;

    #[test]
    fn the_catalogue_allows_every_comparison() {
        use Policy::{Cst, Ron, Tclock};
        let policies = [Workload::Fd, Workload::AnonMap, Workload::FileMap]
            .map(|it| Vec::from_iter(it.policies()));
        assert_eq!(policies, [vec![Ron, Tclock], vec![Cst], vec![Tclock, Cst]]);

        for workload in Workload::value_variants() {
            let lock = workload.lock();
            for policy in workload.policies() {
                assert_eq!(request::of_plan(&plan_for(lock, policy)).unwrap().len(), 1);
            }
        }
    }
}
