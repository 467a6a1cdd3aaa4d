// SPDX-License-Identifier: MIT
//! What the kernel locks that the plan names did between two samples.

use std::collections::HashMap;

use crate::apply::counters::{BATCH_SIZES, Cost, Counters, LockCounters};
use crate::lock::Policy;
use crate::machine::cpu::CpuId;
use crate::stats::mean;

#[derive(Clone, Debug, PartialEq)]
pub struct TunedLockRates {
    pub name: String,
    pub policy: Policy,
    /// Why it is stock until the next `apply`.
    pub lapse: Option<String>,
    pub handovers_per_s: f64,
    pub combined_per_s: f64,
    /// How many batches had each size.
    pub batches: [u64; BATCH_SIZES.len()],
    pub mean_handover_ns: Option<f64>,
    pub parks_per_s: f64,
    /// The causes that occurred, most frequent first.
    pub fallbacks_per_s: Vec<(&'static str, f64)>,
}

/// RON's, over all its locks.
#[derive(Clone, Debug, PartialEq)]
pub struct Handovers {
    pub per_s: f64,
    pub ordered_share: Option<f64>,
    pub mean_ns: Option<f64>,
    /// Busiest first.
    pub pairs: Vec<PairRates>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PairRates {
    pub from: CpuId,
    pub to: CpuId,
    pub samples: u64,
    pub mean_ns: Option<f64>,
}

/// What was counted after `before`. Applying a plan starts the counters again from zero.
pub fn growth(before: Option<&Counters>, after: &Counters) -> Counters {
    let continues = |before: &&Counters| {
        let same = |(a, b): (&LockCounters, &LockCounters)| {
            (&a.name, a.policy) == (&b.name, b.policy) && a.handovers <= b.handovers
        };
        before.order == after.order
            && before.locks.len() == after.locks.len()
            && before.locks.iter().zip(&after.locks).all(same)
    };
    let mut grown = after.clone();
    let Some(before) = before.filter(continues) else { return grown };
    for (lock, earlier) in grown.locks.iter_mut().zip(&before.locks) {
        *lock = lock.zip_with(earlier, u64::saturating_sub);
    }
    let earlier: HashMap<_, _> =
        before.pairs.iter().map(|pair| ((pair.from, pair.to), pair.cost)).collect();
    for pair in &mut grown.pairs {
        let Cost { samples, total_ns } =
            earlier.get(&(pair.from, pair.to)).copied().unwrap_or_default();
        pair.cost.samples = pair.cost.samples.saturating_sub(samples);
        pair.cost.total_ns = pair.cost.total_ns.saturating_sub(total_ns);
    }
    grown
}

/// Busiest first.
pub fn rates(grown: &Counters, seconds: f64) -> Vec<TunedLockRates> {
    let per_s = |count| count as f64 / seconds;
    let rates = grown.locks.iter().map(|lock| TunedLockRates {
        name: lock.name.clone(),
        policy: lock.policy_in_force(),
        lapse: lock.lapse(),
        handovers_per_s: per_s(lock.handovers),
        combined_per_s: per_s(lock.combined),
        batches: lock.batches,
        mean_handover_ns: lock.cost.mean_ns(),
        parks_per_s: per_s(lock.parks),
        fallbacks_per_s: (lock.fallbacks.occurred().into_iter())
            .map(|(cause, count)| (cause, per_s(count)))
            .collect(),
    });
    let mut rates: Vec<_> = rates.collect();
    rates.sort_by(|a, b| b.handovers_per_s.total_cmp(&a.handovers_per_s));
    rates
}

/// `None` unless a lock has RON: the other policies' handovers cost something else.
pub fn handovers(grown: &Counters, seconds: f64) -> Option<Handovers> {
    let ron = grown.locks.iter().filter(|lock| lock.policy == Policy::Ron).cloned();
    let all = ron.reduce(|sum, lock| sum.zip_with(&lock, u64::saturating_add))?;
    let pairs = grown.pairs.iter().filter(|pair| pair.cost.samples > 0).map(|pair| PairRates {
        from: pair.from,
        to: pair.to,
        samples: pair.cost.samples,
        mean_ns: pair.cost.mean_ns(),
    });
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.samples));
    Some(Handovers {
        per_s: all.handovers as f64 / seconds,
        ordered_share: mean(all.ordered, all.handovers).map(|share| share.min(1.0)),
        mean_ns: all.cost.mean_ns(),
        pairs,
    })
}
