// SPDX-License-Identifier: MIT
//! Who waited for a lock and who held it, and what else is known of the lock's nature.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::{fmt, mem};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::counters::merge::{Merge, merge_fields, sum};
use crate::stack;
use crate::statistics::mean;

/// The most stacks that one side of a lock keeps apart, in a profile or in a sum of periods.
pub const MAX_STACKS: usize = 100;
pub const MAX_INSTANCES: usize = 10;

/// What a holder was doing while others waited.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum HolderState {
    Running,
    /// It could have run, but another task or its CPU quota kept it off the CPU.
    Preempted,
    /// The lock was on its way to a waiter that had been woken, and had no CPU yet.
    Waking,
    Sleeping,
    /// It was waiting for storage.
    Io,
}

impl fmt::Display for HolderState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The threads of one process that waited for a lock, or held it, with one stack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Party {
    /// The process's name.
    pub process: String,
    /// The process's id, or 0 if it is outside locktune's pid namespace.
    #[serde(default)]
    pub pid: u32,
    /// The id of the user that the process runs as.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// The frames, innermost first. A holder's are mostly from where it released the lock. The list is
    /// empty for stacks that were not seen, or were too many to list.
    pub stack: Vec<String>,
    /// The time that these waiters waited, or that these holders made others wait. It comes from
    /// sampled stacks.
    pub ns: u64,
    /// What the holder was doing. It is absent for a waiter, and where it is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<HolderState>,
    /// The system call in which the holder slept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    /// The holds during which somebody waited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds: Option<Holds>,
}

/// A number of holds, scaled up from samples, and how long they lasted while somebody waited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Holds {
    pub count: u64,
    pub ns: u64,
}

merge_fields!(Holds: count ns);
merge_fields!(Party: ns holds);

impl Holds {
    pub fn mean_ns(self) -> Option<f64> {
        mean(self.ns, self.count)
    }
}

impl Party {
    fn identity(&self) -> impl Ord + '_ {
        (self.pid, &self.process, &self.cgroup, &self.stack, self.state, &self.call)
    }

    pub fn functions(&self) -> impl Iterator<Item = &str> + Clone {
        self.stack.iter().map(|frame| stack::function(frame))
    }

    /// Returns the process's name and id, as in `redis (12)`.
    pub fn owner(&self) -> String {
        match self.pid {
            0 => self.process.clone(),
            pid => format!("{} ({pid})", self.process),
        }
    }
}

/// A lock's waiters or its holders, most time first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Parties(Vec<Party>);

impl FromIterator<Party> for Parties {
    /// Sums the parties that differ only in their times.
    fn from_iter<T: IntoIterator<Item = Party>>(parties: T) -> Self {
        let mut parties: Vec<_> = parties.into_iter().filter(|party| party.ns > 0).collect();
        parties.sort_by(|a, b| a.identity().cmp(&b.identity()));
        parties.dedup_by(|next, kept| {
            let is_same = next.identity() == kept.identity();
            if is_same {
                kept.merge(next);
            }
            is_same
        });
        parties.sort_by_key(|party| Reverse(party.ns));
        Self(parties)
    }
}

impl std::ops::Deref for Parties {
    type Target = [Party];

    fn deref(&self) -> &[Party] {
        &self.0
    }
}

impl Merge for Parties {
    fn merge(&mut self, other: &Self) {
        if !other.is_empty() {
            *self = mem::take(&mut self.0).into_iter().chain(other.iter().cloned()).collect();
            self.shorten(MAX_STACKS);
        }
    }
}

impl Parties {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn total_ns(&self) -> u64 {
        sum(self.iter().map(|party| party.ns))
    }

    /// Returns the share of the time that belongs to the parties that pass `test`.
    pub fn share(&self, test: impl Fn(&Party) -> bool) -> Option<f64> {
        mean(sum(self.iter().filter(|party| test(party)).map(|party| party.ns)), self.total_ns())
    }

    /// Sums the parties by `key`, and returns the sums with their holds, most time first. A party
    /// without a key is left out.
    pub fn grouped<'a, K: Ord>(
        &'a self,
        key: impl Fn(&'a Party) -> Option<K>,
    ) -> Vec<(K, u64, Option<Holds>)> {
        let mut groups = BTreeMap::<K, (u64, Option<Holds>)>::new();
        for (key, party) in self.iter().filter_map(|party| Some((key(party)?, party))) {
            let (ns, holds) = groups.entry(key).or_default();
            ns.merge(&party.ns);
            holds.merge(&party.holds);
        }
        let mut groups = Vec::from_iter(groups.into_iter().map(|(key, sum)| (key, sum.0, sum.1)));
        groups.sort_by_key(|group| Reverse(group.1));
        groups
    }

