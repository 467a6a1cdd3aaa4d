// SPDX-License-Identifier: MIT
//! Everything that was counted in a span of time. This is a recording's sample, and a line of
//! `stat --format json`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::bypass::Bypass;
use super::handovers::Handovers;
use super::lock::{Lock, LockId, Queue};
use super::merge::{Merge, merge_fields};
use crate::causes::Causes;
use crate::lock::{Policy, Scope};
use crate::machine::cpu::CpuId;
use crate::plan::{Choice, catalogue};
use crate::preload::rules::names_for;
use crate::profile::{Profile, TlbSender};

/// A sum of periods keeps only the busiest, or it would grow with every process that came and went.
const MAX_LOCKS: usize = 10_000;
pub(super) const MAX_SENDERS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    /// Since the start of watching.
    pub end_s: f64,
    pub seconds: f64,
    /// Longest wait first.
    pub locks: Vec<Lock>,
    pub lost_lock_events: Option<u64>,
    pub handovers: Option<Handovers>,
    pub bypass: Option<Bypass>,
    /// Received, by the whole machine.
    pub shootdowns: Option<u64>,
    /// Busiest first.
    pub senders: Option<Vec<TlbSender>>,
    pub abis: Option<Abis>,
    /// Why a source gave nothing, and how to get it.
    #[serde(default)]
    pub unavailable: BTreeMap<Source, String>,
    /// What was changed in this period.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// It rarely changes, so a recording has it on a line of its own.
    #[serde(skip)]
    pub tuning: Rc<Tuning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    KernelLocks,
    Programs,
    Handovers,
    Bypass,
    Shootdowns,
    Senders,
    Abis,
}

impl Source {
    pub const ALL: [Self; 7] = [
        Self::KernelLocks,
        Self::Programs,
        Self::Handovers,
        Self::Bypass,
        Self::Shootdowns,
        Self::Senders,
        Self::Abis,
    ];
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Flushes, by the kernel's reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Abis {
    pub avoided: Causes,
    pub sent: Causes,
}

merge_fields!(Abis: avoided sent);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// The lock module's; empty without it.
    pub ring: Vec<CpuId>,
    pub choices: Vec<Choice>,
}

impl Tuning {
    pub fn choice_for(&self, lock: &LockId) -> Option<&Choice> {
        let mut in_scope = self.choices.iter().filter(|choice| choice.scope == lock.scope);
        match lock.scope {
            Scope::Kernel => in_scope.find(|choice| catalogue::selects(&choice.name, &lock.name)),
            Scope::User => names_for(&lock.name)
                .find_map(|name| in_scope.clone().find(|choice| choice.name == name)),
        }
    }
}

impl Period {
    pub fn per_s(&self, count: u64) -> f64 {
        count as f64 / self.seconds
    }

    /// The mean number of tasks that so much waiting amounts to.
    pub fn waiting(&self, wait_ns: u64) -> f64 {
        self.per_s(wait_ns) / 1e9
    }

    pub fn has(&self, source: Source) -> bool {
        !self.unavailable.contains_key(&source)
    }

    pub fn why_no(&self, source: Source) -> &str {
        self.unavailable.get(&source).map_or("It was not recorded.", |why| why)
    }

    pub fn lock(&self, id: &LockId) -> Option<&Lock> {
        self.locks.iter().find(|lock| lock.id == *id)
    }

    /// The sum over the locks that have TCLocks, or had it for a part of the period.
    pub fn delegation(&self) -> Option<Queue> {
        let mut total = None;
        for lock in &self.locks {
            let has_batches = lock.queue.as_ref().is_some_and(|queue| queue.combined > 0);
            if lock.policy == Policy::Tclock || has_batches {
                total.merge(&lock.queue);
            }
        }
        total
    }

    pub(super) fn rank_locks(&mut self) {
        self.locks.sort_by_key(|lock| Reverse(lock.wait_ns()));
    }

