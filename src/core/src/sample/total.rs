// SPDX-License-Identifier: MIT
//! The sum of many periods. Adding one costs the same however many came before it.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::period::MAX_SENDERS;
use super::{Lock, LockId, Period};
use crate::counters::merge::Merge;
use crate::profile::TlbSender;

/// The approximate number of the busiest locks that a sum lists separately. Without a limit, it
/// would grow with every process that came and went. The other locks' waits still count.
const MAX_LOCKS: usize = 10_000;
/// The name under which locks are summed when there are too many names as well.
const OTHER: &str = "(other)";

/// A running sum of periods.
#[derive(Default)]
pub struct Total {
    sum: Period,
    /// The index of each lock in `sum.locks`.
    places: HashMap<LockId, usize>,
    /// The time for which `sum.metric` is the mean.
    metric_seconds: f64,
}

impl Total {
    /// The sum so far. Its locks are in no particular order.
    pub fn so_far(&self) -> &Period {
        &self.sum
    }

    pub fn finish(mut self) -> Period {
        self.sum.rank_locks();
        self.sum
    }

    /// Adds a later period, except for its marks, its pairs of CPUs and its bypassed processes.
    pub fn add(&mut self, later: &Period) {
        let sum = &mut self.sum;
        if sum.seconds == 0.0 {
            sum.unavailable.clone_from(&later.unavailable);
        }
        sum.unavailable.retain(|&source, _| !later.has(source));
        (sum.end_s, sum.seconds) = (later.end_s, sum.seconds + later.seconds);
        sum.tuning = later.tuning.clone();
        sum.lost_lock_events.merge(&later.lost_lock_events);
        sum.lost_wait_events.merge(&later.lost_wait_events);
        sum.shootdown_waiters.merge(&later.shootdown_waiters);
        if !later.blind_spots.is_empty() {
            sum.blind_spots.clone_from(&later.blind_spots);
        }
        sum.handovers.merge(&later.handovers);
        sum.bypass.merge(&later.bypass);
        sum.shootdowns.merge(&later.shootdowns);
        sum.abis.merge(&later.abis);
        sum.activity.merge(&later.activity);
        if let Some(value) = later.metric {
            self.metric_seconds += later.seconds;
            let mean = sum.metric.get_or_insert(value);
            *mean += (value - *mean) * later.seconds / self.metric_seconds;
        }
        if let Some(later) = &later.senders {
            add_senders(sum.senders.get_or_insert_default(), later);
        }
        later.locks.iter().for_each(|lock| self.add_lock(lock));

        if self.sum.locks.len() > 2 * MAX_LOCKS {
            self.fold_the_quietest(|id| LockId { pid: None, ..id });
            if self.sum.locks.len() > MAX_LOCKS + MAX_LOCKS / 2 {
                self.fold_the_quietest(|id| LockId { name: OTHER.into(), pid: None, ..id });
            }
        }
    }

    fn add_lock(&mut self, lock: &Lock) {
        match self.places.get(&lock.id) {
            Some(&place) => self.sum.locks[place].add(lock),
            None => {
                self.places.insert(lock.id.clone(), self.sum.locks.len());
                self.sum.locks.push(lock.clone());
            }
        }
    }

    /// Sums all but the [`MAX_LOCKS`] busiest locks under the ids that `broader` gives them.
    fn fold_the_quietest(&mut self, broader: fn(LockId) -> LockId) {
        self.sum.rank_locks();
        let quietest = self.sum.locks.split_off(MAX_LOCKS);
        self.places = self.sum.locks.iter().map(|lock| lock.id.clone()).zip(0..).collect();
        for lock in quietest {
            self.add_lock(&Lock { id: broader(lock.id), ..lock });
        }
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
    use crate::sample::lock::Waits;

    #[test]
    fn locks_that_come_and_go_stay_few_and_none_of_their_waiting_is_lost() {
        let names: [fn(u32) -> String; 2] = [|_| "shared".into(), |pid| format!("lock{pid}")];
        for (name, catch_all) in names.into_iter().zip(["shared", OTHER]) {
            let lock = |pid, total_ns| Lock {
                id: LockId { name: name(pid), pid: Some(pid), ..LockId::default() },
                waits: Some(Waits { total_ns, ..Waits::default() }),
                ..Lock::default()
            };
            let mut total = Total::default();
            for pid in 1..=50_000 {
                let locks = vec![lock(pid, 1), lock(0, 2)];
                total.add(&Period { seconds: 1.0, locks, ..Period::default() });
                assert!(total.so_far().locks.len() <= 2 * MAX_LOCKS);
            }
            let locks = total.finish().locks;
            assert_eq!(locks.iter().map(Lock::wait_ns).sum::<u64>(), 150_000);
            assert_eq!((locks[0].id.pid, locks[0].wait_ns()), (Some(0), 100_000));
            assert_eq!((&*locks[1].id.name, locks[1].id.pid), (catch_all, None));
        }
    }
}