    /// Scales the sampled times so that they add up to `total_ns`.
    pub fn scale_to(&mut self, total_ns: u64) {
        let sampled_ns = u128::from(self.total_ns().max(1));
        for party in &mut self.0 {
            party.ns = (u128::from(party.ns) * u128::from(total_ns) / sampled_ns) as u64;
        }
    }

    /// Keeps the `most` largest parties that have a stack, and sums the rest by process. As many
    /// processes are kept apart too. No time is lost.
    pub fn shorten(&mut self, most: usize) {
        self.fold_beyond(most, |party| !party.stack.is_empty(), |party| party.stack.clear());
        let forget = |party: &mut Party| {
            (party.process, party.pid, party.cgroup) = ("(other)".into(), 0, None);
        };
        self.fold_beyond(most, |party| party.stack.is_empty(), forget);
    }

    fn fold_beyond(&mut self, most: usize, counts: fn(&Party) -> bool, fold: fn(&mut Party)) {
        if self.len() > most {
            self.0.iter_mut().filter(|party| counts(party)).skip(most).for_each(fold);
            *self = mem::take(&mut self.0).into_iter().collect();
        }
    }

    /// Replaces each frame with those that `replacement` gives for it, if it gives any.
    pub fn rename_frames(&mut self, mut replacement: impl FnMut(&str) -> Option<Vec<String>>) {
        let mut rename = |party: Party| {
            let each = |frame: String| replacement(&frame).unwrap_or_else(|| vec![frame]);
            Party { stack: party.stack.into_iter().flat_map(each).collect(), ..party }
        };
        *self = mem::take(&mut self.0).into_iter().map(&mut rename).collect();
    }
}

/// What is known of a lock besides its waits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Nature {
    /// What sort of user lock it is: an entry of `profiles/primitives.toml`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primitive: Option<String>,
    /// The name of the program that a user lock is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
    /// The nanoseconds of waiting on each of the busiest instances, such as a path, a cgroup, a node
    /// or an address.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub instances: BTreeMap<String, u64>,
    /// The use of the CPU quota that applies to the busiest waiter. It is absent without a quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttling: Option<Throttling>,
}

/// How many periods of a CPU quota went by, and in how many of them the cgroup was stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Throttling {
    pub periods: u64,
    pub throttled: u64,
}

merge_fields!(Throttling: periods throttled);

impl Nature {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the instances with their waiting, longest first.
    pub fn ranked_instances(&self) -> Vec<(&str, u64)> {
        let mut ranked: Vec<_> = self.instances.iter().map(|(name, &ns)| (&**name, ns)).collect();
        ranked.sort_by_key(|&(_, ns)| Reverse(ns));
        ranked
    }

    /// Drops all but the [`MAX_INSTANCES`] busiest instances.
    pub fn shorten(&mut self) {
        let busiest = self.ranked_instances().into_iter().take(MAX_INSTANCES);
        self.instances = busiest.map(|(name, ns)| (name.into(), ns)).collect();
    }
}

impl Merge for Nature {
    fn merge(&mut self, later: &Self) {
        self.primitive = self.primitive.take().or_else(|| later.primitive.clone());
        self.program = self.program.take().or_else(|| later.program.clone());
        Merge::merge(&mut self.instances, &later.instances);
        self.throttling.merge(&later.throttling);
        self.shorten();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn party(pid: u32, function: &str, ns: u64) -> Party {
        Party { process: "p".into(), pid, stack: vec![function.into()], ns, ..Party::default() }
    }

    #[test]
    fn equal_stacks_are_summed_and_shortening_loses_no_time() {
        let each = [(1, "a", 5), (1, "b", 7), (1, "a", 5), (2, "c", 3), (3, "d", 2), (1, "e", 1)];
        let mut parties: Parties =
            each.map(|(pid, name, ns)| party(pid, name, ns)).into_iter().collect();
        assert_eq!(parties[..2], [party(1, "a", 10), party(1, "b", 7)]);

        parties.shorten(1);

        let left: Vec<_> = parties.iter().map(|it| (it.owner(), it.stack.len(), it.ns)).collect();
        assert_eq!(
            left,
            [("p (1)".into(), 1, 10), ("p (1)".into(), 0, 8), ("(other)".into(), 0, 5)]
        );
    }

    #[test]
    fn scaling_keeps_the_shares_of_the_largest_times() {
        let mut parties = Parties::from_iter([party(1, "a", 3 << 60), party(1, "b", 1 << 60)]);
        parties.scale_to(1 << 63);
        assert_eq!([parties[0].ns, parties[1].ns], [3 << 61, 1 << 61]);
    }
}
