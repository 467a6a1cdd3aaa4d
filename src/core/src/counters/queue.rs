// SPDX-License-Identifier: MIT
//! What a policy's queue counts for one lock.
//!
//! The lock module and the pthread library both keep these counts, and `status`, `bench` and every
//! sample show them. `docs/status.md` describes them for users.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::causes::Causes;
use super::merge::{merge_fields, sum};
use crate::c_constants::{BATCH_BUCKETS, LT_BATCH_BUCKETS};
use crate::statistics::{mean, rounded};

/// The range of batch sizes that each bucket of [`QueueCounters::batches`] covers. A batch's size
/// is the number of waiters' critical sections that it ran.
pub const BATCH_SIZES: [RangeInclusive<u32>; LT_BATCH_BUCKETS as usize] =
    [1..=1, 2..=2, 3..=4, 5..=8, 9..=16, 17..=32, 33..=64];
const _: () = assert!(BATCH_BUCKETS == LT_BATCH_BUCKETS, "the library and the module must agree");

/// The number and the total time of the handovers that were timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub samples: u64,
    pub total_ns: u64,
}

merge_fields!(Cost: samples total_ns);

impl Cost {
    pub fn mean_ns(self) -> Option<f64> {
        mean(self.total_ns, self.samples).map(rounded)
    }

    /// Returns the handovers that were timed after `earlier` was read.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            samples: self.samples.saturating_sub(earlier.samples),
            total_ns: self.total_ns.saturating_sub(earlier.total_ns),
        }
    }
}

/// The counters of one lock's queue, either as running totals or for one period. Recordings store
/// this form.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueCounters {
    /// The number of contended acquisitions that came through the policy's queue.
    pub handovers: u64,
    /// The number of handovers whose order the policy decided.
    pub ordered: u64,
    /// The number of handovers that stayed on their NUMA node.
    pub local: u64,
    /// The number of critical sections that a combiner started on behalf of a waiter.
    pub combined: u64,
    /// The number of combined sections that had to finish on their own thread.
    pub sent_home: u64,
    /// The number of waits in which the waiter slept.
    pub parks: u64,
    /// The number of batches of each of the [`BATCH_SIZES`].
    pub batches: [u64; BATCH_SIZES.len()],
    /// The handovers that were timed.
    pub timed: Cost,
    /// The number of waits that fell back to the stock lock, by cause.
    pub fallbacks: Causes,
}

merge_fields!(
    QueueCounters: handovers ordered local combined sent_home parks batches timed fallbacks
);

impl QueueCounters {
    /// Returns the counters that are a single number, each with its name in JSON.
    pub fn plain_counts(&self) -> [(&'static str, u64); 6] {
        let Self { handovers, ordered, local, combined, sent_home, parks, .. } = *self;
        [
            ("handovers", handovers),
            ("ordered", ordered),
            ("local", local),
            ("combined", combined),
            ("sent_home", sent_home),
            ("parks", parks),
        ]
    }

    /// Returns what was counted after `earlier` was read.
    pub fn since(&self, earlier: &Self) -> Self {
        let grown = |count: fn(&Self) -> u64| count(self).saturating_sub(count(earlier));
        let fallbacks = self.fallbacks.zip_with(&earlier.fallbacks, u64::saturating_sub);
        Self {
            handovers: grown(|queue| queue.handovers),
            ordered: grown(|queue| queue.ordered),
            local: grown(|queue| queue.local),
            combined: grown(|queue| queue.combined),
            sent_home: grown(|queue| queue.sent_home),
            parks: grown(|queue| queue.parks),
            batches: std::array::from_fn(|i| self.batches[i].saturating_sub(earlier.batches[i])),
            timed: self.timed.since(earlier.timed),
            fallbacks: fallbacks.occurred().into_iter().collect(),
        }
    }

    pub fn batch_count(&self) -> u64 {
        sum(self.batches)
    }

    /// Returns the mean number of waiters' sections that a batch ran.
    pub fn mean_batch(&self) -> Option<f64> {
        mean(self.combined, self.batch_count())
    }

    /// Returns `part` as a share of all handovers, or `None` if there were none.
    pub fn share(&self, part: u64) -> Option<f64> {
        // The counters are read one by one while they grow, so a part can exceed the whole.
        mean(part, self.handovers).map(|share| share.min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counters::merge::Merge;

    #[test]
    fn every_counter_adds_and_subtracts() {
        let once = QueueCounters {
            handovers: 1,
            ordered: 2,
            local: 3,
            combined: 4,
            sent_home: 5,
            parks: 6,
            batches: [7; BATCH_SIZES.len()],
            timed: Cost { samples: 8, total_ns: 9 },
            fallbacks: [("full", 10)].into_iter().collect(),
        };
        let mut twice = once.clone();
        twice.merge(&once);

        assert_eq!(twice.since(&once), once);
        assert_eq!(once.since(&twice), QueueCounters::default());
    }
}
