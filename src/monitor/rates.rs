// SPDX-License-Identifier: MIT
//! What happened between two samples.

use super::{Available, Sample, UserLockRates, user_locks};
use crate::apply::ron::{Cost, Counters};
use crate::lock::{Kind, Policy};
use crate::machine::cpu::CpuId;
use crate::stats::mean;
use crate::trace::locks::Waits;

#[derive(Clone, Debug, PartialEq)]
pub struct Rates {
    /// Longest wait first. Locks that have gone quiet stay, at the end.
    pub locks: Available<Vec<LockRates>>,
    pub lost_events: u64,
    /// `None` while no program runs under locktune.
    pub user_locks: Option<Vec<UserLockRates>>,
    pub handovers: Available<Handovers>,
    pub shootdowns_per_s: Available<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LockRates {
    pub name: String,
    pub kind: Kind,
    pub policy: Policy,
    pub waits_per_s: f64,
    /// Wait time over elapsed time: the mean number of tasks kept waiting.
    pub waiting: f64,
    pub mean_wait_ns: Option<f64>,
    pub mean_depth: Option<f64>,
}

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

impl Rates {
    pub fn between(before: &Sample, after: &Sample) -> Self {
        let seconds = after.time.saturating_sub(before.time).as_secs_f64().max(1e-9);
        let shootdowns =
            after.shootdowns.as_ref().and_then(|now| Ok(now.since(before.shootdowns.as_ref()?)));
        Self {
            locks: lock_rates(before, after, seconds),
            lost_events: after.contention.as_ref().map_or(0, |contention| contention.lost),
            user_locks: (!after.programs.is_empty())
                .then(|| user_locks::between(&before.programs, &after.programs, seconds)),
            handovers: after
                .ron
                .as_ref()
                .map(|now| handovers(before.ron.as_ref().ok(), now, seconds))
                .map_err(Clone::clone),
            shootdowns_per_s: shootdowns.map(|count| count as f64 / seconds).map_err(Clone::clone),
        }
    }
}

fn lock_rates(before: &Sample, after: &Sample, seconds: f64) -> Available<Vec<LockRates>> {
    let (earlier, now) = (&before.contention.as_ref()?.locks, &after.contention.as_ref()?.locks);
    let tuned = after.ron.as_ref().map_or(&[][..], |ron| &ron.locks);
    let unseen = Waits::default();
    let mut locks = Vec::new();
    for (key @ (name, kind), now) in now {
        let earlier = earlier.get(key).unwrap_or(&unseen);
        let grown = |total: fn(&Waits) -> u64| total(now).saturating_sub(total(earlier));
        let (count, wait_ns) = (grown(|waits| waits.count), grown(|waits| waits.wait_ns));
        // A plan may leave out the `module:` that a traced name has.
        let is_tuned = |planned: &str| planned == name || Some(planned) == name.split(':').nth(1);
        let has_ron =
            *kind == Kind::Spinlock && tuned.iter().any(|lock| !lock.gone && is_tuned(&lock.name));
        locks.push(LockRates {
            name: name.clone(),
            kind: *kind,
            policy: if has_ron { Policy::Ron } else { Policy::Stock },
            waits_per_s: count as f64 / seconds,
            waiting: wait_ns as f64 / 1e9 / seconds,
            mean_wait_ns: mean(wait_ns, count),
            mean_depth: mean(grown(|waits| waits.depth_sum), count),
        });
    }
    locks.sort_by(|a, b| b.waiting.total_cmp(&a.waiting));
    Ok(locks)
}

fn handovers(before: Option<&Counters>, after: &Counters, seconds: f64) -> Handovers {
    // Applying a plan starts the counters again from zero.
    let continues = |before: &&Counters| {
        before.order == after.order
            && before.locks.len() == after.locks.len()
            && before
                .locks
                .iter()
                .zip(&after.locks)
                .all(|(a, b)| a.name == b.name && a.handovers <= b.handovers)
    };
    let zero = Counters::default();
    let before = before.filter(continues).unwrap_or(&zero);

    let grown = |total: fn(&crate::apply::ron::LockCounters) -> u64| {
        let sum = |counters: &Counters| counters.locks.iter().map(total).sum::<u64>();
        sum(after).saturating_sub(sum(before))
    };
    let earlier: std::collections::HashMap<_, _> =
        before.pairs.iter().map(|pair| ((pair.from, pair.to), pair.cost)).collect();
    let mut pairs = Vec::new();
    for pair in &after.pairs {
        let Cost { samples, total_ns } =
            earlier.get(&(pair.from, pair.to)).copied().unwrap_or_default();
        let samples = pair.cost.samples.saturating_sub(samples);
        let mean_ns = mean(pair.cost.total_ns.saturating_sub(total_ns), samples);
        pairs.extend((samples > 0).then_some(PairRates {
            from: pair.from,
            to: pair.to,
            samples,
            mean_ns,
        }));
    }
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.samples));

    let count = grown(|lock| lock.handovers);
    Handovers {
        per_s: count as f64 / seconds,
        ordered_share: mean(grown(|lock| lock.ordered), count).map(|share| share.min(1.0)),
        mean_ns: mean(grown(|lock| lock.cost.total_ns), grown(|lock| lock.cost.samples)),
        pairs,
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::Duration;

    use super::*;
    use crate::apply::ron::{LockCounters, PairCounters};
    use crate::machine::interrupts::Shootdowns;
    use crate::monitor::Contention;

    /// A steady load, `seconds` in.
    pub(crate) fn sample(seconds: u64) -> Sample {
        let name = "files_struct.file_lock";
        let waits = |count, ns, depth| Waits {
            count: count * seconds,
            wait_ns: count * ns * seconds,
            depth_sum: count * depth * seconds,
            ..Waits::default()
        };
        let locks = [
            ((name.to_owned(), Kind::Spinlock), waits(400_000, 9000, 7)),
            (("evil\x1b[2Jname".to_owned(), Kind::Mutex), waits(20, 150_000, 1)),
        ];
        let cost = Cost { samples: 100 * seconds, total_ns: 4200 * seconds };
        let (handovers, ordered) = (500_000 * seconds, 400_000 * seconds);
        Sample {
            time: Duration::from_secs(seconds),
            contention: Ok(Contention { locks: locks.into(), lost: 3 }),
            ron: Ok(Counters {
                locks: vec![LockCounters {
                    name: name.into(),
                    handovers,
                    ordered,
                    cost,
                    ..LockCounters::default()
                }],
                pairs: vec![PairCounters { from: CpuId(2), to: CpuId(66), cost }],
                ..Counters::default()
            }),
            shootdowns: Ok(Shootdowns([(CpuId(0), 1500 * seconds as u32)].into())),
            programs: Vec::new(),
        }
    }

    #[test]
    fn totals_become_rates() {
        let rates = Rates::between(&sample(3), &sample(5));
        let hot = &rates.locks.unwrap()[0];
        assert_eq!(
            (hot.policy, hot.waits_per_s, hot.waiting, hot.mean_depth),
            (Policy::Ron, 4e5, 3.6, Some(7.0))
        );
        let handovers = rates.handovers.unwrap();
        assert_eq!(
            (handovers.per_s, handovers.ordered_share, handovers.mean_ns),
            (5e5, Some(0.8), Some(42.0))
        );
        assert_eq!(rates.shootdowns_per_s, Ok(1500.0));
    }

    #[test]
    fn counters_that_restart_count_from_zero() {
        let after = Sample { ron: sample(1).ron, ..sample(10) };
        assert_eq!(Rates::between(&sample(9), &after).handovers.unwrap().per_s, 5e5);
    }
}