    /// Adds a later period, but for its marks, pairs and bypassed processes.
    pub fn extend(&mut self, later: &Self) {
        if self.seconds == 0.0 {
            self.unavailable.clone_from(&later.unavailable);
        }
        self.unavailable.retain(|&source, _| !later.has(source));
        (self.end_s, self.seconds) = (later.end_s, self.seconds + later.seconds);
        self.tuning = later.tuning.clone();
        self.lost_lock_events.merge(&later.lost_lock_events);
        self.handovers.merge(&later.handovers);
        self.bypass.merge(&later.bypass);
        self.shootdowns.merge(&later.shootdowns);
        self.abis.merge(&later.abis);
        self.add_locks(&later.locks);
        if let Some(later) = &later.senders {
            add_senders(self.senders.get_or_insert_default(), later);
        }
    }

    fn add_locks(&mut self, later: &[Lock]) {
        let known: HashMap<_, _> = self.locks.iter().map(|lock| &lock.id).zip(0..).collect();
        let places: Vec<Option<usize>> =
            later.iter().map(|lock| known.get(&lock.id).copied()).collect();
        for (lock, place) in later.iter().zip(places) {
            match place.map(|place| &mut self.locks[place]) {
                Some(sum) => {
                    sum.merge(lock);
                    (sum.policy, sum.fallback_reason) = (lock.policy, lock.fallback_reason.clone());
                }
                None => self.locks.push(lock.clone()),
            }
        }
        self.rank_locks();
        self.locks.truncate(MAX_LOCKS);
    }

    /// What `probe` saw of a workload, if it watched one.
    pub fn of_profile(profile: &Profile) -> Option<Self> {
        let seconds = profile.duration_s()?;
        let tlb = profile.tlb.as_ref();
        let mut period = Self {
            end_s: seconds,
            seconds,
            locks: profile.locks.iter().flatten().map(Lock::from).collect(),
            lost_lock_events: profile.lost_lock_events,
            shootdowns: tlb.and_then(|tlb| Some((tlb.shootdowns_per_s? * seconds).round() as u64)),
            senders: tlb.and_then(|tlb| tlb.senders.clone()),
            ..Self::default()
        };
        for (scope, source) in
            [(Scope::Kernel, Source::KernelLocks), (Scope::User, Source::Programs)]
        {
            if profile.locks_of(scope).is_none() {
                period.unavailable.insert(source, format!("The probe saw no {scope} locks."));
            }
        }
        period.rank_locks();
        Some(period)
    }
}

fn add_senders(senders: &mut Vec<TlbSender>, later: &[TlbSender]) {
    for sender in later.iter().take(MAX_SENDERS) {
        let is_same = |known: &&mut TlbSender| {
            (known.pid, &known.process, &known.cause)
                == (sender.pid, &sender.process, &sender.cause)
        };
        match senders.iter_mut().find(is_same) {
            Some(known) => known.requests.merge(&sender.requests),
            None => senders.push(sender.clone()),
        }
    }
    senders.sort_by_key(|sender| Reverse(sender.requests));
    senders.truncate(MAX_SENDERS);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::examples::{bare, busy};
    use crate::monitor::figures;

    #[test]
    fn a_steady_load_has_the_same_figures_over_any_span() {
        let (one, mut sum) = (busy(1), Period::default());
        (1..=4).for_each(|second| sum.extend(&busy(second)));
        assert_eq!((sum.seconds, sum.end_s, sum.locks.len()), (4.0, 4.0, one.locks.len()));
        for figure in figures::OVERALL {
            assert!((figure.of)(&one).is_some(), "{}", figure.name);
            assert_eq!((figure.of)(&sum), (figure.of)(&one), "{}", figure.name);
        }
        for (figure, (a, b)) in figures::OF_A_LOCK.iter().zip(one.locks.iter().zip(&sum.locks)) {
            assert_eq!((figure.of)(a, &one), (figure.of)(b, &sum), "{}", figure.name);
        }
    }

    #[test]
    fn a_source_is_missing_from_a_sum_only_if_it_always_was() {
        let mut sum = Period::default();
        sum.extend(&bare(1));
        assert_eq!(sum.unavailable, bare(1).unavailable);
        sum.extend(&busy(2));
        sum.extend(&bare(3));
        assert!(sum.unavailable.is_empty() && sum.bypass.is_some());
    }
}
