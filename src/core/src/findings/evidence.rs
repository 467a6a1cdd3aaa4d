// SPDX-License-Identifier: MIT
//! The measures and names that a finding's conditions test and its sentences quote.

use serde::Deserialize;

use crate::attribution::{HolderState, Holds, Parties, Party};
use crate::counters::merge::sum;
use crate::format::{duration, percent};
use crate::primitives::{is_plumbing, is_runtime};
use crate::sample::Lock;
use crate::stack;
use crate::statistics::mean;

/// A figure of a lock. `profiles/findings.toml` says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    HolderSleeping,
    HolderIo,
    HolderWithoutCpu,
    HolderElsewhere,
    Throttled,
    TopInstance,
    Spinning,
    HoldUs,
    LongestWaitMs,
    Depth,
}

/// The most that a lock's holders may leave unexplained, as a share of its waiting, for their
/// states to count as evidence.
const MAX_UNEXPLAINED: f64 = 0.75;

/// How far up a stack a function with a symbol is preferred to an inner one without.
const NEAR_FRAMES: usize = 6;

/// Returns the function that a party is known by: the first in the program that is not plumbing,
/// or failing that the first in the kernel, or the best that there is.
pub fn culprit(party: &Party) -> Option<&str> {
    let mut own = party.stack.iter().filter(|frame| !is_plumbing(frame));
    let mut in_program = own.clone().filter(|frame| stack::library(frame) != Some(stack::KERNEL));
    let with_symbol =
        in_program.clone().take(NEAR_FRAMES).find(|frame| stack::address(frame).is_none());
    let in_program = with_symbol.or_else(|| in_program.next());
    let is_outside = |frame: &&String| !is_runtime(frame) && *frame != stack::UNKNOWN;
    let nearest = || party.stack.iter().find(is_outside).or(party.stack.first());
    in_program.or_else(|| own.next()).or_else(nearest).map(|frame| stack::function(frame))
}

fn busiest(parties: &Parties) -> Option<(&str, Option<Holds>)> {
    parties.grouped(culprit).first().map(|&(function, _, holds)| (function, holds))
}

/// Returns the function in which a lock's waiters spent the most time.
pub fn waiter(lock: &Lock) -> Option<&str> {
    let by_call_site = || Some(lock.waits.as_ref()?.ranked_sites().first()?.0);
    busiest(&lock.waiters).map(|(function, _)| function).or_else(by_call_site)
}

/// Returns the lock's holders, if enough of its waiting was traced to them.
pub fn holders(lock: &Lock) -> Option<&Parties> {
    let explained = mean(lock.holders.total_ns(), lock.wait_ns())?;
    (1.0 - explained <= MAX_UNEXPLAINED).then_some(&lock.holders)
}

fn hold_ns(lock: &Lock) -> Option<f64> {
    // The holds that could be timed are the longer ones, so they must be most of them.
    let timed = holders(lock).filter(|all| all.share(|it| it.holds.is_some()) >= Some(0.5))?;
    busiest(timed)?.1?.mean_ns()
}

fn longest_wait_ns(lock: &Lock) -> Option<f64> {
    let waits = lock.waits.as_ref()?;
    waits.longest_ns.or(waits.histogram.keys().next_back().copied()).map(|ns| ns as f64)
}

impl Measure {
    /// Returns the measure's value for a lock, or `None` if it is unknown.
    pub fn of(self, lock: &Lock) -> Option<f64> {
        use HolderState::{Io, Preempted, Sleeping, Waking};
        let blamed_on = |test: &dyn Fn(&Party) -> bool| {
            let blamed = holders(lock)?.iter().filter(|holder| test(holder));
            mean(sum(blamed.map(|holder| holder.ns)), lock.wait_ns()).map(|share| share.min(1.0))
        };
        let in_state = |states: &[HolderState]| {
            blamed_on(&|holder| holder.state.is_some_and(|is| states.contains(&is)))
        };
        match self {
            Self::HolderSleeping => in_state(&[Sleeping]),
            Self::HolderIo => in_state(&[Io]),
            Self::HolderWithoutCpu => in_state(&[Preempted, Waking]),
            Self::HolderElsewhere => blamed_on(&|holder| {
                lock.waiters.iter().all(|waiter| waiter.process != holder.process)
            })
            .filter(|_| !lock.waiters.is_empty()),
            Self::Throttled => lock.nature.throttling.and_then(|it| mean(it.throttled, it.periods)),
            Self::TopInstance => mean(lock.nature.ranked_instances().first()?.1, lock.wait_ns()),
            Self::Spinning => mean(lock.waits.as_ref()?.spin_ns, lock.wait_ns()),
            Self::HoldUs => Some(hold_ns(lock)? / 1e3),
            Self::LongestWaitMs => Some(longest_wait_ns(lock)? / 1e6),
            Self::Depth => lock.waits.as_ref()?.mean_depth(),
        }
    }
}

/// Returns the text for `{name}` in a finding's sentence, or `None` if it is unknown.
pub fn quote(name: &str, lock: &Lock) -> Option<String> {
    Some(match name {
        "waiter" => waiter(lock)?.into(),
        "holder" => busiest(holders(lock)?)?.0.into(),
        "holder_process" => holders(lock)?.grouped(|it| Some(it.owner())).into_iter().next()?.0,
        "call" => holders(lock)?.grouped(|it| it.call.clone()).into_iter().next()?.0,
        "hold" => duration(hold_ns(lock)?),
        "longest_wait" => duration(longest_wait_ns(lock)?),
        "instance" => lock.nature.ranked_instances().first()?.0.into(),
        share => percent(toml::Value::from(share).try_into::<Measure>().ok()?.of(lock)?),
    })
}
