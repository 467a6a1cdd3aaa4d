// SPDX-License-Identifier: MIT
//! Compares the policies with glibc on one contended lock.
//!
//! A machine's speed drifts, so a contender is compared only with the glibc trial that ran beside
//! it, in an order that is shuffled afresh each time.

mod pthread;
mod report;
mod trial;
pub mod worker;

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

pub use self::pthread::Primitive;
pub use self::report::{Report, Row};
use self::trial::Trial;
pub use self::trial::{BASELINE, Contender, WORKER_COMMAND};
use self::worker::Job;
use crate::machine::topology::Topology;
use crate::machine::{Sysroot, affinity, kernel};
use crate::preload::places::Places;
use crate::probe::Progress;
use crate::profile::Origin;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Case {
    pub threads: usize,
    /// Shared cache lines that a section writes.
    pub lines: usize,
    /// Work between sections.
    pub think_ns: u64,
}

pub struct Request {
    /// Besides glibc.
    pub contenders: Vec<Contender>,
    pub cases: Vec<Case>,
    pub kind: Primitive,
    pub rounds: usize,
    pub duration: Duration,
}

fn shuffled(count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..count).collect();
    fastrand::shuffle(&mut order);
    order
}

pub fn run(request: &Request, progress: &mut dyn Progress) -> Result<Report> {
    let Request { cases, kind, rounds, duration, .. } = request;
    let root = Sysroot::live();
    let places = Places::new(&[], &Topology::read(&root)?);
    let contenders = [&[Contender::Glibc], &request.contenders[..]].concat();
    let ns_per_step = worker::ns_per_think_step();

    let total = rounds * cases.len() * contenders.len();
    progress.begin(&format!("running {total} trials of {duration:?}"), true);
    // By case and contender. After a failure, that contender sits the case out.
    let mut results: Vec<Vec<Result<Vec<Trial>, String>>> =
        vec![vec![Ok(Vec::new()); contenders.len()]; cases.len()];
    let schedule = (0..*rounds)
        .flat_map(|_| shuffled(cases.len()))
        .flat_map(|case| shuffled(contenders.len()).into_iter().map(move |who| (case, who)));
    for (done, (case, who)) in schedule.enumerate() {
        progress.advance(done as f64 / total as f64);
        let Ok(trials) = &mut results[case][who] else { continue };
        let Case { threads, lines, think_ns } = cases[case];
        let think_steps = (think_ns as f64 / ns_per_step).ceil() as u64;
        let job =
            Job { kind: *kind, threads, lines, think_steps, duration: *duration, library: None };
        match trial::run(&contenders[who], job, &places) {
            Ok(trial) => trials.push(trial),
            Err(error) => results[case][who] = Err(format!("{error:#}")),
        }
    }

    let mut rows = Vec::new();
    for (&case, results) in cases.iter().zip(&results) {
        let baseline = results[0].as_deref().unwrap_or_default();
        for (contender, trials) in contenders.iter().zip(results) {
            let policy = contender.to_string();
            rows.push(match trials {
                Ok(trials) => Row::of(policy, case, trials, baseline),
                Err(why) => Row { policy, case, failure: Some(why.clone()), ..Row::default() },
            });
        }
    }
    Ok(Report {
        origin: Origin::Measured,
        cpu_model: kernel::cpu_model(&root),
        cpus: affinity::allowed()?.len(),
        kind: *kind,
        rounds: *rounds,
        duration_s: duration.as_secs_f64(),
        results: rows,
    })
}
