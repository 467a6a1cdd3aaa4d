// SPDX-License-Identifier: MIT
//! The sums of one period, before anything has its final name.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use locktune_core::attribution::{HolderState, Throttling};
use locktune_core::cpu::{CpuId, CpuSet};
use locktune_core::lock::Kind;
use locktune_core::primitives::Primitive;

use crate::machine::maps::FileId;
use crate::machine::quota::CpuGroup;
use crate::symbols::address_space::Variable;
use crate::symbols::unwind::Frame;
use crate::trace::locks::Site;
use crate::trace::waits::{Hold, Missed, WaitRecord};

/// A shared value that is equal only to its own clones, and so is cheap as a key.
pub struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Shared<T> {}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// A process, as it was when it was first seen.
pub struct Process {
    pub pid: u32,
    /// Its id and those of its ancestors.
    pub lineage: Vec<u32>,
    pub name: String,
    /// The file name of its executable.
    pub program: String,
    pub user: Option<u32>,
    pub cgroup: Option<String>,
    pub cpu_group: Option<CpuGroup>,
}

/// A thread's whole stack, innermost first.
pub struct Stack {
    pub process: Shared<Process>,
    pub kernel: Vec<u64>,
    pub user: Vec<Frame>,
}

/// The nanoseconds that were spent in each stack.
pub type Times = HashMap<Shared<Stack>, u64>;

/// What tells one user lock from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Word {
    /// An address in one process.
    Private(Shared<Process>, u64),
    /// A place in memory that processes share.
    Shared(FileId, u64),
    /// The lock's address is not known, so only the stack that waits for it is.
    WantedBy(Shared<Stack>),
}

/// What one stack did while it held a lock.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Holder {
    pub stack: Shared<Stack>,
    /// What it was doing, if that is known.
    pub state: Option<HolderState>,
    /// The system call in which it slept, or -1 for a page fault.
    pub call: Option<i32>,
}

#[derive(Clone, Copy, Default)]
pub struct Blame {
    pub ns: u64,
    pub holds: f64,
    pub held_ns: f64,
}

#[derive(Default)]
pub struct Holders(pub HashMap<Holder, Blame>);

impl Holders {
    /// Adds a sampled hold that stands for `weight_ns` of waiting. That is split by what the holder
    /// was doing.
    pub fn add(&mut self, stack: &Shared<Stack>, hold: &Hold, weight_ns: u64) {
        use HolderState::{Io, Preempted, Running, Sleeping, Waking};
        let off_state = [Preempted, Sleeping, Io, Waking][hold.off_cause as usize % 4];
        let call = matches!(off_state, Sleeping | Io).then_some(hold.off_call);
        let held_ns = hold.ns.saturating_sub(hold.handover_ns).max(1) as f64;
        let off_ns = held_ns.min(hold.off_ns as f64);
        let holds = weight_ns as f64 / hold.blame_ns.max(1) as f64;
        for (state, call, ns, is_held) in [
            (Waking, None, hold.handover_ns as f64, false),
            (off_state, call, off_ns, true),
            (Running, None, held_ns - off_ns, true),
        ] {
            let blame = self
                .0
                .entry(Holder { stack: stack.clone(), state: Some(state), call })
                .or_default();
            blame.ns += (weight_ns as f64 * ns / hold.ns.max(1) as f64) as u64;
            if is_held {
                blame.holds += holds * ns / held_ns;
                blame.held_ns += holds * ns;
            }
        }
    }

    /// Adds a hold whose length is not known.
    pub fn add_untimed(
        &mut self,
        stack: &Shared<Stack>,
        state: Option<HolderState>,
        weight_ns: u64,
    ) {
        self.0.entry(Holder { stack: stack.clone(), state, call: None }).or_default().ns +=
            weight_ns;
    }
}

