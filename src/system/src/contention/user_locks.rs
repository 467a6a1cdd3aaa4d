// SPDX-License-Identifier: MIT
//! Names the user locks of a tally.
//!
//! Each address is one instance, whoever takes it. Instances that get the same name in the same
//! program are summed, as the shards of one table are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use locktune_core::attribution::Nature;
use locktune_core::counters::merge::Merge;
use locktune_core::lock::{Kind, Observer, Scope};
use locktune_core::primitives::{LIBRARY_QUEUE, Primitive, is_plumbing};
use locktune_core::profile::{Bucket, Lock, QueueDepth};
use locktune_core::stack;
use locktune_core::statistics::rounded;

use super::stacks::Writer;
use super::tally::{Process, Shared, Stack, Tally, UserTally, Word};
use crate::symbols::address_space::Variable;

/// The most locks that are listed. The quietest are left out.
const MAX_LOCKS: usize = 200;
/// The size of the largest pthread lock. A larger variable only contains its lock.
const LOCK_BYTES: u64 = 64;
/// The most wrappers of a program's own that are looked past for a lock's name.
const MAX_WRAPPERS: usize = 2;
const MAX_OWNERS: usize = 10_000;

/// A user lock, with what joins it to the preload library's view of it.
#[derive(Clone)]
pub struct UserLock {
    pub lock: Lock,
    /// The first process of its program that was seen.
    pub pid: u32,
    /// The process of its busiest waiter, and the ancestors of that.
    lineage: Vec<u32>,
    /// The addresses of its instances.
    words: Vec<u64>,
}

/// A program and its cgroup. The processes of one server share their locks' rows.
type Owner = (String, Option<String>);

/// Gives locks names, which then stay the same from one period to the next.
#[derive(Default)]
pub struct Names {
    given: HashMap<Word, String>,
    first_pids: HashMap<Owner, u32>,
}

fn busiest_waiter(tally: &UserTally) -> Option<&Shared<Stack>> {
    tally.waiters.iter().max_by_key(|&(_, ns)| ns).map(|(stack, _)| stack)
}

fn main_primitive<'a>(tallies: impl Iterator<Item = &'a UserTally>) -> Option<&'static Primitive> {
    let mut sums = BTreeMap::new();
    for (&name, &(ns, primitive)) in tallies.flat_map(|tally| &tally.primitives) {
        sums.entry(name).or_insert((0, primitive)).0 += ns;
    }
    sums.into_values().max_by_key(|&(ns, _)| ns).map(|(_, primitive)| primitive)
}

/// Returns the name of the function whose critical section the busiest waiter wanted to enter.
fn caller_name(tally: &UserTally, writer: &mut Writer) -> Option<String> {
    let mut releasing = BTreeSet::new();
    for holder in tally.holders.0.keys() {
        releasing
            .extend(writer.frames(&holder.stack).iter().map(|it| stack::function(it).to_owned()));
    }
    let frames = writer.frames(busiest_waiter(tally)?);
    let callers = frames.iter().filter(|frame| !is_plumbing(frame)).take(1 + MAX_WRAPPERS);
    // A wrapper returns with the lock held, so it is not on the stack of whoever releases it. A
    // function without a symbol cannot be told from its callers in that way.
    let owns_section = |frame: &&String| releasing.contains(stack::function(frame));
    callers
        .clone()
        .find(owns_section)
        .or(callers.clone().next())
        .map(|frame| stack::lock_name(frame))
}

fn choose_name(tally: &UserTally, primitive: &Primitive, writer: &mut Writer) -> Option<String> {
    let variable = tally.variable.as_ref();
    let spelt = |it: &Variable| stack::qualified(&it.name, it.library.as_deref());
    let of_its_own = variable.filter(|it| it.offset == 0 || it.size <= LOCK_BYTES).map(spelt);
    of_its_own
        .or_else(|| primitive.lock_name.clone())
        .or_else(|| variable.map(|it| format!("{}+{:#x}", spelt(it), it.offset)))
        .or_else(|| {
            // One function may wait for two sorts of lock that no address tells apart.
            let sort = primitive.parks.then(|| format!(" ({})", primitive.name));
            Some(caller_name(tally, writer)? + &sort.unwrap_or_default())
        })
}

/// A whole address would tell the reader of a profile how the process is laid out.
fn instance_label(word: &Word) -> Option<String> {
    match word {
        Word::Private(process, address) => {
            Some(format!("address …{:05x} in process {}", address % (1 << 20), process.pid))
        }
        Word::Shared(file, offset) => Some(format!("{offset:#x} in shared inode {}", file.inode)),
        Word::WantedBy(_) => None,
    }
}

