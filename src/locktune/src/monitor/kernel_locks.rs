// SPDX-License-Identifier: MIT
//! Computes the kernel's locks between two samples, by joining the tracer's waits with the lock
//! module's counters.

use std::collections::{BTreeMap, HashMap};

use locktune_core::catalogue::{self, types};
use locktune_core::counters::merge::Merge;
use locktune_core::counters::queue::QueueCounters;
use locktune_core::lock::{Kind, Observer, Scope};
use locktune_core::sample::lock::{self, Lock, LockId, Site, Waits};
use locktune_system::components::locks::counters::{Counters, LockCounters};
use locktune_system::trace::naming::Group;

use super::sampler::Contention;

/// Returns what the module counted between two readings. If a plan was applied in between, the
/// counters have restarted, and `after` is returned whole.
pub fn growth(before: Option<&Counters>, after: &Counters) -> Counters {
    let continues = |before: &&Counters| {
        let same = |(a, b): (&LockCounters, &LockCounters)| {
            (&a.name, a.policy) == (&b.name, b.policy) && a.queue.handovers <= b.queue.handovers
        };
        before.order == after.order
            && before.locks.len() == after.locks.len()
            && before.locks.iter().zip(&after.locks).all(same)
    };
    let mut grown = after.clone();
    let Some(before) = before.filter(continues) else { return grown };
    for (lock, earlier) in grown.locks.iter_mut().zip(&before.locks) {
        lock.queue = lock.queue.since(&earlier.queue);
    }
    let earlier: HashMap<_, _> =
        before.pairs.iter().map(|pair| ((pair.from, pair.to), pair.cost)).collect();
    for pair in &mut grown.pairs {
        pair.cost =
            pair.cost.since(earlier.get(&(pair.from, pair.to)).copied().unwrap_or_default());
    }
    grown
}

fn waits(earlier: &Group, now: &Group) -> Waits {
    let mut sites = BTreeMap::new();
    for (function, now) in &now.callers {
        let (count, ns) = earlier.callers.get(function).map_or((0, 0), |of| (of.count, of.wait_ns));
        if now.count > count {
            let site = Site { count: now.count - count, total_ns: now.wait_ns.saturating_sub(ns) };
            sites.insert(function.clone(), site);
        }
    }
    let (earlier, now) = (&earlier.total, &now.total);
    Waits {
        count: now.count.saturating_sub(earlier.count),
        total_ns: now.wait_ns.saturating_sub(earlier.wait_ns),
        depth_sum: Some(now.depth_sum.saturating_sub(earlier.depth_sum)),
        histogram: lock::histogram(&now.histogram, &earlier.histogram),
        sites,
        ..Waits::default()
    }
}

/// Returns a kernel lock's id. A catalogued lock gets its main name, whichever function took it.
fn id(name: &str, kind: Kind) -> LockId {
    let entry = catalogue::find(name).filter(|entry| entry.kind == kind);
    let name = entry.map_or(name, |entry| entry.name()).into();
    LockId { scope: Scope::Kernel, name, kind, pid: None }
}

/// Returns the kinds that a planned lock may be of, going by the catalogue or else by its policy.
fn kinds(planned: &LockCounters) -> Vec<Kind> {
    match (catalogue::find(&planned.name), planned.policy.kernel_kinds()) {
        (Some(entry), _) => vec![entry.kind],
        (None, &[only]) => vec![only],
        (None, several) => [&[Kind::Unknown], several].concat(),
    }
}

