// SPDX-License-Identifier: MIT
//! Sums the wait probe's records in a tally.
//!
//! Most waits come without a stack. They get the one that was last seen in the same place.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use locktune_core::attribution::HolderState;
use locktune_core::counters::merge::Merge;
use locktune_core::primitives::{self, FRAMES_SEARCHED, Primitive, Wait};

use super::instances::Labels;
use super::processes::{Processes, register};
use super::spinning::{self, KernelWait};
use super::tally::{KernelTally, Shared, Stack, Tally, UserTally, Word};
use crate::machine::Sysroot;
use crate::trace::kernel_map::KernelMap;
use crate::trace::locks::Site;
use crate::trace::waits::{
    BlameRecord, Controls, FutexWait, Hold, Record, StackRecord, Subject, WaitRecord, Who,
};

/// The most entries of each table. Beyond it, a cache starts afresh and locks are summed by stack.
const MAX_ENTRIES: usize = 50_000;
/// The number of recent stacks of spinlocks' waiters that may still turn out to be holders'.
const RECENT_STACKS: usize = 1024;
/// The x86-64 number of the futex call.
const FUTEX: u64 = 202;

/// A stack that waits in user space, and what for.
#[derive(Clone)]
struct Sighting {
    stack: Shared<Stack>,
    /// The stack as it was seen, which may have been in a fork of the waiting process.
    seen_as: Shared<Stack>,
    primitive: &'static Primitive,
    who: Who,
}

/// What a primitive is recognised by: a stack, a variable and the traits of a futex call.
type Signs = (Shared<Stack>, Option<String>, Option<u32>);

/// What a stack is remembered under, from the most exact to the least.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Thread { path: u64, address: u64, thread: u32 },
    Word { path: u64, address: u64 },
    Path(u64),
}

impl Place {
    fn all(&FutexWait { path, address, thread, .. }: &FutexWait) -> [Self; 3] {
        [Self::Thread { path, address, thread }, Self::Word { path, address }, Self::Path(path)]
    }
}

/// A record that refers to a stack, which another CPU's buffer may still hold.
enum Deferred {
    Wait(WaitRecord),
    Release { stack: Shared<Stack>, who: Who, futex: FutexWait, hold: Hold, weight_ns: u64 },
    Blame(BlameRecord),
}

pub struct Collector {
    kernel: Arc<KernelMap>,
    sample_ns: u64,
    processes: Processes,
    labels: Labels,
    sightings: HashMap<Place, Sighting>,
    /// A cache of the primitives that have been recognised.
    primitives: HashMap<Signs, &'static Primitive>,
    /// The recent stacks of kernel waiters with their locks, by id, in two generations.
    recent: [HashMap<u32, (Shared<Stack>, u64)>; 2],
    /// The records of the last poll and of this one.
    deferred: [Vec<Deferred>; 2],
    tally: Tally,
}

fn kernel_frames(record: &StackRecord) -> &[u64] {
    record.kernel_frames.split(|&address| address == 0).next().unwrap_or_default()
}

/// Returns the process and the address that a futex call is for.
fn futex_word(record: &StackRecord) -> (u32, u64) {
    (record.who.pid, record.registers[register::DI])
}

impl Collector {
    pub fn new(root: &Sysroot, kernel: Arc<KernelMap>, sample_ns: u64, online_cpus: usize) -> Self {
        let (processes, labels) = (Processes::new(root, online_cpus), Labels::new(root));
        let (sightings, primitives, recent, deferred, tally) = Default::default();
        Self {
            kernel,
            sample_ns,
            processes,
            labels,
            sightings,
            primitives,
            recent,
            deferred,
            tally,
        }
    }

    pub fn take(&mut self, record: Record, controls: &mut Controls) {
        match record {
            Record::Wait(wait) => self.deferred[1].push(Deferred::Wait(wait)),
            Record::Blame(blame) => self.deferred[1].push(Deferred::Blame(blame)),
            Record::Stack(Subject::FutexWaiter, record) => self.see_waiter(record, controls),
            Record::Stack(Subject::FutexHolder, record) => {
                let (stack, &StackRecord { who, futex, hold, weight_ns, .. }) =
                    (self.processes.stack(record, &[]), record);
                self.deferred[1].push(Deferred::Release { stack, who, futex, hold, weight_ns });
            }
            Record::Stack(Subject::KernelWaiter, record) => self.add_kernel_waiter(record),
            Record::Stack(Subject::KernelHolder, record) => {
                let stack = self.processes.stack(record, kernel_frames(record));
                self.kernel_lock(record).holders.add(&stack, &record.hold, record.weight_ns);
            }
            Record::Stack(Subject::HolderSample, record) => {
                let (stack, ns) = (self.sampled_stack(record), record.weight_ns * self.sample_ns);
                self.kernel_lock(record).holders.add_untimed(
                    &stack,
                    Some(HolderState::Running),
                    ns,
                );
            }
            Record::Stack(Subject::CpuSample, record) => self.add_sample(record),
        }
    }