/// Sums the instances of one lock.
fn sum(instances: &[(&Word, &UserTally)], writer: &mut Writer) -> Lock {
    let tallies = || instances.iter().map(|&(_, tally)| tally);
    let mut histogram = BTreeMap::<u32, f64>::new();
    for (&power, waits) in tallies().flat_map(|tally| &tally.histogram) {
        *histogram.entry(power).or_default() += waits;
    }
    let bucket =
        |(power, &waits): (&u32, &f64)| Bucket { from_ns: 1 << power, count: waits.round() as u64 };
    let wait_histogram: Vec<_> = histogram.iter().map(bucket).collect();
    let depth = QueueDepth {
        mean: rounded(
            tallies().map(|it| it.depth_sum).sum::<f64>() / histogram.values().sum::<f64>(),
        ),
        max: tallies().map(|tally| tally.max_depth).max().unwrap_or(0).into(),
    };
    let mut holders = writer.holders(tallies().flat_map(|tally| &tally.holders.0));
    holders.scale_to(tallies().map(|tally| tally.sleep_ns).sum());
    let primitive = main_primitive(tallies());
    let mut nature = Nature { primitive: primitive.map(|it| it.name.clone()), ..Nature::default() };
    for (label, ns) in
        instances.iter().filter_map(|(word, it)| Some((instance_label(word)?, it.wait_ns())))
    {
        *nature.instances.entry(label).or_default() += ns;
    }
    nature.shorten();
    Lock {
        scope: Scope::User,
        observed_by: Some(Observer::Futexes),
        contended: wait_histogram.iter().map(|bucket| bucket.count).sum(),
        wait_ns: tallies().map(UserTally::wait_ns).sum(),
        spin_ns: tallies().map(|tally| tally.spin_ns).sum(),
        max_wait_ns: tallies().map(|tally| tally.longest_ns).max().filter(|&ns| ns > 0),
        wait_histogram,
        queue_depth: (!histogram.is_empty() && primitive.is_some_and(|it| !it.parks))
            .then_some(depth),
        cpus: Vec::from_iter(BTreeSet::from_iter(tallies().flat_map(|it| it.cpus.iter().copied()))),
        waiters: writer.waiters(tallies().flat_map(|tally| &tally.waiters)),
        holders,
        nature,
        ..Lock::default()
    }
}

impl Names {
    /// Returns the tally's locks, longest total wait first.
    pub fn locks(&mut self, tally: &Tally, writer: &mut Writer) -> Vec<UserLock> {
        // A name is kept while its lock is in use. Keeping more would keep dead processes' files open.
        let mut earlier = std::mem::take(&mut self.given);
        let mut instances = Vec::from_iter(&tally.user);
        instances.sort_by_key(|(_, instance)| Reverse(instance.wait_ns()));
        let mut groups = BTreeMap::<(Owner, String, Kind), (&Process, Vec<_>)>::new();
        for (word, instance) in instances {
            let Some((waiter, primitive)) =
                busiest_waiter(instance).zip(main_primitive([instance].into_iter()))
            else {
                continue;
            };
            let kind = primitive.kind.unwrap_or_default();
            let name = earlier.remove(word).or_else(|| choose_name(instance, primitive, writer));
            self.given.extend(name.clone().map(|name| (word.clone(), name)));
            let owner = (waiter.process.program.clone(), waiter.process.cgroup.clone());
            let key = (owner, name.unwrap_or_else(|| format!("({})", primitive.name)), kind);
            groups.entry(key).or_insert((&waiter.process, Vec::new())).1.push((word, instance));
        }

        let mut groups = Vec::from_iter(groups);
        groups.sort_by_cached_key(|(_, (_, all))| {
            Reverse(all.iter().map(|it| it.1.wait_ns()).sum::<u64>())
        });
        if self.first_pids.len() > MAX_OWNERS {
            self.first_pids.clear();
        }
        let mut locks = Vec::new();
        for ((owner, name, kind), (process, instances)) in groups.into_iter().take(MAX_LOCKS) {
            let mut lock = Lock { name, kind, ..sum(&instances, writer) };
            lock.nature.program = Some(process.program.clone());
            lock.nature.throttling = tally.throttling_of(process);
            let words = instances.iter().filter_map(|(word, _)| match word {
                Word::Private(_, address) => Some(*address),
                _ => None,
            });
            let pid = *self.first_pids.entry(owner).or_insert(process.pid);
            locks.push(UserLock {
                lock,
                pid,
                lineage: process.lineage.clone(),
                words: words.collect(),
            });
        }
        locks
    }
}

impl UserLock {
    fn is_below(&self, pid: Option<u32>) -> bool {
        pid.is_none_or(|pid| self.lineage.contains(&pid))
    }

    /// Removes the waits in the preload library's queues, which it counts itself. With `below`, that
    /// is only in the given process and its descendants.
    pub fn drop_queues(all: &mut Vec<Self>, below: Option<u32>) {
        all.retain(|it| {
            !(it.lock.nature.primitive.as_deref() == Some(LIBRARY_QUEUE) && it.is_below(below))
        });
    }

    /// Removes the locks of `all` that have an instance at one of `addresses`, in a process that is
    /// `below` the given one or is that one. Returns their sum, with the times and the stacks of them all.
    pub fn take_at(all: &mut Vec<Self>, below: Option<u32>, addresses: &[u64]) -> Option<Lock> {
        // The word that threads sleep on is at or near the start of a pthread lock.
        let is_listed =
            |word: u64| addresses.iter().any(|&start| word.wrapping_sub(start & !7) < 16);
        let is_same =
            |it: &mut Self| it.words.iter().any(|&word| is_listed(word)) && it.is_below(below);
        all.extract_if(.., is_same).map(|it| it.lock).reduce(|mut sum, other| {
            sum.wait_ns += other.wait_ns;
            sum.spin_ns += other.spin_ns;
            sum.waiters.merge(&other.waiters);
            sum.holders.merge(&other.holders);
            sum.nature.merge(&other.nature);
            sum
        })
    }
}
