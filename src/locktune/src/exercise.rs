// SPDX-License-Identifier: MIT
//! `probe --exercise`: contends the kernel's locks with the built-in workloads, for a machine that
//! has no load of its own yet.
//!
//! Each workload is probed by itself, and a lock keeps the figures of the one that it waited most
//! in. In one long probe, each lock would seem idle for most of the time.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use locktune_core::lock::Scope;
use locktune_core::profile::{self, OTHER_KERNEL_LOCKS, Profile};
use locktune_core::statistics::rounded;
use locktune_system::daemon::OWN_PROGRAM;
use locktune_system::machine::{Machine, affinity};
use locktune_system::probe::workload::{Target, Workload};
use locktune_system::probe::{self, Part, Request};
use locktune_system::progress::Progress;

use crate::bench::kernel::{self, Case};

/// The hidden command that runs one workload.
pub const COMMAND: &str = "exercise";
pub const DEFAULT_TIME: Duration = Duration::from_secs(2);

/// Runs a workload on every CPU that this process may use.
pub fn run_workload(workload: kernel::Workload, time: Duration) -> Result<()> {
    kernel::run_alone(Case { workload, threads: affinity::allowed()?.len() }, time)
}

/// Probes each workload for `time`, and then the other parts of `request`.
pub fn probe(
    machine: &Machine,
    request: Request,
    time: Duration,
    progress: &mut dyn Progress,
) -> Result<Profile> {
    request.route.check(machine).context("--exercise has to trace the kernel's locks")?;
    let mut runs = Vec::new();
    for workload in kernel::Workload::value_variants().iter().filter(|it| !it.is_bystander()) {
        let words = [OWN_PROGRAM, COMMAND, &workload.to_string(), &time.as_secs_f64().to_string()];
        let target = Target::Command(words.map(Into::into).into());
        let workload_alone = Request {
            parts: vec![Part::Locks],
            workload: Some(Workload { target, duration: None }),
            ..request
        };
        let run = probe::run(machine, &workload_alone, progress)?;
        if let Some(how) = run.workload.as_ref().and_then(|watched| watched.failure.as_ref()) {
            bail!("the workload {workload} failed ({how})");
        }
        if run.locks_of(Scope::Kernel).is_none() {
            bail!("the kernel's locks cannot be traced: {}", run.gap("locks").unwrap_or_default());
        }
        runs.push(run);
    }
    let parts = request.parts.iter().copied().filter(|&part| part != Part::Locks).collect();
    Ok(combine(probe::run(machine, &Request { parts, workload: None, ..request }, progress)?, runs))
}

/// Adds the kernel locks of `runs` to a profile of the machine.
fn combine(mut profile: Profile, runs: Vec<Profile>) -> Profile {
    let watched = Vec::from_iter(runs.iter().filter_map(|run| run.workload.as_ref()));
    let mean = |of: fn(&profile::Workload) -> Option<f64>| {
        Some(rounded(watched.iter().map(|&it| of(it)).sum::<Option<f64>>()? / watched.len() as f64))
    };
    profile.workload = Some(profile::Workload {
        origin: watched.first().map(|first| first.origin).unwrap_or_default(),
        description: "each built-in kernel workload".into(),
        duration_s: watched.iter().map(|it| it.duration_s).fold(0.0, f64::max),
        busy_cpus: mean(|it| it.busy_cpus),
        kernel_cpus: mean(|it| it.kernel_cpus),
        is_exercise: true,
        failure: None,
    });
    profile.lost_lock_events = runs.iter().map(|run| run.lost_lock_events).sum();
    profile.unavailable.retain(|gap| gap.what != "locks");
    if let Some(why) = runs.iter().find_map(|run| run.gap(OTHER_KERNEL_LOCKS)) {
        profile.add_gap(OTHER_KERNEL_LOCKS, why.into());
    }

    let mut locks = Vec::new();
    for run in runs {
        if let Some((ours, theirs)) = profile.machine.as_mut().zip(run.machine) {
            ours.cleared_functions.extend(theirs.cleared_functions);
        }
        locks.extend(run.locks.into_iter().flatten().filter(|lock| lock.scope == Scope::Kernel));
    }
    locks.sort_by_key(|lock| Reverse(lock.wait_ns));
    let mut seen = HashSet::new();
    locks.retain(|lock| seen.insert((lock.name.clone(), lock.kind)));
    profile.add_locks(Scope::Kernel, locks);
    profile
}

#[cfg(test)]
mod tests {
    use locktune_core::profile::Lock;

    use super::*;

    #[test]
    fn a_lock_has_the_figures_of_its_busiest_run_over_the_time_of_one() {
        let run = |locks: [(&str, u64); 2]| Profile {
            workload: Some(profile::Workload { duration_s: 2.0, ..Default::default() }),
            locks: Some(
                locks
                    .map(|(name, wait_ns)| Lock { name: name.into(), wait_ns, ..Lock::default() })
                    .into(),
            ),
            ..Profile::default()
        };
        let profile =
            combine(Profile::default(), vec![run([("a", 7), ("b", 1)]), run([("b", 9), ("a", 2)])]);
        let locks = profile.locks.iter().flatten().map(|lock| (&*lock.name, lock.wait_ns));
        assert_eq!(Vec::from_iter(locks), [("b", 9), ("a", 7)]);
        assert!(profile.is_exercise() && profile.duration_s() == Some(2.0));
    }
}