    fn classify(
        &mut self,
        stack: Shared<Stack>,
        who: &Who,
        address: u64,
        futex: Option<u32>,
    ) -> Sighting {
        let variable = self.processes.variable(who, address).map(|variable| variable.name);
        let classify = |(stack, variable, _): &Signs| {
            let frames =
                Vec::from_iter(stack.user.iter().take(FRAMES_SEARCHED).map(|it| &*it.text));
            primitives::classify(&Wait {
                frames: &frames,
                program: &stack.process.program,
                variable: variable.as_deref(),
                futex,
            })
        };
        let primitive =
            self.primitives.entry((stack.clone(), variable, futex)).or_insert_with_key(classify);
        Sighting { seen_as: stack.clone(), stack, primitive, who: *who }
    }

    fn see_waiter(&mut self, record: &StackRecord, controls: &mut Controls) {
        let (stack, futex) = (self.processes.stack(record, &[]), &record.futex);
        let sighting = self.classify(stack, &record.who, futex.address, Some(futex.traits));
        let [by_thread, by_word, by_path] = Place::all(futex);
        // Two stacks can share a path. If one of them waits for a lock, the path is not idle.
        let is_lock = |sighting: &Sighting| sighting.primitive.kind.is_some();
        let has_lock = is_lock(&sighting) || self.sightings.get(&by_path).is_some_and(is_lock);
        controls.set_idle(futex.path, !has_lock);
        if has_lock == is_lock(&sighting) {
            self.sightings.insert(by_path, sighting.clone());
        }
        self.sightings.extend([(by_thread, sighting.clone()), (by_word, sighting)]);
    }

    fn sighting(&self, futex: &FutexWait) -> Option<Sighting> {
        Place::all(futex).iter().find_map(|place| self.sightings.get(place)).cloned()
    }

    /// Returns the sums of the lock that a sighting waits for, or `None` if it waits for no lock.
    fn user_lock(&mut self, sighting: &Sighting, address: Option<u64>) -> Option<&mut UserTally> {
        let Sighting { seen_as: stack, primitive, who, .. } = sighting;
        primitive.kind?;
        // A pthread rwlock has one futex word for its readers, and the next for its writers.
        let address = address.filter(|_| !primitive.parks).map(|address| address & !7);
        let word = address.map(|address| self.processes.word(who, address));
        let word = word
            .filter(|it| self.tally.user.len() < MAX_ENTRIES || self.tally.user.contains_key(it));
        let variable = address.filter(|_| word.is_some());
        let new = || UserTally {
            variable: variable.and_then(|address| self.processes.variable(who, address)),
            ..UserTally::default()
        };
        Some(
            self.tally
                .user
                .entry(word.unwrap_or_else(|| Word::WantedBy(stack.clone())))
                .or_insert_with(new),
        )
    }

    fn add_unclear(&mut self, sighting: Sighting, ns: u64) {
        if sighting.primitive.unclear {
            *self.tally.unclear.entry(sighting.stack).or_default() += ns;
        }
    }

    fn add_wait(&mut self, record: &WaitRecord, is_last_period: bool) {
        let WaitRecord { who, futex, weight_ns, .. } = record;
        let sighting = match self.sighting(futex) {
            Some(seen) => {
                Sighting { stack: self.processes.as_own(who, &seen.stack), who: *who, ..seen }
            }
            None => {
                let stack = self.processes.unknown_stack(who);
                self.classify(stack, who, futex.address, Some(futex.traits))
            }
        };

        let Some(lock) = self.user_lock(&sighting, Some(futex.address)) else {
            return self.add_unclear(sighting, *weight_ns);
        };
        lock.add_waiter(&sighting.stack, sighting.primitive, *weight_ns);
        lock.add_sleep(record, record.has_ended != 0 || is_last_period);
    }

    fn kernel_lock(&mut self, record: &StackRecord) -> &mut KernelTally {
        let instance = self.kernel.shape(record.identity).and_then(|shape| shape.instance);
        self.tally.kernel.entry(record.lock).or_insert_with(|| KernelTally {
            site: Site { lock: record.identity, caller: 0, flags: record.lock_flags.into() },
            instance: instance.and_then(|instance| self.labels.of(instance, record)),
            ..KernelTally::default()
        })
    }

    fn add_kernel_waiter(&mut self, record: &StackRecord) {
        let stack = self.processes.stack(record, kernel_frames(record));
        if self.recent[1].len() == RECENT_STACKS {
            self.recent[0] = mem::take(&mut self.recent[1]);
        }
        self.recent[1].insert(record.id, (stack.clone(), record.lock));
        let lock = self.kernel_lock(record);
        *lock.waiters.entry(stack).or_default() += record.weight_ns;
        if record.registers[register::SYSTEM_CALL] == FUTEX {
            *lock.futex_words.entry(futex_word(record)).or_default() += record.weight_ns;
            lock.futex_samples += 1;
        }
    }

