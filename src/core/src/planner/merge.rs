// SPDX-License-Identifier: MIT
//! Regroups a profile's locks into those that a plan can select.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::catalogue;
use crate::counters::merge::Merge;
use crate::lock::Scope;
use crate::profile::{CallSite, Lock, QueueDepth};
use crate::statistics::rounded;

/// Returns the lock with only the waits that were counted, to which the model is fitted.
fn counted(lock: &Lock) -> Lock {
    let wait_ns = if lock.contended > 0 { lock.counted_ns() } else { lock.wait_ns };
    Lock { wait_ns, spin_ns: 0, ..lock.clone() }
}

/// Returns one lock for each name and for each entry of the catalogue, longest total wait first.
pub fn distinct(measured: &[Lock]) -> Vec<Lock> {
    let mut locks = Vec::<Lock>::new();
    for mut lock in measured.iter().filter(|lock| !lock.name.is_empty()).map(counted) {
        let entry = catalogue::find(&lock.name)
            .filter(|entry| lock.scope == Scope::Kernel && entry.kind == lock.kind);
        let Some(entry) = entry else {
            locks.push(lock);
            continue;
        };
        let name = std::mem::replace(&mut lock.name, entry.name().to_owned());
        if lock.call_sites.is_empty() && name != entry.qualified(entry.name()) {
            let Lock { contended, wait_ns, .. } = lock;
            lock.call_sites.push(CallSite { function: name, contended, wait_ns });
        }
        let is_same = |other: &&mut Lock| {
            (other.scope, other.kind, &other.name) == (lock.scope, lock.kind, &lock.name)
        };
        match locks.iter_mut().find(is_same) {
            Some(other) => absorb(other, lock),
            None => locks.push(lock),
        }
    }
    locks.sort_by_key(|lock| Reverse(lock.wait_ns));
    // A function can wait for locks of several kinds. Only the one with the longest wait is kept.
    let mut named = BTreeSet::new();
    locks.retain(|lock| named.insert((lock.scope, lock.name.clone())));
    locks
}

/// Adds to `lock` each of `other`'s figures that the planner reads.
fn absorb(lock: &mut Lock, other: Lock) {
    let contended = lock.contended.saturating_add(other.contended);
    // Each caller's depth is that of the whole queue, so depths are averaged and not added.
    lock.queue_depth = lock.queue_depth.zip(other.queue_depth).map(|(ours, theirs)| {
        let sum = ours.mean * lock.contended as f64 + theirs.mean * other.contended as f64;
        QueueDepth { mean: rounded(sum / contended.max(1) as f64), max: ours.max.max(theirs.max) }
    });
    lock.contended = contended;
    lock.wait_ns = lock.wait_ns.saturating_add(other.wait_ns);
    lock.write_wait_ns =
        lock.write_wait_ns.zip(other.write_wait_ns).map(|(a, b)| a.saturating_add(b));
    lock.max_wait_ns = lock.max_wait_ns.max(other.max_wait_ns);
    lock.cpus.extend(other.cpus);
    lock.cpus.sort();
    lock.cpus.dedup();
    lock.call_sites.extend(other.call_sites);
    lock.waiters.merge(&other.waiters);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::CpuId;
    use crate::lock::Kind;

    #[test]
    fn a_lock_has_the_longest_wait_and_the_cpus_of_all_its_callers() {
        let caller = |name: &str, max_wait_ns, cpus: [u32; 2]| Lock {
            name: name.into(),
            kind: Kind::Rwsem,
            max_wait_ns: Some(max_wait_ns),
            cpus: cpus.map(CpuId).into(),
            ..Lock::default()
        };
        let callers = [caller("vma_link_file", 10, [2, 3]), caller("unlink_file_vma", 90, [0, 2])];

        let [lock] = &distinct(&callers)[..] else { panic!("they are one lock") };

        assert_eq!((lock.max_wait_ns, &lock.cpus[..]), (Some(90), &[0, 2, 3].map(CpuId)[..]));
    }

    #[test]
    fn a_lock_that_has_its_types_name_is_planned_whole_whoever_takes_it() {
        let site =
            |function: &str, wait_ns| CallSite { function: function.into(), contended: 1, wait_ns };
        let lock = |name: &str, kind, callers: [&str; 2]| Lock {
            name: name.into(),
            kind,
            contended: 2,
            wait_ns: 30,
            call_sites: vec![site(callers[0], 20), site(callers[1], 10)],
            ..Lock::default()
        };
        let locks = distinct(&[
            lock("inode.i_rwsem", Kind::Rwsem, ["path_openat", "do_unlinkat"]),
            lock("address_space.i_mmap_rwsem", Kind::Rwsem, ["vma_link_file", "dup_mmap"]),
        ]);
        assert_eq!(
            Vec::from_iter(locks.iter().map(|lock| (&*lock.name, lock.wait_ns))),
            [("inode.i_rwsem", 30), ("address_space.i_mmap_rwsem", 30)]
        );
    }
}
