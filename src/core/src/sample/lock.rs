// SPDX-License-Identifier: MIT
//! What one lock, the kernel's or a program's, did in a period.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::attribution::{Nature, Parties};
use crate::counters::merge::{Merge, merge_fields, sum};
use crate::counters::queue::{Cost, QueueCounters};
use crate::lock::{Kind, Observer, Scope};
use crate::policy::Policy;
use crate::policy::mode::Adaptation;
use crate::profile;
use crate::statistics::{is_zero, mean};

/// The key that identifies a lock from one period to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LockId {
    pub scope: Scope,
    pub name: String,
    pub kind: Kind,
    /// For a user lock, the pid of its program's first process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
}

impl LockId {
    /// Returns the pid of the lock's program as text, or the lock's scope if it has no pid.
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
    /// The policy that was in force at the end of the period.
    pub policy: Policy,
    /// Why the lock has fallen back to stock although it was given a policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_reason: Option<String>,
    /// The mode that a program's lock had at the end of the period, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adaptation: Option<Adaptation>,
    /// What observed its waits. If it is absent, the scope implies it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_by: Option<Observer>,
    /// The lock's waits, or `None` for a kernel lock while there is no tracer.
    pub waits: Option<Waits>,
    /// The counters of the policy's queue, or `None` unless the lock was given a policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueCounters>,
    /// The handovers that were timed while a program's lock had no policy, and so no `queue`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stock_handovers: Option<Cost>,
    #[serde(default, skip_serializing_if = "Parties::is_empty")]
    pub waiters: Parties,
    #[serde(default, skip_serializing_if = "Parties::is_empty")]
    pub holders: Parties,
    #[serde(default, skip_serializing_if = "Nature::is_unknown")]
    pub nature: Nature,
    #[serde(skip)]
    pub counting: Counting,
}

/// The conditions that decided which of a lock's acquisitions count as waits. A policy's queue
/// makes acquisitions wait that would have got the stock lock at once, and `probe` slows each of a
/// program's locks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counting {
    /// Only the lock's policy affected the count.
    #[default]
    ByPolicy,
    /// `probe` was timing the program's holds too.
    Probed,
    /// The count is a sum over several policies or conditions.
    Mixed,
}

/// The acquisitions that had to wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    pub count: u64,
    pub total_ns: u64,
    /// The part of `total_ns` that was found by sampling, and so is not in `count`.
    #[serde(skip_serializing_if = "is_zero")]
    pub spin_ns: u64,
    /// The longest wait, where that is known. It can be longer than a period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_ns: Option<u64>,
    /// The sum of the queue depths that the waits found. The preload library gives none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub depth_sum: Option<u64>,
    /// The number of waits by length. Each key stands for waits of that many nanoseconds and up to
    /// twice that.
    pub histogram: BTreeMap<u64, u64>,
    /// The waits of each calling function.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sites: BTreeMap<String, Site>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub count: u64,
    pub total_ns: u64,
}

merge_fields!(Lock: waits queue stock_handovers waiters holders nature);
merge_fields!(Site: count total_ns);

impl Merge for Waits {
    fn merge(&mut self, other: &Self) {
        self.count.merge(&other.count);
        self.total_ns.merge(&other.total_ns);
        self.spin_ns.merge(&other.spin_ns);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
        self.depth_sum.merge(&other.depth_sum);
        Merge::merge(&mut self.histogram, &other.histogram);
        Merge::merge(&mut self.sites, &other.sites);
    }
}

/// Returns what a histogram has gained since `earlier`, in the form of [`Waits::histogram`]. Bucket
/// `i` of each slice starts at 2^i nanoseconds.
pub fn histogram(now: &[u64], earlier: &[u64]) -> BTreeMap<u64, u64> {
    let grown = |(power, count): (usize, &u64)| {
        (1 << power, count.saturating_sub(earlier.get(power).copied().unwrap_or(0)))
    };
    now.iter().enumerate().map(grown).filter(|&(_, count)| count > 0).collect()
}

impl Waits {
    pub fn mean_ns(&self) -> Option<f64> {
        // A program only samples its brief waits, so a few of them can have a total of zero.
        mean(self.total_ns.saturating_sub(self.spin_ns), self.count).filter(|&ns| ns > 0.0)
    }

    pub fn mean_depth(&self) -> Option<f64> {
        mean(self.depth_sum?, self.count)
    }

    /// Returns the time within which `share` of the waits ended. It is interpolated within its
    /// bucket, so it can be out by up to a factor of two.
    pub fn quantile_ns(&self, share: f64) -> Option<f64> {
        let mut left = share * sum(self.histogram.values().copied()) as f64;
        self.histogram.iter().find_map(|(&from_ns, &count)| {
            let within = left / count as f64;
            left -= count as f64;
            (within <= 1.0).then(|| from_ns as f64 * within.exp2())
        })
    }

    /// Returns the start and the count of every bucket from the first to the last, including empty
    /// ones.
    pub fn buckets(&self) -> Vec<(u64, u64)> {
        let (first, last) = (self.histogram.keys().next(), self.histogram.keys().next_back());
        let starts = (0..u64::BITS).map(|power| 1 << power);
        let starts = starts.filter(|from| first <= Some(from) && Some(from) <= last);
        starts.map(|from| (from, self.histogram.get(&from).copied().unwrap_or(0))).collect()
    }

    /// Estimates the share of the waiting time that falls in each of [`Self::buckets`]. It takes
    /// every wait to lie at the same point of its bucket, so a share can be out by a factor of two.
    pub fn time_shares(&self) -> Vec<f64> {
        let times = Vec::from_iter(
            self.buckets().iter().map(|&(from_ns, count)| from_ns as f64 * count as f64),
        );
        let total = times.iter().sum::<f64>().max(1.0);
        times.iter().map(|time| time / total).collect()
    }

    /// Returns the calling functions, longest total wait first.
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
        self.adaptation.clone_from(&later.adaptation);
    }

    pub fn observer(&self) -> Observer {
        self.observed_by.unwrap_or(Observer::implied_by(self.id.scope))
    }

    pub fn wait_ns(&self) -> u64 {
        self.waits.as_ref().map_or(0, |waits| waits.total_ns)
    }

    pub fn timed_handovers(&self) -> Cost {
        let mut timed = self.stock_handovers;
        timed.merge(&self.queue.as_ref().map(|queue| queue.timed));
        timed.unwrap_or_default()
    }

    /// Whether the lock has neither waits nor a policy's queue to report.
    pub fn is_quiet(&self) -> bool {
        self.queue.is_none()
            && self.waits.as_ref().is_none_or(|it| it.count == 0 && it.total_ns == 0)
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
                spin_ns: lock.spin_ns,
                longest_ns: lock.max_wait_ns,
                depth_sum: lock.queue_depth.map(|depth| (depth.mean * lock.contended as f64) as _),
                histogram: buckets.collect(),
                sites: lock.call_sites.iter().map(site).collect(),
            }),
            observed_by: lock.observed_by,
            waiters: lock.waiters.clone(),
            holders: lock.holders.clone(),
            nature: lock.nature.clone(),
            counting: match lock.observer() {
                Observer::Preload => Counting::Probed,
                Observer::Tracepoints | Observer::Futexes => Counting::ByPolicy,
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
        let few_long = Waits { histogram: [(1, 12), (4, 1)].into(), ..Waits::default() };
        assert_eq!(few_long.time_shares(), [0.75, 0.0, 0.25]);
        assert_eq!((Waits::default().quantile_ns(0.5), Waits::default().buckets()), (None, vec![]));
    }
}