    /// Returns the stack of a thread that was interrupted in the kernel. Where exactly in its
    /// function that was would only tell equal stacks apart.
    fn sampled_stack(&mut self, record: &StackRecord) -> Shared<Stack> {
        let mut kernel = kernel_frames(record).to_vec();
        if let Some(innermost) = kernel.first_mut() {
            *innermost = self
                .kernel
                .symbols
                .containing(*innermost)
                .map_or(*innermost, |it| it.addresses.start + 1);
        }
        self.processes.stack(record, &kernel)
    }

    fn add_sample(&mut self, record: &StackRecord) {
        let (kernel, ns) = (kernel_frames(record), self.sample_ns);
        if let Some(wait) = spinning::in_kernel(&self.kernel, kernel) {
            let stack = self.sampled_stack(record);
            let times = match wait {
                KernelWait::Lock(kind) => self.tally.kernel_spins.entry(kind).or_default(),
                KernelWait::Shootdown => &mut self.tally.shootdowns,
                KernelWait::FutexBucket => {
                    self.tally.bucket_writes.entry(futex_word(record)).or_default()
                }
            };
            *times.entry(stack).or_default() += ns;
            // The time in a futex call is also the program's, for whatever it waits for.
            if record.futex.address == 0 {
                return;
            }
        }
        // A futex call that finds the word changed returns at once, and no tracepoint sees it.
        let (address, futex, is_waiting) =
            match spinning::in_user_mode(&record.code, &record.registers) {
                _ if record.futex.address != 0 => {
                    (Some(record.futex.address), Some(record.futex.traits), true)
                }
                Some(spin) if kernel.is_empty() => (spin.address, None, spin.is_pausing),
                _ => return self.processes.notice(record),
            };
        let stack = self.processes.stack(record, &[]);
        let sighting = self.classify(stack, &record.who, address.unwrap_or(0), futex);
        let Some(lock) = self.user_lock(&sighting, address) else {
            return self.add_unclear(sighting, if is_waiting { ns } else { 0 });
        };
        if is_waiting {
            lock.add_waiter(&sighting.stack, sighting.primitive, ns);
            lock.spin_ns += ns;
        } else {
            *lock.atomics.entry(sighting.stack).or_default() += ns;
            lock.primitives.entry(&sighting.primitive.name).or_insert((0, sighting.primitive));
            lock.atomic_users.insert((record.who.thread, record.cpu));
        }
    }

    fn add_deferred(&mut self, records: Vec<Deferred>, is_last_period: bool) {
        for record in records {
            match record {
                Deferred::Wait(wait) => self.add_wait(&wait, is_last_period),
                Deferred::Release { stack, who, futex, hold, weight_ns } => {
                    // The address is the waiter's. In a fork of the same program it means the same.
                    let in_fork = |seen: Sighting| {
                        if seen.who.image == who.image { Sighting { who, ..seen } } else { seen }
                    };
                    if let Some(waiter) = self.sighting(&futex).map(in_fork)
                        && let Some(lock) = self.user_lock(&waiter, Some(futex.address))
                    {
                        // Where each waiter has a word of its own, the earlier releases are not seen.
                        match waiter.primitive.parks {
                            true => lock.holders.add_untimed(&stack, None, weight_ns),
                            false => lock.holders.add(&stack, &hold, weight_ns),
                        }
                    }
                }
                Deferred::Blame(BlameRecord { stack_id, hold, weight_ns, .. }) => {
                    if let Some((stack, lock)) = self.recent.iter().find_map(|it| it.get(&stack_id))
                        && let Some(lock) = self.tally.kernel.get_mut(lock)
                    {
                        lock.holders.add(stack, &hold, weight_ns);
                    }
                }
            }
        }
    }

    /// Ends a poll of the buffers. The records of the poll before are summed now, since every stack
    /// that was sent before them has been read.
    pub fn settle(&mut self) {
        let [older, newer] = mem::take(&mut self.deferred);
        self.add_deferred(older, false);
        self.deferred[0] = newer;
    }

    /// Returns the tally, and starts a new one. In the last, waits that are under way count as waits.
    pub fn end_period(&mut self, is_last: bool) -> Tally {
        for records in mem::take(&mut self.deferred) {
            self.add_deferred(records, is_last);
        }
        self.tidy();
        self.processes.begin_period();
        mem::take(&mut self.tally)
    }

    /// Notes what the tally needs of the processes, and forgets those that have ended. Call it every
    /// few seconds, however long the period is.
    pub fn tidy(&mut self) {
        for (spot, programs) in self.processes.blind_spots() {
            self.tally.blind_spots.entry(spot).or_default().extend(programs);
        }
        for (group, periods) in self.processes.throttling() {
            self.tally.throttling.entry(group).or_default().merge(&periods);
        }
        self.processes.tidy();
        let (tracked, is_full) = (self.processes.tracked(), self.sightings.len() > MAX_ENTRIES);
        self.sightings.retain(|place, sighting| {
            tracked.contains(&sighting.stack.process)
                && (!is_full || matches!(place, Place::Path(_)))
        });
        let is_full = self.primitives.len() > MAX_ENTRIES / 4;
        self.primitives.retain(|(stack, ..), _| !is_full && tracked.contains(&stack.process));
        self.recent = Default::default();
        self.labels.clear();
    }
}
