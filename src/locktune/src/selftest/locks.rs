// SPDX-License-Identifier: MIT
//! Tortures a lock policy: a thread on every CPU takes one of the module's private locks.

use std::time::Duration;

use anyhow::{Result, ensure};
use locktune_core::c_constants::LT_TORTURE_LINES;
use locktune_core::counters::merge::Merge;
use locktune_core::counters::queue::QueueCounters;
use locktune_core::format::count;
use locktune_core::lock::Kind;
use locktune_core::model::Model;
use locktune_core::model::demand::Demand;
use locktune_core::model::fabric::Fabric;
use locktune_core::plan::Plan;
use locktune_core::policy::Policy;
use locktune_core::profile::SpinlockMode;
use locktune_system::components::locks::Resolver;
use locktune_system::components::locks::counters::{HOST_TOOK_TIME, LockCounters};
use locktune_system::components::locks::torture::{self, Stint, Torture, Turns};
use locktune_system::machine::affinity::Confinement;
use locktune_system::machine::clock;
use locktune_system::progress::Progress;
use locktune_system::transaction::Wanted;
use locktune_system::transaction::experiment::Experiment;

use super::{Bench, Case, Verdict, order};
use crate::bench::threads::{self, Phase};
use crate::bench::worker::Outcome;
use crate::bench::{Comparison, Speeds};

/// The work of a section, and the time between two of one thread.
const HOLD: Duration = Duration::from_nanos(100);
const THINK: Duration = Duration::from_nanos(200);
/// How long a thread stays in the kernel at a time.
const STINT: Duration = Duration::from_millis(10);
/// How long the threads run without a lock, to show that the checks can fail.
const CONTROL: Duration = Duration::from_millis(200);
const CONTROL_ATTEMPTS: usize = 10;

struct Trial {
    speeds: Speeds,
    /// The module's counters, unless the lock was stock.
    counters: Option<LockCounters>,
}

/// Fails if two threads were ever inside a section together. `all` are every thread's stints.
fn check_exclusion(all: &[Turns]) -> Result<()> {
    let clashes: u64 = all.iter().map(|turns| turns.clashes).sum();
    ensure!(clashes == 0, "two threads were inside a section together, {clashes} times");
    let first = all.iter().map(|turns| turns.first_ticket).min().unwrap_or_default();
    let drawn = all.iter().map(|turns| turns.last_ticket + 1).max().unwrap_or_default() - first;
    let sections: u64 = all.iter().map(|turns| turns.count).sum();
    ensure!(drawn == sections, "{sections} sections drew {drawn} tickets, so an update was lost");
    Ok(())
}

/// Has every CPU take the lock of this kind for `duration`. Returns the speeds, and all the stints.
fn contend(bench: &Bench, kind: Option<Kind>, duration: Duration) -> Result<(Speeds, Vec<Turns>)> {
    let (elapsed, results) = threads::run(&bench.ring, duration, |&cpu, flag| -> Result<_> {
        let _pinned = Confinement::to(&[cpu].into())?;
        let mut torture = Torture::open(&bench.machine.root)?;
        let (mut stints, mut measured) = (Vec::new(), 0);
        while !flag.is(Phase::Stopped) && bench.check_interruption().is_ok() {
            let (is_measured, start) = (flag.is(Phase::Measuring), clock::monotonic());
            let turns =
                torture.run(Stint { kind, start, end: start + STINT, hold: HOLD, think: THINK })?;
            measured += if is_measured { turns.count } else { 0 };
            stints.push(turns);
        }
        Ok((measured, stints))
    })?;
    let (counts, stints): (Vec<_>, Vec<_>) = results.into_iter().collect::<Result<_>>()?;
    let outcome = Outcome { elapsed, total: counts.iter().sum(), counts, latencies: Vec::new() };
    Ok((Speeds::of([&outcome]), stints.concat()))
}

fn trial(bench: &Bench, kind: Kind, is_tuned: bool, duration: Duration) -> Result<Trial> {
    let (speeds, stints) = contend(bench, Some(kind), duration)?;
    check_exclusion(&stints)?;
    let counters = is_tuned.then(|| bench.lock_counters()).transpose()?;
    let fault = counters
        .as_ref()
        .filter(|it| it.stopped != HOST_TOOK_TIME)
        .and_then(LockCounters::fallback_reason);
    ensure!(fault.is_none(), "the lock went back to stock: {}", fault.unwrap_or_default());
    Ok(Trial { speeds, counters })
}

fn forecast(bench: &Bench, policy: Policy, kind: Kind) -> Option<f64> {
    let (profile, threads) = (&bench.profile, bench.ring.len());
    let matrix = profile.latency.as_ref()?.matrix().ok()?;
    let nodes = profile.nodes().unwrap_or(1) as usize;
    let mut fabric = Fabric::new(&matrix, &matrix.tour_of(&bench.ring).ok()?, nodes);
    fabric.in_guest = profile.machine.as_ref()?.spinlock == SpinlockMode::Paravirtual;
    let [hold_ns, think_ns] = [HOLD, THINK].map(|time| time.as_nanos() as f64);
    let demand =
        Demand::in_kernel(kind != Kind::Spinlock, threads, LT_TORTURE_LINES, hold_ns, think_ns);
    Some(Model([demand; 3]).forecast(policy, &fabric).gain)
}

