// SPDX-License-Identifier: MIT
//! Checks that RON serves its waiters in ring order. While one thread holds a private spinlock,
//! others arrive for it one by one, against the ring.

use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use locktune_core::lock::Kind;
use locktune_core::profile::Origin;
use locktune_system::components::locks::torture::{Stint, Torture, Turns};
use locktune_system::machine::affinity::Confinement;
use locktune_system::machine::clock;
use locktune_system::transaction::Wanted;
use locktune_system::transaction::experiment::Experiment;

use super::{Bench, Case, Verdict};

/// With fewer CPUs, every order of the waiters is the ring's.
const MIN_CPUS: usize = 4;
const MAX_CPUS: usize = 6;
/// The first time between two arrivals. A whole queue then forms before a guest's waits run out.
const FIRST_GAP: Duration = Duration::from_micros(100);
/// The longest such time. The waiters cannot be preempted, so on a real machine it is short.
const MAX_GAP: Duration = Duration::from_millis(2);
const MAX_EMULATED_GAP: Duration = Duration::from_millis(120);
const QUEUES: usize = 10;
/// An interrupt can delay a waiter that was on time, so a few queues may be out of order.
const MIN_IN_ORDER: usize = 8;
const MAX_ATTEMPTS: usize = 100;
/// After this many queues in a row that did not form on time, the gap grows.
const PATIENCE: usize = 4;

/// Whether waiters that drew these tickets, listed in ring order, were served in one lap.
fn is_one_lap(tickets: &[u64]) -> bool {
    let next = tickets.iter().cycle().skip(1);
    tickets.iter().zip(next).filter(|(ticket, next)| next < ticket).count() == 1
}

/// Forms one queue. Returns the waiters' tickets in ring order, or `None` if a thread came late.
fn stage(bench: &Bench, gap: Duration) -> Result<Option<Vec<u64>>> {
    let count = bench.ring.len().min(MAX_CPUS);
    let (ready, zero) = (Barrier::new(count), OnceLock::new());
    let take_part = |place: usize| -> Result<(Duration, Turns)> {
        let cpu = bench.ring[place * bench.ring.len() / count];
        let prepared = (Confinement::to(&[cpu].into()), Torture::open(&bench.machine.root));
        ready.wait();
        let zero = *zero.get_or_init(|| clock::monotonic() + 2 * gap + Duration::from_millis(1));
        // The holder comes first, and then the waiters from the far end of the ring.
        let start = zero + gap * ((count - place) % count) as u32;
        let hold = if place == 0 { gap * (count as u32 + 1) } else { Duration::ZERO };
        let stint =
            Stint { kind: Some(Kind::Spinlock), start, end: start, hold, think: Duration::ZERO };
        let (_pinned, mut torture) = (prepared.0?, prepared.1?);
        Ok((start, torture.run(stint)?))
    };
    let seen = thread::scope(|scope| {
        let threads = Vec::from_iter((0..count).map(|place| scope.spawn(move || take_part(place))));
        threads
            .into_iter()
            .map(|it| it.join().ok().context("a thread panicked")?)
            .collect::<Result<Vec<_>>>()
    })?;
    let tickets = Vec::from_iter(seen.iter().map(|(_, turns)| turns.first_ticket));
    let was_on_time = seen.iter().all(|(start, turns)| turns.began < *start + gap / 2)
        && tickets[1..].iter().all(|&ticket| ticket > tickets[0]);
    Ok(was_on_time.then(|| tickets[1..].to_vec()))
}

/// Returns nothing on a machine that is too small to have an order.
pub(super) fn test(bench: &Bench, experiment: &Experiment, ron: &Wanted) -> Result<Option<Case>> {
    if bench.ring.len() < MIN_CPUS {
        return Ok(None);
    }
    experiment.set(&Wanted::default())?;
    experiment.set(ron)?;
    let max_gap =
        if bench.machine.clock_origin == Origin::Emulated { MAX_EMULATED_GAP } else { MAX_GAP };
    let (mut gap, mut late, mut formed, mut in_order) = (FIRST_GAP, 0, 0, 0);
    for _ in 0..MAX_ATTEMPTS {
        bench.check_interruption()?;
        let before = bench.lock_counters()?.queue;
        let tickets = stage(bench, gap)?;
        // In a guest, a waiter whose time has run out has left the ring for the stock queue.
        let queued = bench.lock_counters()?.queue.handovers - before.handovers;
        match tickets.filter(|tickets| queued == tickets.len() as u64) {
            Some(tickets) => {
                (late, formed, in_order) =
                    (0, formed + 1, in_order + usize::from(is_one_lap(&tickets)))
            }
            None if late + 1 == PATIENCE => (late, gap) = (0, (gap * 4).min(max_gap)),
            None => late += 1,
        }
        if formed == QUEUES {
            let verdict = if in_order >= MIN_IN_ORDER { Verdict::Passed } else { Verdict::Failed };
            let finding = format!(
                "{in_order} of {QUEUES} queues that formed against the ring were served along it"
            );
            return Ok(Some(Case::new("order", verdict, &finding)));
        }
    }
    let finding = "the threads could not be queued on time; try again when the machine is idle";
    Ok(Some(Case::new("order", Verdict::Inconclusive, finding)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lap_may_begin_anywhere_but_arrival_order_is_caught() {
        assert!(is_one_lap(&[1, 2, 3]) && is_one_lap(&[2, 3, 4, 5, 1]));
        assert!(!is_one_lap(&[3, 2, 1]) && !is_one_lap(&[2, 4, 3, 5, 1]));
    }
}
