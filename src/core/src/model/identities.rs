// SPDX-License-Identifier: MIT
//! Counts the groups of a kernel lock's waiters that cannot run each other's sections.

use crate::attribution::Party;
use crate::catalogue::{self, Identity};
use crate::profile::Lock;

/// Returns the number of equal groups that would meet as seldom as the lock's waiters do. It is 1
/// if the waiters were not recorded, or if the lock cannot be delegated.
pub fn count(lock: &Lock) -> f64 {
    let Some(audit) = catalogue::find(&lock.name).and_then(|entry| entry.audit()) else {
        return 1.0;
    };
    let shares = |any: &[Identity]| any.iter().any(|identity| audit.shares.contains(identity));
    // Each file table has a lock of its own, so the waiters for any one of those share it.
    if shares(&[Identity::Files]) {
        return 1.0;
    }
    let by_process = shares(&[Identity::Mm, Identity::Credentials]);
    // A profile does not name namespaces, but a container has a cgroup too.
    let by_cgroup = shares(&[Identity::Cgroup, Identity::Namespaces]);
    let groups = lock.waiters.grouped(|Party { user, pid, cgroup, .. }| {
        Some((user, by_process.then_some(pid), by_cgroup.then_some(cgroup)))
    });
    let total_ns = lock.waiters.total_ns() as f64;
    let chance_to_match: f64 =
        groups.iter().map(|&(_, ns, _)| (ns as f64 / total_ns).powi(2)).sum();
    if groups.is_empty() { 1.0 } else { 1.0 / chance_to_match }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiters_are_grouped_by_what_the_locks_sections_can_see() {
        let waiter = |pid: u32| Party {
            pid,
            user: Some(pid % 2),
            cgroup: Some(format!("/{}", pid % 4)),
            ns: 100,
            ..Party::default()
        };
        let of = |name: &str, pids: u32| {
            let waiters = (0..pids).map(waiter).collect();
            count(&Lock { name: name.into(), waiters, ..Lock::default() })
        };
        let names = ["files_struct.file_lock", "rename_lock", "uts_sem", "pcpu_alloc_mutex"];
        assert_eq!(names.map(|name| of(name, 8)), [1.0, 2.0, 4.0, 8.0]);
        assert_eq!([of("pcpu_alloc_mutex", 0), of("unlisted", 8)], [1.0, 1.0]);
    }
}