fn judge(bench: &Bench, policy: Policy, kind: Kind, stock: &[Trial], tuned: &[Trial]) -> Case {
    let all = || tuned.iter().filter_map(|trial| trial.counters.as_ref());
    let mut queue = QueueCounters::default();
    all().for_each(|counters| queue.merge(&counters.queue));
    let (served, how) = match policy.delegates() {
        true => (queue.combined, "delegated"),
        false => (queue.handovers, "queued"),
    };
    let (verdict, finding) = match all().find_map(LockCounters::fallback_reason) {
        Some(why) => (Verdict::Inconclusive, format!("the lock went back to stock: {why}")),
        None if served == 0 => (Verdict::Inconclusive, format!("no section was {how}")),
        None => (
            Verdict::Passed,
            format!("exclusion held, with {} sections {how}", count(served as f64)),
        ),
    };
    let counts = [
        ("handovers", queue.handovers),
        ("ordered", queue.ordered),
        ("combined", queue.combined),
        ("parks", queue.parks),
        ("fallbacks", queue.fallbacks.total()),
    ];
    Case {
        speed: Some(Comparison::of(tuned, stock, |trial| trial.speeds.clone())),
        forecast: forecast(bench, policy, kind),
        counts: counts.into(),
        ..Case::new(kind, verdict, &finding)
    }
}

fn control(bench: &Bench) -> Result<Case> {
    for _ in 0..CONTROL_ATTEMPTS {
        if check_exclusion(&contend(bench, None, CONTROL)?.1).is_err() {
            return Ok(Case::new("no lock", Verdict::Passed, "the check of exclusion caught that"));
        }
    }
    Ok(Case::new("no lock", Verdict::Inconclusive, "the check of exclusion did not catch that"))
}

fn torture(
    bench: &Bench,
    experiment: &Experiment,
    policy: Policy,
    settings: &[(Kind, Wanted)],
    progress: &mut dyn Progress,
) -> Result<Vec<Case>> {
    let mut cases = vec![control(bench)?];
    let (schedule, stock) = (bench.schedule(settings.len()), Wanted::default());
    let results = schedule.run(&vec![2; settings.len()], progress, |case, who| {
        let ((kind, tuned), is_tuned) = (&settings[case], who == 1);
        let set = experiment.set(if is_tuned { tuned } else { &stock });
        let trial = set.and_then(|()| trial(bench, *kind, is_tuned, schedule.duration));
        bench.check_interruption().map(|()| trial)
    })?;
    for (&(kind, _), results) in settings.iter().zip(results) {
        cases.push(match (&results[0], &results[1]) {
            (Ok(stock), Ok(tuned)) => judge(bench, policy, kind, stock, tuned),
            (_, Err(why)) => Case::new(kind, Verdict::Failed, why),
            (Err(why), _) => Case::new(kind, Verdict::Inconclusive, &format!("on stock, {why}")),
        });
    }
    if policy == Policy::Ron {
        cases.extend(order::test(bench, experiment, &settings[0].1)?);
    }
    Ok(cases)
}

pub(super) fn test(
    bench: &Bench,
    policy: Policy,
    progress: &mut dyn Progress,
) -> Result<Vec<Case>> {
    let resolver = Resolver::new(bench.machine);
    let setting = |&kind: &Kind| {
        let mut target = resolver.target(&Plan::default(), &[torture::request(policy, kind)])?;
        target.order.clone_from(&bench.ring);
        Ok((kind, Wanted { target: Some(target), ..Wanted::default() }))
    };
    let cases = match policy.kernel_kinds().iter().map(setting).collect::<Result<Vec<_>>>() {
        Ok(all) => bench
            .guarded(&all[0].1, |experiment| torture(bench, experiment, policy, &all, progress))?,
        Err(why) => Err(why),
    };
    Ok(cases.unwrap_or_else(|why| Case::unavailable(&why)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spoilt_mark_and_a_ticket_that_was_drawn_twice_are_caught() {
        let turns = |count, clashes, first_ticket, last_ticket| Turns {
            began: Duration::ZERO,
            count,
            clashes,
            first_ticket,
            last_ticket,
        };
        let verdict =
            |other| check_exclusion(&[turns(3, 0, 10, 14), other]).map_err(|it| it.to_string());
        assert_eq!(verdict(turns(2, 0, 11, 13)), Ok(()));
        assert!(verdict(turns(2, 1, 11, 13)).unwrap_err().contains("together"));
        assert!(verdict(turns(3, 0, 11, 13)).unwrap_err().contains("update was lost"));
    }
}
