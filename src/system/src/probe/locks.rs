// SPDX-License-Identifier: MIT
//! The locks part of a probe. It joins what the lock tracer counts, what the wait probe samples
//! and what the preload library times.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use locktune_core::attribution::Parties;
use locktune_core::findings;
use locktune_core::format::duration;
use locktune_core::lock::{Kind, Observer, Scope};
use locktune_core::profile::{
    EARLIER_WAITS, HOLD_TIMES, Lock, OTHER_KERNEL_LOCKS, OTHER_USER_LOCKS, Profile, STACKS,
    USER_LOCKS,
};

use super::sleepers::Sleepers;
use super::user_locks::{self, Reading};
use super::workload::Workload;
use crate::contention::{Interpreter, Observations, Tally, UserLock, Watcher};
use crate::machine::kallsyms::Symbols;
use crate::machine::{Machine, clock};
use crate::trace::kernel_map::KernelMap;
use crate::trace::locks::{LockTracer, Totals};
use crate::trace::naming::Namer;
use crate::trace::{Route, shapes};

/// The observers of a workload's locks, or the reason why each is missing.
pub struct Observers {
    tracer: Result<LockTracer>,
    watcher: Result<Watcher>,
    sleepers: Option<Sleepers>,
}

/// What the observers had at the moment when the watch ended.
pub struct Readings {
    totals: Result<Totals>,
    tally: Result<Tally>,
    still_blocked: Option<String>,
    blind_spot: Option<String>,
    /// Detaching takes a while, so it waits until the other tracers have stopped counting.
    watcher: Option<Watcher>,
}

impl Observers {
    /// `route` is the loader to use, or the reason why nothing can be traced.
    pub fn start(machine: &Machine, workload: &Workload, route: Result<Route>) -> Self {
        let (root, filter) = (&machine.root, workload.filter());
        let route = match route {
            Ok(route) => route,
            Err(why) => {
                return Self { tracer: Err(anyhow!("{why:#}")), watcher: Err(why), sleepers: None };
            }
        };
        let kernel = Arc::new(KernelMap::read(root));
        let watcher = Watcher::start(machine, route, &filter, kernel.clone());
        let tracer = LockTracer::start(machine, route, &filter, &kernel);
        Self {
            sleepers: tracer.is_ok().then(|| Sleepers::find(root, &workload.target)),
            tracer,
            watcher,
        }
    }

    /// Drops the waiting that was seen while the other tracers loaded.
    pub fn begin(&self) {
        // An error would come again at the end.
        let _ = self.watcher.as_ref().map(Watcher::take);
    }

    pub fn stop(self, machine: &Machine) -> Readings {
        let (tally, watcher) = match self.watcher {
            Ok(watcher) => (watcher.take_last(), Some(watcher)),
            Err(why) => (Err(why), None),
        };
        let blind_spot = self.tracer.as_ref().ok().and_then(|tracer| tracer.blind_spot.clone());
        let totals = self.tracer.and_then(|tracer| tracer.finish(clock::monotonic()));
        let still_blocked =
            self.sleepers.and_then(|sleepers| sleepers.still_blocked(&machine.root));
        Readings { totals, tally, still_blocked, blind_spot, watcher }
    }
}

fn kernel_locks(
    profile: &mut Profile,
    kernel: Arc<KernelMap>,
    totals: &Totals,
    seen: &mut Observations,
) {
    let mut locks = Namer::new(kernel).locks(&totals.sites);
    let is_counted =
        |key: &(String, Kind)| locks.iter().any(|it| (&it.name, it.kind) == (&key.0, key.1));
    let only_sampled = seen.kernel.iter().filter(|(key, it)| it.spin_ns() > 0 && !is_counted(key));
    let observed_by = Some(Observer::Tracepoints);
    let only_sampled = only_sampled.map(|((name, kind), _)| Lock {
        name: name.clone(),
        kind: *kind,
        observed_by,
        ..Lock::default()
    });
    locks.extend(Vec::from_iter(only_sampled));
    for lock in &mut locks {
        if let Some(samples) = seen.kernel.remove(&(lock.name.clone(), lock.kind)) {
            lock.spin_ns = samples.spin_ns();
            (lock.waiters, lock.holders, lock.nature) = samples.fitted_to(lock.wait_ns);
            lock.wait_ns += lock.spin_ns;
        }
    }
    profile.add_locks(Scope::Kernel, locks);
    profile.lost_lock_events = Some(totals.lost);
}

