// SPDX-License-Identifier: MIT
//! `locktune bench`. This module compares the policies with glibc on one contended pthread lock.
//!
//! [`kernel`] compares them with the stock kernel's locks, [`bypass`] compares ways to make system
//! calls, and [`translation`] times translated code.

pub mod bypass;
pub mod kernel;
mod process;
mod pthread;
mod report;
mod rounds;
pub mod text;
pub(crate) mod threads;
#[cfg(target_arch = "x86_64")]
pub mod translation;
mod trial;
pub mod worker;

use anyhow::Result;
use locktune_system::components::pthread::places::Places;
use locktune_system::machine::Machine;
use locktune_system::progress::Progress;
use serde::Serialize;

pub use self::process::WORKER_COMMAND;
pub use self::pthread::Primitive;
pub use self::report::{Report, Row};
pub use self::rounds::{Comparison, Conditions, Schedule, Speeds};
pub use self::trial::{BASELINE, Contender};
use self::worker::Job;

/// One combination of the pthread benchmark's parameters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Case {
    pub threads: usize,
    /// The number of shared cache lines that a critical section writes.
    pub lines: usize,
    /// The time that a thread works between critical sections, in nanoseconds.
    pub think_ns: u64,
    /// The percentage of an rwlock's sections that only read.
    pub readers: u8,
}

/// The options of the pthread benchmark.
pub struct Request {
    /// The policies and libraries to compare with glibc, which is always run.
    pub contenders: Vec<Contender>,
    pub cases: Vec<Case>,
    pub kind: Primitive,
    pub schedule: Schedule,
}

/// Runs every contender in every case. A contender whose trial fails gets a row with the error.
pub fn run(machine: &Machine, request: &Request, progress: &mut dyn Progress) -> Result<Report> {
    let &Request { ref cases, kind, schedule, .. } = request;
    let places = Places::new(&[], &machine.topology()?);
    let contenders = [&[Contender::Glibc], &request.contenders[..]].concat();
    let think_step_ns = worker::ns_per_think_step();

    let results = schedule.run(&vec![contenders.len(); cases.len()], progress, |case, who| {
        let Case { threads, lines, think_ns, readers } = cases[case];
        let think_steps = (think_ns as f64 / think_step_ns).ceil() as u64;
        let duration = schedule.duration;
        let job = Job { kind, threads, lines, think_steps, readers, duration, library: None };
        Ok(trial::run(machine, &contenders[who], job, &places))
    })?;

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
    Ok(Report { conditions: schedule.conditions(machine)?, kind, think_step_ns, results: rows })
}
