// SPDX-License-Identifier: MIT
//! What one lock, the kernel's or a program's, did in a period.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::counters::merge::{Merge, merge_fields, sum};
use crate::counters::queue::QueueCounters;
use crate::lock::{Kind, Observer, Scope};
use crate::policy::Policy;
use crate::profile;
use crate::statistics::mean;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LockId {
    pub scope: Scope,
    pub name: String,
    pub kind: Kind,
    /// The first process of a user lock's program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
}

impl LockId {
    pub fn owner(&self) -> String {
        self.pid.map_or_else(|| self.scope.to_string(), |pid| pid.to_string())
    }
}

impl fmt::Display for LockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.pid.map_or(Ok(()), |pid| write!(f, " ({pid})"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub id: LockId,
    /// In force at the period's end.
    pub policy: Policy,
    /// Why it is stock although it was given a policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_reason: Option<String>,
    /// What observed its waits. If it is absent, the scope implies it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_by: Option<Observer>,
    /// `None` for a kernel lock without the tracer.
    pub waits: Option<Waits>,
    /// `None` unless it was given a policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueCounters>,
    #[serde(skip)]
    pub counting: Counting,
}

/// What decided which of a lock's acquisitions count as waits. A policy's queue makes acquisitions
/// wait that would have got the stock lock at once, and `probe` slows each of a program's locks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    /// The lock's policy alone.
    #[default]
    ByPolicy,
    /// `probe` was timing the program's holds too.
    Probed,
    /// It is a sum over several policies.
    Mixed,
}

/// The acquisitions that had to wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    pub count: u64,
    pub total_ns: u64,
    /// Of the queues that they found. A running program's locks have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth_sum: Option<u64>,
    /// Each key stands for waits of that many nanoseconds and up to twice that.
    pub histogram: BTreeMap<u64, u64>,
    /// By calling function.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sites: BTreeMap<String, Site>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub count: u64,
    pub total_ns: u64,
}

merge_fields!(Lock: waits queue);
merge_fields!(Waits: count total_ns depth_sum histogram sites);
merge_fields!(Site: count total_ns);

/// The growth of a histogram whose buckets are powers of two.
pub fn histogram(now: &[u64], earlier: &[u64]) -> BTreeMap<u64, u64> {
    let grown = |(power, count): (usize, &u64)| {
        (1 << power, count.saturating_sub(earlier.get(power).copied().unwrap_or(0)))
    };
    now.iter().enumerate().map(grown).filter(|&(_, count)| count > 0).collect()
}

impl Waits {
    pub fn mean_ns(&self) -> Option<f64> {
        // A program samples its brief waits, so a few of them can add up to nothing.
        mean(self.total_ns, self.count).filter(|&ns| ns > 0.0)
    }

    pub fn mean_depth(&self) -> Option<f64> {
        mean(self.depth_sum?, self.count)
    }

    /// Interpolated within its bucket, so it can be out by up to a factor of two.
    pub fn quantile_ns(&self, share: f64) -> Option<f64> {
        let mut left = share * sum(self.histogram.values().copied()) as f64;
        self.histogram.iter().find_map(|(&from_ns, &count)| {
            let within = left / count as f64;
            left -= count as f64;
            (within <= 1.0).then(|| from_ns as f64 * within.exp2())
        })
    }

    /// Every bucket from the first to the last, empty ones too.
    pub fn buckets(&self) -> Vec<(u64, u64)> {
        let (first, last) = (self.histogram.keys().next(), self.histogram.keys().next_back());
        let starts = (0..u64::BITS).map(|power| 1 << power);
        let starts = starts.filter(|from| first <= Some(from) && Some(from) <= last);
        starts.map(|from| (from, self.histogram.get(&from).copied().unwrap_or(0))).collect()
    }

    /// Longest wait first.
    pub fn ranked_sites(&self) -> Vec<(&str, Site)> {
        let mut sites: Vec<_> = self.sites.iter().map(|(name, &site)| (&**name, site)).collect();
        sites.sort_by_key(|(_, site)| std::cmp::Reverse(site.total_ns));
        sites
    }
}

impl Lock {
    /// Adds the counts of a later period, or of the same lock in another process.
    pub fn add(&mut self, later: &Self) {
        if (self.policy, self.counting) != (later.policy, later.counting) {
            self.counting = Counting::Mixed;
        }
        self.merge(later);
        (self.policy, self.fallback_reason) = (later.policy, later.fallback_reason.clone());
    }

    pub fn observer(&self) -> Observer {
        self.observed_by.unwrap_or(Observer::implied_by(self.id.scope))
    }

    pub fn wait_ns(&self) -> u64 {
        self.waits.as_ref().map_or(0, |waits| waits.total_ns)
    }

    pub fn is_quiet(&self) -> bool {
        self.queue.is_none() && self.waits.as_ref().is_none_or(|waits| waits.count == 0)
    }
}

impl From<&profile::Lock> for Lock {
    fn from(lock: &profile::Lock) -> Self {
        let site = |site: &profile::CallSite| {
            (site.function.clone(), Site { count: site.contended, total_ns: site.wait_ns })
        };
        let buckets = lock.wait_histogram.iter().map(|bucket| (bucket.from_ns, bucket.count));
        Self {
            id: LockId { scope: lock.scope, name: lock.name.clone(), kind: lock.kind, pid: None },
            waits: Some(Waits {
                count: lock.contended,
                total_ns: lock.wait_ns,
                depth_sum: lock.queue_depth.map(|depth| (depth.mean * lock.contended as f64) as _),
                histogram: buckets.collect(),
                sites: lock.call_sites.iter().map(site).collect(),
            }),
            observed_by: lock.observed_by,
            counting: match lock.observer() {
                Observer::Preload => Counting::Probed,
                Observer::Tracepoints => Counting::ByPolicy,
            },
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_lies_in_its_bucket_and_gaps_are_buckets_too() {
        let waits = Waits { histogram: [(64, 98), (512, 2)].into(), ..Waits::default() };
        assert_eq!(waits.quantile_ns(0.98), Some(128.0));
        assert_eq!(waits.quantile_ns(0.99).map(f64::round), Some(724.0));
        assert_eq!(waits.buckets(), [(64, 98), (128, 0), (256, 0), (512, 2)]);
        assert_eq!((Waits::default().quantile_ns(0.5), Waits::default().buckets()), (None, vec![]));
    }
}
