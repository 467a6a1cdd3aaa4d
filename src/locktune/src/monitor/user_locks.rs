// SPDX-License-Identifier: MIT
//! Computes the running programs' pthread locks between two samples.

use std::collections::HashMap;

use locktune_core::lock::{Observer, Scope};
use locktune_core::policy::Policy;
use locktune_core::sample::lock::{self, Counting, Lock, LockId, Waits};
use locktune_system::components::pthread::programs::{Program, UserLock};

pub fn id(lock: &UserLock) -> LockId {
    LockId { scope: Scope::User, name: lock.name.clone(), kind: lock.kind, pid: Some(lock.pid) }
}

fn growth(earlier: &UserLock, now: &UserLock) -> Lock {
    let grown = |total: fn(&UserLock) -> u64| total(now).saturating_sub(total(earlier));
    let queue = now.queue.since(&earlier.queue);
    let has_policy = now.planned_policy != Policy::Stock || queue.handovers > 0;
    Lock {
        id: id(now),
        observed_by: Some(Observer::Preload),
        policy: now.policy,
        fallback_reason: now.fallback_reason.clone(),
        adaptation: now.adaptation.clone(),
        waits: Some(Waits {
            count: grown(|lock| lock.contended),
            total_ns: grown(|lock| lock.wait_ns),
            histogram: lock::histogram(&now.waits, &earlier.waits),
            ..Waits::default()
        }),
        stock_handovers: (!has_policy && queue.timed.samples > 0).then_some(queue.timed),
        queue: has_policy.then_some(queue),
        counting: Counting::ByPolicy,
        ..Lock::default()
    }
}

/// Returns the growth of each lock in `after`. A lock that is not in `before` counts from zero.
pub fn between(before: &[Program], after: &[Program]) -> Vec<Lock> {
    fn keyed(all: &[Program]) -> impl Iterator<Item = (impl Eq + std::hash::Hash, &UserLock)> {
        all.iter().flat_map(|program| {
            program.locks.iter().map(|lock| ((&program.segment, &lock.name, lock.kind), lock))
        })
    }
    let (earlier, unseen): (HashMap<_, _>, _) = (keyed(before).collect(), UserLock::default());
    keyed(after).map(|(key, now)| growth(earlier.get(&key).unwrap_or(&&unseen), now)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::examples::program;

    #[test]
    fn a_lock_is_compared_with_itself_in_the_same_program() {
        let restarted = Program { segment: "b".into(), ..program(1) };
        let locks = between(&[program(3)], &[program(5), restarted]);
        let counts: Vec<_> = locks.iter().map(|lock| lock.waits.as_ref().unwrap().count).collect();
        assert_eq!(counts, [1_800_000, 1400, 900_000, 700]);
        assert_eq!(locks[0].queue.as_ref().unwrap().mean_batch(), Some(12.0));
    }
}
