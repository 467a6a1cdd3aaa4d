// SPDX-License-Identifier: MIT
//! The `bench` command.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::{args, print, progress, show};
use crate::bench::{self, Case, Contender, Request, worker};
use crate::lock::Policy;
use crate::machine::affinity;
use crate::preload::library;
use crate::summary;

const DEFAULT_THREADS: [usize; 3] = [1, 2, 8];

fn contenders(args: &args::Bench) -> Result<Vec<Contender>> {
    let policies = if args.policies.is_empty() { Policy::value_variants() } else { &args.policies };
    let mut contenders: Vec<_> = distinct(policies).into_iter().map(Contender::Policy).collect();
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

pub fn bench(args: &args::Bench) -> Result<()> {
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
    let request = Request {
        contenders: contenders(args)?,
        cases,
        kind: args.kind,
        rounds: args.rounds,
        duration: args.duration,
    };
    let report = bench::run(&request, &mut progress::Reporter::default())?;
    show(&args.format, &report, || summary::bench(&report))?;
    let failed = |row: &bench::Row| Some(format!("{}: {}", row.policy, row.failure.as_ref()?));
    let failures: BTreeSet<_> = report.results.iter().filter_map(failed).collect();
    ensure!(failures.is_empty(), "some trials failed:\n{}", Vec::from_iter(failures).join("\n"));
    Ok(())
}

pub fn worker(job: &str) -> Result<()> {
    let outcome = worker::run(&serde_json::from_str(job).context("only bench gives out jobs")?)?;
    print(&(serde_json::to_string(&outcome)? + "\n"))
}