/// The waits for one user lock. Counts are fractions, because one record can stand for several.
#[derive(Default)]
pub struct UserTally {
    pub variable: Option<Variable>,
    /// The waiting in each primitive, by its name.
    pub primitives: BTreeMap<&'static str, (u64, &'static Primitive)>,
    pub sleep_ns: u64,
    pub spin_ns: u64,
    pub longest_ns: u64,
    /// The number of waits by the binary logarithm of their nanoseconds.
    pub histogram: BTreeMap<u32, f64>,
    pub depth_sum: f64,
    pub max_depth: u32,
    pub cpus: CpuSet,
    /// The time in the lock's atomic instructions, and the threads and CPUs that it was seen on.
    pub atomics: Times,
    pub atomic_users: BTreeSet<(u32, u32)>,
    pub waiters: Times,
    pub holders: Holders,
}

impl UserTally {
    pub fn add_waiter(&mut self, stack: &Shared<Stack>, primitive: &'static Primitive, ns: u64) {
        *self.waiters.entry(stack.clone()).or_default() += ns;
        self.primitives.entry(&primitive.name).or_insert((0, primitive)).0 += ns;
    }

    /// Adds a part of a sleep. The wait itself is counted with its last part.
    pub fn add_sleep(&mut self, record: &WaitRecord, is_last_part: bool) {
        self.sleep_ns += record.weight_ns;

        self.longest_ns = self.longest_ns.max(record.whole_ns);
        self.max_depth = self.max_depth.max(record.depth);
        if is_last_part {
            let waits = record.weight_ns as f64 / record.ns.max(1) as f64;
            *self.histogram.entry(record.whole_ns.max(1).ilog2()).or_default() += waits;
            self.depth_sum += waits * f64::from(record.depth);
        }
        if record.has_ended != 0 {
            self.cpus.insert(CpuId(record.cpu));
        }
    }

    /// Counts the time in atomic instructions as waiting, if that is the lock's main cost and threads
    /// on different CPUs share it. They then wait for its cache line, though never for each other.
    pub fn count_bouncing(&mut self) {
        let (ns, users) = (self.atomics.values().sum::<u64>(), &self.atomic_users);
        let differs =
            |(thread, cpu): &(u32, u32)| users.iter().any(|it| it.0 != *thread && it.1 != *cpu);
        if let Some(&(_, primitive)) = self.primitives.values().next()
            && ns > self.wait_ns()
            && users.iter().any(differs)
        {
            self.spin_ns += ns;
            for (stack, ns) in std::mem::take(&mut self.atomics) {
                self.add_waiter(&stack, primitive, ns);
            }
        }
    }

    pub fn wait_ns(&self) -> u64 {
        self.sleep_ns + self.spin_ns
    }
}

/// The samples of one instance of a kernel lock.
#[derive(Default)]
pub struct KernelTally {
    /// The lock's identity and flags. Its caller is left out.
    pub site: Site,
    pub instance: Option<String>,
    pub waiters: Times,
    pub holders: Holders,
    /// The waiting inside futex calls, by the process and the word that they were for.
    pub futex_words: HashMap<(u32, u64), u64>,
    pub futex_samples: u32,
}

/// Everything that a [`super::Watcher`] saw in one period.
#[derive(Default)]
pub struct Tally {
    pub(super) user: HashMap<Word, UserTally>,
    /// The kernel's locks, by address.
    pub(super) kernel: HashMap<u64, KernelTally>,
    /// The spinning on kernel locks that no tracepoint saw.
    pub(super) kernel_spins: HashMap<Kind, Times>,
    /// The time in writing to futex hash buckets, by the process and the word of the call.
    pub(super) bucket_writes: HashMap<(u32, u64), Times>,
    pub(super) shootdowns: Times,
    /// The waits that may or may not be for a lock.
    pub(super) unclear: Times,
    pub(super) throttling: HashMap<CpuGroup, Throttling>,
    /// The indices of the blind spots that apply, each with the programs that have it.
    pub(super) blind_spots: BTreeMap<usize, BTreeSet<String>>,
    pub(super) missed: Missed,
}

impl Tally {
    pub(super) fn throttling_of(&self, process: &Process) -> Option<Throttling> {
        self.throttling.get(process.cpu_group.as_ref()?).copied()
    }
}
