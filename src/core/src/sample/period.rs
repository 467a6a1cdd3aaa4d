// SPDX-License-Identifier: MIT
//! Everything that was counted in a span of time. This is a recording's sample, and a line of
//! `stat --format json`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::bypass::Bypass;
use super::handovers::Handovers;
use super::lock::{Lock, LockId};
use crate::attribution::Parties;
use crate::counters::causes::Causes;
use crate::counters::merge::{Merge, merge_fields};
use crate::counters::queue::{Cost, QueueCounters};
use crate::cpu::CpuId;
use crate::lock::{Observer, Scope, names_for};
use crate::plan::Choice;
use crate::profile::{Gap, Profile, TlbSender, UNEXAMINED_WAITS};
use crate::{catalogue, primitives};

/// The most senders of TLB shootdowns that a period lists.
pub const MAX_SENDERS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    /// The end of the period, in seconds since the start of watching.
    pub end_s: f64,
    /// The length of the period.
    pub seconds: f64,
    /// The locks that were seen, longest total wait first.
    pub locks: Vec<Lock>,
    pub lost_lock_events: Option<u64>,
    /// The number of futex waits and stacks that were lost, or `None` if they were not traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_wait_events: Option<u64>,
    /// The waiting that the watched programs may do out of sight.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blind_spots: Vec<Gap>,
    pub handovers: Option<Handovers>,
    pub bypass: Option<Bypass>,
    /// The number of TLB shootdowns that the whole machine received.
    pub shootdowns: Option<u64>,
    /// The senders of TLB shootdowns, busiest first.
    pub senders: Option<Vec<TlbSender>>,
    /// The stacks that waited for other CPUs to flush their TLBs.
    #[serde(default, skip_serializing_if = "Parties::is_empty")]
    pub shootdown_waiters: Parties,
    pub abis: Option<Abis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
    /// The load's own figure from `--metric`, which is a rate per second if that is a counter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<f64>,
    /// For each source that gave nothing, the reason and how to get its data.
    #[serde(default)]
    pub unavailable: BTreeMap<Source, String>,
    /// Descriptions of the changes that were made in this period.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    /// The tuning that was in force. It rarely changes, so a recording has it on a line of its own.
    #[serde(skip)]
    pub tuning: Rc<Tuning>,
}

/// A source of a period's data. Each can be unavailable by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    KernelLocks,
    Futexes,
    Programs,
    Handovers,
    Bypass,
    Shootdowns,
    Senders,
    Abis,
    Activity,
    Metric,
}

impl Source {
    /// The source that a way of observing locks feeds.
    pub fn of(observer: Observer) -> Self {
        match observer {
            Observer::Tracepoints => Self::KernelLocks,
            Observer::Preload => Self::Programs,
            Observer::Futexes => Self::Futexes,
        }
    }

    pub const ALL: [Self; 10] = [
        Self::KernelLocks,
        Self::Futexes,
        Self::Programs,
        Self::Handovers,
        Self::Bypass,
        Self::Shootdowns,
        Self::Senders,
        Self::Abis,
        Self::Activity,
        Self::Metric,
    ];
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The TLB flushes that ABIS avoided and sent, by the kernel's reason for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Abis {
    pub avoided: Causes,
    pub sent: Causes,
}

merge_fields!(Abis: avoided sent);

/// The ring and the plan's choices that are in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tuning {
    /// The lock module's ring, or an empty list without the module.
    pub ring: Vec<CpuId>,
    pub choices: Vec<Choice>,
}

impl Tuning {
    /// Returns the plan's choice that selects this lock, if there is one.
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

    /// Converts a total wait to the mean number of tasks that were waiting during the period.
    pub fn waiting(&self, wait_ns: u64) -> f64 {
        self.per_s(wait_ns) / 1e9
    }

    pub fn has(&self, source: Source) -> bool {
        match source {
            // A recording may have neither its data nor a reason.
            Source::Futexes => self.lost_wait_events.is_some(),
            Source::Activity => self.activity.is_some(),
            Source::Metric => self.metric.is_some(),
            _ => !self.unavailable.contains_key(&source),
        }
    }

    /// Whether any source was watching the locks of this scope.
    pub fn watches(&self, scope: Scope) -> bool {
        self.has(Source::of(Observer::implied_by(scope)))
            || scope == Scope::User && self.has(Source::Futexes)
    }

    /// Returns why `source` gave nothing in this period.
    pub fn why_unavailable(&self, source: Source) -> &str {
        self.unavailable.get(&source).map_or("It was not recorded.", |why| why)
    }

    /// Returns the number of events that the tracers of locks and waits lost, if either was attached.
    pub fn lost_events(&self) -> Option<u64> {
        let mut lost = self.lost_lock_events;
        lost.merge(&self.lost_wait_events);
        lost
    }

    pub fn lock(&self, id: &LockId) -> Option<&Lock> {
        self.locks.iter().find(|lock| lock.id == *id)
    }

    /// Returns the sum of the queue counters of the locks that have TCLocks, or had it for a part
    /// of the period.
    pub fn delegation(&self) -> Option<QueueCounters> {
        let mut total = None;
        for lock in &self.locks {
            let has_batches = lock.queue.as_ref().is_some_and(|queue| queue.combined > 0);
            if lock.policy.delegates() || has_batches {
                total.merge(&lock.queue);
            }
        }
        total
    }

    /// Returns the timed handovers of all the locks, whatever their policies.
    pub fn timed_handovers(&self) -> Cost {
        let mut total = Cost::default();
        self.locks.iter().for_each(|lock| total.merge(&lock.timed_handovers()));
        total
    }

    pub fn rank_locks(&mut self) {
        self.locks.sort_by_key(|lock| Reverse(lock.wait_ns()));
    }

    /// Returns what `probe` saw of a workload as one period, or `None` if it watched no workload.
    pub fn of_profile(profile: &Profile) -> Option<Self> {
        let seconds = profile.duration_s()?;
        let tlb = profile.tlb.as_ref();
        let is_blind_spot = |gap: &&Gap| {
            gap.what == UNEXAMINED_WAITS
                || primitives::blind_spots().iter().any(|it| it.what == gap.what)
        };
        let mut period = Self {
            end_s: seconds,
            seconds,
            locks: profile.locks.iter().flatten().map(Lock::from).collect(),
            lost_lock_events: profile.lost_lock_events,
            lost_wait_events: profile.lost_wait_events,
            blind_spots: profile.unavailable.iter().filter(is_blind_spot).cloned().collect(),
            shootdown_waiters: tlb.map(|tlb| tlb.waiters.clone()).unwrap_or_default(),
            shootdowns: tlb.and_then(|tlb| Some((tlb.shootdowns_per_s? * seconds).round() as u64)),
            senders: tlb.and_then(|tlb| tlb.senders.clone()),
            ..Self::default()
        };
        for scope in [Scope::Kernel, Scope::User] {
            let source = Source::of(Observer::implied_by(scope));
            if profile.locks_of(scope).is_none() {
                period.unavailable.insert(source, format!("The probe saw no {scope} locks."));
            }
        }
        period.rank_locks();
        Some(period)
    }
}