/// Gives a lock that the library timed the stacks of the same lock, as its futex showed it. The
/// futex also shows waits that the library does not, such as those inside a condition wait.
fn join(timed: &mut Lock, traced: Lock) {
    if traced.wait_ns > timed.wait_ns {
        (timed.wait_ns, timed.spin_ns) = (traced.wait_ns, traced.spin_ns);
        if traced.contended > timed.contended {
            (timed.contended, timed.wait_histogram) = (traced.contended, traced.wait_histogram);
            timed.queue_depth = traced.queue_depth;
        }
        timed.max_wait_ns = timed.max_wait_ns.max(traced.max_wait_ns);
    }
    (timed.waiters, timed.holders, timed.nature) = (traced.waiters, traced.holders, traced.nature);
    timed.waiters.scale_to(timed.wait_ns);
}

fn user_locks(
    profile: &mut Profile,
    reading: Option<Result<Reading>>,
    traced: Result<Vec<UserLock>>,
) {
    let is_traced = traced.is_ok();
    let reading = match reading {
        Some(reading) => reading,
        None if is_traced => Err(anyhow!(
            "plan needs them to forecast a policy's gain, and only a command that probe starts has them: use -- COMMAND"
        )),
        None => Err(anyhow!(
            "futexes were not traced, and only a command that probe starts can be measured without that: use -- COMMAND"
        )),
    };
    let what = if is_traced { HOLD_TIMES } else { USER_LOCKS };
    let mut traced = profile.keep(STACKS, traced);
    if let Some(Reading { locks, unseen, delegation }) = profile.keep(what, reading) {
        traced.iter_mut().for_each(|all| UserLock::drop_queues(all, None));
        let joined = locks.into_iter().map(|(mut lock, addresses)| {
            let same = traced.as_mut().and_then(|all| UserLock::take_at(all, None, &addresses));
            same.into_iter().for_each(|same| join(&mut lock, same));
            lock
        });
        profile.add_locks(Scope::User, joined.collect());
        profile.delegation = Some(delegation);
        unseen
            .into_iter()
            .for_each(|why| profile.add_gap(what, format!("{why}; the rest was measured")));
        if !is_traced {
            profile.add_gap(OTHER_USER_LOCKS, user_locks::other_kinds(profile.hot_syscalls()));
        }
    }
    if let Some(traced) = traced {
        profile.add_locks(Scope::User, traced.into_iter().map(|it| it.lock).collect());
    }
}

/// Returns the text of the gap for the waits that were not recognised.
fn describe_other_waits(waits: &Parties) -> String {
    let largest = waits
        .grouped(|it| findings::culprit(it).or(Some("stacks that were not seen")))
        .into_iter()
        .take(3);
    let largest = Vec::from_iter(
        largest.map(|(function, ns, _)| format!("{} in {function}", duration(ns as f64))),
    );
    let seen = (!largest.is_empty())
        .then(|| format!("; other_waits has the longest: {}", largest.join(", ")));
    format!(
        "a lock that a program builds for itself from a condition variable, a semaphore or a spin \
         loop can look like a wait for work{}",
        seen.unwrap_or_default()
    )
}

impl Readings {
    /// Adds the locks to `profile`, and returns the stacks that waited for TLB shootdowns. `timed` is
    /// the preload library's reading, if there was a command.
    pub fn record(
        self,
        machine: &Machine,
        timed: Option<Result<Reading>>,
        profile: &mut Profile,
    ) -> Parties {
        drop(self.watcher);
        // The symbols are read again, since the workload may have loaded modules.
        let symbols =
            self.totals.is_ok().then(|| profile.keep("locks[].name", Symbols::read(&machine.root)));
        let kernel =
            symbols.map(|it| KernelMap::new(it.unwrap_or_default(), shapes::read(&machine.root)));
        let kernel = Arc::new(kernel.unwrap_or_default());
        let seen = self.tally.map(|tally| {
            let mut interpreter = Interpreter::new(kernel.clone());
            interpreter.fetch_debug_files(&tally);
            interpreter.interpret(tally)
        });
        let (traced, mut seen) = match seen {
            Ok(mut seen) => (Ok(std::mem::take(&mut seen.user)), seen),
            Err(why) => (Err(why), Observations::default()),
        };
        if let Some(totals) = profile.keep("locks", self.totals) {
            kernel_locks(profile, kernel, &totals, &mut seen);
        }
        self.still_blocked.into_iter().for_each(|why| profile.add_gap(EARLIER_WAITS, why));
        self.blind_spot.into_iter().for_each(|why| profile.add_gap(OTHER_KERNEL_LOCKS, why));
        if traced.is_ok() {
            profile.lost_wait_events = Some(seen.lost);
            profile.unavailable.extend(seen.blind_spots);
            profile.add_gap(OTHER_USER_LOCKS, describe_other_waits(&seen.other_waits));
        }
        user_locks(profile, timed, traced);
        (profile.other_waits, profile.binaries) = (seen.other_waits, seen.binaries);
        seen.shootdown_waiters
    }
}
