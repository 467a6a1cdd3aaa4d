// SPDX-License-Identifier: MIT
//! What happened between two samples.

use super::{AbisRates, Available, BypassRates, Handovers, Sample, TunedLockRates, UserLockRates};
use super::{abis, bypass, tuned_locks, user_locks};
use crate::apply::counters::LockCounters;
use crate::lock::{Kind, Policy};
use crate::plan::catalogue;
use crate::stats::mean;
use crate::trace::locks::Waits;

#[derive(Clone, Debug, PartialEq)]
pub struct Rates {
    /// Longest wait first. Locks that have gone quiet stay, at the end.
    pub locks: Available<Vec<LockRates>>,
    pub lost_events: u64,
    /// `None` while no program runs under locktune.
    pub user_locks: Option<Vec<UserLockRates>>,
    pub tuned_locks: Vec<TunedLockRates>,
    pub handovers: Available<Handovers>,
    /// `None` unless the bypass module is loaded.
    pub bypass: Option<Available<BypassRates>>,
    pub shootdowns_per_s: Available<f64>,
    /// `None` unless ABIS is on.
    pub abis: Option<Available<AbisRates>>,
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

impl Rates {
    pub fn between(before: &Sample, after: &Sample) -> Self {
        let seconds = after.time.saturating_sub(before.time).as_secs_f64().max(1e-9);
        let shootdowns =
            after.shootdowns.as_ref().and_then(|now| Ok(now.since(before.shootdowns.as_ref()?)));
        let grown = (after.module.as_ref())
            .map(|now| tuned_locks::growth(before.module.as_ref().ok(), now));
        Self {
            locks: lock_rates(before, after, seconds),
            lost_events: after.contention.as_ref().map_or(0, |contention| contention.lost),
            user_locks: (!after.programs.is_empty())
                .then(|| user_locks::between(&before.programs, &after.programs, seconds)),
            tuned_locks: grown
                .iter()
                .flat_map(|grown| tuned_locks::rates(grown, seconds))
                .collect(),
            handovers: grown.map_err(Clone::clone).and_then(|grown| {
                tuned_locks::handovers(&grown, seconds).ok_or("No lock has RON.".into())
            }),
            bypass: after.bypass.as_ref().map(|now| {
                let earlier = before.bypass.as_ref().map(Result::as_ref).transpose()?;
                Ok(bypass::between(earlier, now.as_ref()?, seconds))
            }),
            shootdowns_per_s: shootdowns.map(|count| count as f64 / seconds).map_err(Clone::clone),
            abis: before.abis.as_ref().zip(after.abis.as_ref()).and_then(|(earlier, now)| {
                let rates =
                    now.as_ref().and_then(|now| Ok(abis::between(earlier.as_ref()?, now, seconds)));
                rates.map_err(Clone::clone).transpose()
            }),
        }
    }
}

fn lock_rates(before: &Sample, after: &Sample, seconds: f64) -> Available<Vec<LockRates>> {
    let (earlier, now) = (&before.contention.as_ref()?.locks, &after.contention.as_ref()?.locks);
    let tuned = after.module.as_ref().map_or(&[][..], |module| &module.locks);
    let unseen = Waits::default();
    let mut locks = Vec::new();
    for (key @ (name, kind), now) in now {
        let earlier = earlier.get(key).unwrap_or(&unseen);
        let grown = |total: fn(&Waits) -> u64| total(now).saturating_sub(total(earlier));
        let (count, wait_ns) = (grown(|waits| waits.count), grown(|waits| waits.wait_ns));
        locks.push(LockRates {
            name: name.clone(),
            kind: *kind,
            policy: policy_of(tuned, name, *kind),
            waits_per_s: count as f64 / seconds,
            waiting: wait_ns as f64 / 1e9 / seconds,
            mean_wait_ns: mean(wait_ns, count),
            mean_depth: mean(grown(|waits| waits.depth_sum), count),
        });
    }
    locks.sort_by(|a, b| b.waiting.total_cmp(&a.waiting));
    Ok(locks)
}

/// The policy in force on a traced lock.
fn policy_of(tuned: &[LockCounters], name: &str, kind: Kind) -> Policy {
    let fits = |lock: &&LockCounters| match lock.policy {
        Policy::Ron => kind == Kind::Spinlock,
        Policy::Cst => matches!(kind, Kind::Mutex | Kind::Rwsem),
        _ => catalogue::find(&lock.name).is_some_and(|entry| entry.kind == kind),
    };
    // A plan may leave out the `module:` that a traced name has.
    let is_named = |lock: &&LockCounters| {
        catalogue::canonical(&lock.name) == catalogue::canonical(name)
            || Some(&*lock.name) == name.split(':').nth(1)
    };
    tuned.iter().filter(fits).find(is_named).map_or(Policy::Stock, LockCounters::policy_in_force)
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::Duration;

    use super::*;
    use crate::apply::counters::{self, Cost, Counters, PairCounters};
    use crate::machine::cpu::CpuId;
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
            module: Ok(Counters {
                locks: vec![LockCounters {
                    name: name.into(),
                    policy: Policy::Ron,
                    handovers,
                    ordered,
                    cost,
                    ..LockCounters::default()
                }],
                pairs: vec![PairCounters { from: CpuId(2), to: CpuId(66), cost }],
                ..Counters::default()
            }),
            bypass: None,
            shootdowns: Ok(Shootdowns([(CpuId(0), 1500 * seconds as u32)].into())),
            abis: None,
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

    /// The same, with TCLocks at work too, and a CST lock that has lapsed.
    pub(crate) fn mixed_sample(seconds: u64) -> Sample {
        let mut sample = sample(seconds);
        for second in counters::tests::counters().locks {
            let add = |sum: LockCounters, _| sum.zip_with(&second, u64::saturating_add);
            sample.module.as_mut().unwrap().locks.push((1..seconds).fold(second.clone(), add));
        }
        sample
    }

    #[test]
    fn each_tuned_lock_has_its_own_rates_and_the_pairs_are_rons() {
        let rates = Rates::between(&mixed_sample(3), &mixed_sample(5));
        let [_, delegated, lapsed] = &rates.tuned_locks[..] else { panic!("{rates:?}") };
        assert_eq!((delegated.combined_per_s, delegated.batches[0]), (600.0, 200));
        assert_eq!(delegated.fallbacks_per_s[0], ("section", 40.0));
        assert_eq!((lapsed.policy, lapsed.mean_handover_ns), (Policy::Stock, None));
        assert_eq!(rates.handovers, Rates::between(&sample(3), &sample(5)).handovers);
    }

    #[test]
    fn a_traced_name_finds_its_policy_by_any_name_but_only_for_its_kind() {
        let planned =
            |name: &str, policy| LockCounters { name: name.into(), policy, ..Default::default() };
        let tuned =
            [planned("address_space.i_mmap_rwsem", Policy::Tclock), planned("f", Policy::Cst)];
        for (name, kind, policy) in [
            ("vma_link_file", Kind::Rwsem, Policy::Tclock),
            ("vma_link_file", Kind::Spinlock, Policy::Stock),
            ("ext4:f", Kind::Mutex, Policy::Cst),
            ("f", Kind::Spinlock, Policy::Stock),
        ] {
            assert_eq!(policy_of(&tuned, name, kind), policy, "{name} {kind}");
        }
    }

    #[test]
    fn counters_that_restart_count_from_zero() {
        let after = Sample { module: sample(1).module, ..sample(10) };
        assert_eq!(Rates::between(&sample(9), &after).handovers.unwrap().per_s, 5e5);
    }
}
