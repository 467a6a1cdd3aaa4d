// SPDX-License-Identifier: MIT
//! Adds the futex waits, and the stacks of waiters and holders, to a period.

use locktune_core::lock::{Observer, Scope};
use locktune_core::sample::lock::Waits;
use locktune_core::sample::{Lock, LockId, Period};
use locktune_system::components::pthread::programs::Program;
use locktune_system::contention::{KernelLock, Observations, UserLock};

use super::user_locks;

/// A recording has a line for each period, so a period keeps only this many stacks on each side of
/// a lock, and only for the first few locks.
const MAX_STACKS: usize = 6;
const LOCKS_WITH_STACKS: usize = 8;

fn add_kernel_samples(lock: &mut Lock, samples: &KernelLock) {
    let waits = lock.waits.get_or_insert_default();
    (lock.waiters, lock.holders, lock.nature) = samples.clone().fitted_to(waits.total_ns);
    waits.spin_ns = samples.spin_ns();
    waits.total_ns += waits.spin_ns;
}

/// Gives a lock that the preload library counts the stacks of the same lock, as its futex showed
/// it. The futex also shows waits that the library does not, such as those inside a condition wait.
fn join(counted: &mut Lock, traced: Lock) {
    if traced.wait_ns() > counted.wait_ns() {
        counted.waits = traced.waits;
    }
    (counted.waiters, counted.holders, counted.nature) =
        (traced.waiters, traced.holders, traced.nature);
    counted.waiters.scale_to(counted.wait_ns());
}

pub fn add(period: &mut Period, seen: &Observations, programs: &[Program]) {
    for ((name, kind), samples) in &seen.kernel {
        let id = LockId { scope: Scope::Kernel, name: name.clone(), kind: *kind, pid: None };
        if period.lock(&id).is_none() && samples.spin_ns() > 0 {
            let (id, observed_by) = (id.clone(), Some(Observer::Tracepoints));
            period.locks.push(Lock {
                id,
                observed_by,
                waits: Some(Waits::default()),
                ..Lock::default()
            });
        }
        period
            .locks
            .iter_mut()
            .filter(|lock| lock.id == id)
            .for_each(|it| add_kernel_samples(it, samples));
    }

    let mut traced = seen.user.clone();
    programs.iter().for_each(|program| UserLock::drop_queues(&mut traced, Some(program.pid)));
    for counted in programs.iter().flat_map(|program| &program.locks) {
        let id = user_locks::id(counted);
        if let Some(same) = UserLock::take_at(&mut traced, Some(counted.pid), &counted.addresses)
            && let Some(lock) = period.locks.iter_mut().find(|lock| lock.id == id)
        {
            join(lock, Lock::from(&same));
        }
    }
    for UserLock { lock, pid, .. } in traced {
        let mut lock = Lock::from(&lock);
        lock.id.pid = Some(pid);
        match period.locks.iter_mut().find(|known| known.id == lock.id) {
            Some(counted) => join(counted, lock),
            None => period.locks.push(lock),
        }
    }

    period.rank_locks();
    for (rank, lock) in period.locks.iter_mut().enumerate() {
        if rank >= LOCKS_WITH_STACKS {
            (lock.waiters, lock.holders) = Default::default();
            lock.nature.instances.clear();
        }
        lock.waiters.shorten(MAX_STACKS);
        lock.holders.shorten(MAX_STACKS);
    }
    period.shootdown_waiters = seen.shootdown_waiters.clone();
    period.shootdown_waiters.shorten(MAX_STACKS);
    (period.lost_wait_events, period.blind_spots) = (Some(seen.lost), seen.blind_spots.clone());
}
