// SPDX-License-Identifier: MIT
//! What the running programs' locks did between two samples.

use std::collections::HashMap;

use crate::lock::Policy;
use crate::preload::status::{Program, UserLock};
use crate::stats::mean;

#[derive(Clone, Debug, PartialEq)]
pub struct UserLockRates {
    pub pid: u32,
    pub name: String,
    pub policy: Policy,
    pub fallback_reason: Option<String>,
    pub waits_per_s: f64,
    pub handovers_per_s: f64,
    pub combined_per_s: f64,
    /// Other threads' sections that one combiner ran.
    pub mean_batch: Option<f64>,
    pub parks_per_s: f64,
}

/// Busiest first. A lock that is new counts from zero.
pub fn between(before: &[Program], after: &[Program], seconds: f64) -> Vec<UserLockRates> {
    fn keyed(all: &[Program]) -> impl Iterator<Item = (impl Eq + std::hash::Hash, &UserLock)> {
        all.iter().flat_map(|program| {
            program.locks.iter().map(|lock| ((&program.segment, &lock.name, lock.kind), lock))
        })
    }
    let earlier: HashMap<_, _> = keyed(before).collect();
    let rates = keyed(after).map(|(key, now)| {
        let grown = |total: fn(&UserLock) -> u64| {
            total(now).saturating_sub(earlier.get(&key).map_or(0, |lock| total(lock)))
        };
        let per_s = |total| grown(total) as f64 / seconds;
        UserLockRates {
            pid: now.pid,
            name: now.name.clone(),
            policy: now.policy,
            fallback_reason: now.fallback_reason.clone(),
            waits_per_s: per_s(|lock| lock.contended),
            handovers_per_s: per_s(|lock| lock.handovers),
            combined_per_s: per_s(|lock| lock.combined),
            mean_batch: mean(grown(|lock| lock.combined), grown(|lock| lock.batches)),
            parks_per_s: per_s(|lock| lock.parks),
        }
    });
    let mut rates: Vec<_> = rates.collect();
    rates.sort_by(|a, b| b.waits_per_s.total_cmp(&a.waits_per_s));
    rates
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A steady load, `seconds` in.
    pub(crate) fn program(seconds: u64) -> Program {
        let delegated = UserLock {
            name: "hot_lock".into(),
            pid: 4321,
            policy: Policy::Tclock,
            contended: 900_000 * seconds,
            handovers: 800_000 * seconds,
            combined: 600_000 * seconds,
            batches: 50_000 * seconds,
            parks: 30 * seconds,
            ..UserLock::default()
        };
        let fallen = UserLock {
            name: "log_open+0x1c".into(),
            pid: 4321,
            fallback_reason: Some("its sections make system calls".into()),
            contended: 700 * seconds,
            ..UserLock::default()
        };
        Program { segment: "a".into(), locks: vec![fallen, delegated], ..Program::default() }
    }

    #[test]
    fn a_lock_is_compared_with_itself_in_the_same_program() {
        let restarted = Program { segment: "b".into(), ..program(1) };
        let rates = between(&[program(3)], &[program(5), restarted], 2.0);
        let found: Vec<_> = rates.iter().map(|lock| (lock.waits_per_s, lock.mean_batch)).collect();
        assert_eq!(found, [(9e5, Some(12.0)), (4.5e5, Some(12.0)), (700.0, None), (350.0, None)]);
    }
}
