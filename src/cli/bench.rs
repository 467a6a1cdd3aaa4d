// SPDX-License-Identifier: MIT
//! The `bench` command.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::{args, print, progress, show};
use crate::bench::{self, Case, Contender, Request, Schedule, bypass, kernel, worker};
use crate::machine::affinity;
use crate::preload::library;
use crate::{doctor, summary};

const DEFAULT_THREADS: [usize; 3] = [1, 2, 8];

fn contenders(args: &args::Bench) -> Result<Vec<Contender>> {
    let mut contenders: Vec<_> =
        or_all(&args.policies).into_iter().map(Contender::Policy).collect();
    for (name, given) in &args.against {
        let loadable = || -> Result<_> {
            let path = given.canonicalize()?;
            ensure!(path.is_file(), "it is not a file");
            library::check_loadable(&path).map(|()| path)
        };
        let path = loadable().with_context(|| format!("cannot preload {}", given.display()))?;
        ensure!(
            name != bench::BASELINE && contenders.iter().all(|other| other.to_string() != *name),
            "two contenders are called {name}"
        );
        contenders.push(Contender::Library { name: name.clone(), path });
    }
    Ok(contenders)
}

fn distinct<T: Copy + Ord>(values: &[T]) -> BTreeSet<T> {
    values.iter().copied().collect()
}

fn or_all<T: Copy + Ord + ValueEnum>(chosen: &[T]) -> BTreeSet<T> {
    distinct(if chosen.is_empty() { T::value_variants() } else { chosen })
}

pub fn bench(args: &args::Bench) -> Result<()> {
    let schedule = Schedule { rounds: args.rounds, duration: args.duration };
    doctor::require([doctor::architecture()])?;
    let failures = match args {
        args::Bench { bypass: true, .. } => of_reads(args, schedule)?,
        #[cfg(target_arch = "x86_64")]
        args::Bench { translation: true, .. } => of_translations(args, schedule)?,
        args::Bench { kernel: true, .. } => in_kernel(args, schedule)?,
        _ => in_glibc(args, schedule)?,
    };
    ensure!(failures.is_empty(), "some trials failed:\n{}", Vec::from_iter(failures).join("\n"));
    Ok(())
}

/// Shows the report, and returns its failures.
fn of_reads(args: &args::Bench, schedule: Schedule) -> Result<BTreeSet<String>> {
    let sizes = distinct(&args.sizes).into_iter().collect();
    let request = bypass::Request { sizes, queue_depth: args.queue_depth, schedule };
    let report = bypass::run(&request, &mut progress::Reporter::default())?;
    show(&args.format, &report, || summary::bypass_bench(&report))?;
    let failed = |row: &bypass::Row| Some(format!("{}: {}", row.method, row.failure.as_ref()?));
    Ok(report.results.iter().filter_map(failed).collect())
}

/// Shows the report, and returns its failures.
#[cfg(target_arch = "x86_64")]
fn of_translations(args: &args::Bench, schedule: Schedule) -> Result<BTreeSet<String>> {
    use crate::bench::translation;

    let report = translation::run(schedule, &mut progress::Reporter::default())?;
    show(&args.format, &report, || summary::translation_bench(&report))?;
    let failed = |row: &translation::Row| Some(format!("{}: {}", row.path, row.failure.as_ref()?));
    Ok(report.results.iter().filter_map(failed).collect())
}

/// Shows the report, and returns its failures.
fn in_kernel(args: &args::Bench, schedule: Schedule) -> Result<BTreeSet<String>> {
    let mut thread_counts = distinct(&args.threads);
    if thread_counts.is_empty() {
        thread_counts.insert(affinity::allowed()?.len());
    }
    let mut cases = Vec::new();
    for workload in or_all(&args.workloads) {
        let counts = if workload.is_bystander() { &[1].into() } else { &thread_counts };
        cases.extend(counts.iter().map(|&threads| kernel::Case { workload, threads }));
    }
    let policies = or_all(&args.policies).into_iter().collect();
    let request = kernel::Request { cases, policies, schedule };
    let report = kernel::run(&request, &mut progress::Reporter::default())?;
    show(&args.format, &report, || summary::kernel_bench(&report))?;
    let failed = |row: &kernel::Row| {
        Some(format!("{} under {}: {}", row.case.workload, row.policy, row.failure.as_ref()?))
    };
    Ok(report.results.iter().filter_map(failed).collect())
}

/// Shows the report, and returns its failures.
fn in_glibc(args: &args::Bench, schedule: Schedule) -> Result<BTreeSet<String>> {
    let mut thread_counts = distinct(&args.threads);
    if thread_counts.is_empty() {
        thread_counts.extend(DEFAULT_THREADS);
        thread_counts.insert(affinity::allowed()?.len());
    }
    let mut cases = Vec::new();
    for threads in thread_counts {
        for lines in distinct(&args.lines) {
            let case = |think_ns| Case { threads, lines, think_ns };
            cases.extend(distinct(&args.think_ns).into_iter().map(case));
        }
    }
    let request = Request { contenders: contenders(args)?, cases, kind: args.kind, schedule };
    let report = bench::run(&request, &mut progress::Reporter::default())?;
    show(&args.format, &report, || summary::bench(&report))?;
    let failed = |row: &bench::Row| Some(format!("{}: {}", row.policy, row.failure.as_ref()?));
    Ok(report.results.iter().filter_map(failed).collect())
}

pub fn worker(job: &str, in_kernel: bool, of_reads: bool) -> Result<()> {
    const FOREIGN: &str = "only bench gives out jobs";
    // A deadlocked trial would otherwise outlive an interrupted benchmark.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let outcome = if of_reads {
        serde_json::to_string(&bypass::worker::run(&serde_json::from_str(job).context(FOREIGN)?)?)
    } else if in_kernel {
        serde_json::to_string(&kernel::worker::run(&serde_json::from_str(job).context(FOREIGN)?)?)
    } else {
        serde_json::to_string(&worker::run(&serde_json::from_str(job).context(FOREIGN)?)?)
    };
    print(&(outcome? + "\n"))
}