/// Returns the kernel locks of one period. `traced` is the tracer's earlier and later readings, and
/// `tuned` is what the module counted in between.
pub fn between(traced: Option<[&Contention; 2]>, tuned: &[LockCounters]) -> Vec<Lock> {
    let (mut named, unseen) = (BTreeMap::<LockId, Option<Waits>>::new(), Group::default());
    if let Some([before, after]) = traced {
        for (key @ (name, kind), now) in &after.locks {
            let grown = waits(before.locks.get(key).unwrap_or(&unseen), now);
            named.entry(id(name, *kind)).or_default().merge(&Some(grown));
        }
    }
    let observed_by = traced.map(|_| Observer::Tracepoints);
    let mut locks: Vec<_> = named
        .into_iter()
        .map(|(id, waits)| Lock { id, observed_by, waits, ..Lock::default() })
        .collect();

    for planned in tuned {
        let kinds = kinds(planned);
        let is_meant = |lock: &Lock| {
            // A plan can select a lock that has a type's name by a function that takes them.
            let traced =
                traced.and_then(|[_, now]| now.locks.get(&(lock.id.name.clone(), lock.id.kind)));
            let callers =
                traced.filter(|_| types::has_callers(&lock.id.name)).map(|it| it.callers.keys());
            let mut names = callers.into_iter().flatten().chain([&lock.id.name]);
            kinds.contains(&lock.id.kind)
                && names.any(|name| catalogue::selects(&planned.name, name))
        };
        if !locks.iter().any(is_meant) {
            let (id, waits) = (id(&planned.name, kinds[0]), traced.map(|_| Waits::default()));
            locks.push(Lock { id, observed_by, waits, ..Lock::default() });
        }
        // A function's mutex and its rwsem share one queue, which must be counted once. `since` leaves
        // out the causes of fallback that did not occur.
        let mut queue = Some(planned.queue.since(&QueueCounters::default()));
        for lock in locks.iter_mut().filter(|lock| is_meant(lock)) {
            (lock.policy, lock.fallback_reason) =
                (planned.policy_in_force(), planned.fallback_reason());
            lock.queue.merge(&queue.take());
        }
    }
    locks
}

#[cfg(test)]
mod tests {
    use locktune_core::policy::Policy;

    use super::*;
    use crate::monitor::examples::{contention, sample};

    #[test]
    fn a_traced_name_finds_its_policy_by_any_name_but_only_for_its_kind() {
        let planned =
            |name: &str, policy| LockCounters { name: name.into(), policy, ..Default::default() };
        let tuned =
            [planned("address_space.i_mmap_rwsem", Policy::Tclock), planned("f", Policy::Cst)];
        let traced = [
            ("vma_link_file", Kind::Rwsem),
            ("address_space.i_mmap_rwsem", Kind::Rwsem),
            ("vma_link_file", Kind::Spinlock),
            ("ext4:f", Kind::Mutex),
            ("f", Kind::Spinlock),
        ];
        let after = contention(1, traced.map(|(name, kind)| (name, kind, 10, 100, 1)));
        let locks = between(Some([&Contention::default(), &after]), &tuned);
        let found: Vec<_> = locks.iter().map(|l| (&*l.id.name, l.policy, l.wait_ns())).collect();
        assert_eq!(
            found,
            [
                ("address_space.i_mmap_rwsem", Policy::Tclock, 2000),
                ("ext4:f", Policy::Cst, 1000),
                ("f", Policy::Stock, 1000),
                ("vma_link_file", Policy::Stock, 1000),
            ]
        );
    }

    #[test]
    fn without_the_tracer_a_tuned_lock_has_its_queue_and_no_waits() {
        let [earlier, later] = [3, 5].map(|second| sample(second).module.unwrap());
        let locks = between(None, &growth(Some(&earlier), &later).locks);
        let [_, delegated, fallen_back] = &locks[..] else { panic!("{locks:?}") };
        let queue = delegated.queue.as_ref().unwrap();
        assert_eq!((queue.combined, queue.batches[0], &delegated.waits), (1200, 200, &None));
        assert_eq!(queue.fallbacks.occurred()[0], ("section", 80));
        assert!(fallen_back.policy == Policy::Stock && fallen_back.fallback_reason.is_some());
        // Counters that restart count from zero.
        assert_eq!(growth(Some(&later), &earlier), earlier);
    }
}
