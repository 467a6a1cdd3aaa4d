// SPDX-License-Identifier: MIT
//! Simulates one lock on the machine that a latency matrix describes, and shows the result beside
//! the model's forecast. `scripts/simulate` runs this, and `docs/simulator.md` is its manual.

mod engine;
mod machine;
mod options;

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use locktune_core::format::{duration, percent, printable, rate};
use locktune_core::lock::Kind;
use locktune_core::model::demand::Demand;
use locktune_core::model::{Forecast, Model};
use locktune_core::order::matrix_file;
use locktune_system::files;
use serde::Serialize;

use self::engine::Outcome;
use self::machine::Machine;
use self::options::{Lock, Options, Workload};

const MATRIX_LIMIT_MIB: u64 = 64;

#[derive(Serialize)]
struct Report {
    origin: &'static str,
    lock: Lock,
    cpus: usize,
    nodes: usize,
    #[serde(flatten)]
    workload: Workload,
    parameters: Vec<String>,
    /// The model's gain over the stock lock, or `None` for a baseline or a pthread lock.
    forecast: Option<f64>,
    /// The model's throughput. Unlike the gain, it needs no measurement of glibc's mutex.
    forecast_ops_per_s: Option<f64>,
    #[serde(flatten)]
    outcome: Outcome,
}

fn forecast(options: &Options, machine: &Machine, cpus: usize) -> Result<Option<Forecast>> {
    let Some(policy) = options.policy().filter(|_| cpus > 1) else { return Ok(None) };
    let Workload { lines, overlap, work_ns, think_ns, identities, .. } = options.workload;
    let sleeps = options.kind() != Kind::Spinlock;
    let fetches = lines.div_ceil(overlap);
    let demand = match options.is_pthread() {
        true => Demand::in_program(cpus, fetches, work_ns, think_ns),
        false => Demand {
            identities: identities.into(),
            ..Demand::in_kernel(sleeps, cpus, fetches, work_ns, think_ns)
        },
    };
    let mut fabric = machine.fabric(cpus)?;
    fabric.in_guest = options.guest;
    Ok(Some(Model([demand; 3]).forecast(policy, &fabric)))
}

fn simulate(options: &Options) -> Result<Report> {
    let reading = files::read(&options.matrix, MATRIX_LIMIT_MIB, matrix_file::read)?;
    reading.notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
    let size = reading.matrix.size();
    let cpus = options.cpus.map_or(size, |cpus| cpus as usize);
    ensure!(cpus <= size, "--cpus is {cpus}, but the matrix has only {size}");
    let nodes = options.nodes as usize;
    let machine = Machine::new(&reading.matrix, options.costs.scale_transfers, nodes)?;

    let forecast = forecast(options, &machine, cpus)?;
    let parameters: Vec<_> = match forecast.filter(|_| options.planned) {
        Some(Forecast { parameters, .. }) => {
            parameters.given().map(|(key, value, _)| format!("{key} {value}")).collect()
        }
        None => options.parameter.iter().map(|setting| setting.replace('=', " ")).collect(),
    };
    Ok(Report {
        origin: "simulated",
        lock: options.lock,
        cpus,
        nodes,
        workload: options.workload,
        forecast: forecast.filter(|_| !options.is_pthread()).map(|forecast| forecast.gain),
        forecast_ops_per_s: forecast.map(|forecast| forecast.acquisitions_per_s.round()),
        outcome: engine::run(options, &machine, cpus, &parameters)?,
        parameters,
    })
}

fn text(Report { outcome, forecast, cpus, .. }: &Report) -> String {
    let Outcome { ops_per_s, fairness, mean_wait_ns, max_wait_ns, .. } = *outcome;
    let mut lines = vec![
        format!("Simulated on {cpus} CPUs: {} sections, fairness {fairness:.2}", rate(ops_per_s)),
        format!("Waits: {} on average, {} at most", duration(mean_wait_ns), duration(max_wait_ns)),
    ];
    lines.extend(forecast.map(|gain| format!("Forecast: {gain:.2}x the stock lock (modelled)")));
    lines.extend(outcome.counters.iter().map(|counters| format!("Counters: {counters}")));
    lines.push("\nThe busiest cache lines, with their transfers for each section:".into());
    lines.extend(outcome.hot_lines.iter().map(|line| {
        let (busy, transfers) = (percent(line.busy_share), line.transfers_per_section);
        format!("{busy:>6} {transfers:6.2}  {}+{}, by {}", line.memory, line.offset, line.code)
    }));
    lines.push("\nWhere the holder waits for memory, for each section:".into());
    let stalls = outcome.holder_stalls.iter();
    lines.extend(stalls.map(|stall| format!("{:7.1} ns  {}", stall.ns_per_section, stall.code)));
    lines.join("\n")
}

fn run(options: &Options) -> Result<()> {
    let report = simulate(options)?;
    let shown = if options.json { serde_json::to_string_pretty(&report)? } else { text(&report) };
    Ok(writeln!(stdout(), "{shown}")?)
}

/// Returns why the options contradict each other, if they do.
fn conflict(options: &Options) -> Option<String> {
    let Some(policy) = options.policy() else {
        let is_tuned = options.kind.is_some() || options.planned || !options.parameter.is_empty();
        return is_tuned.then(|| "--kind, --planned and --parameter are for policies".into());
    };
    if options.is_pthread() {
        let is_varied =
            options.planned || !options.parameter.is_empty() || options.workload.identities > 1;
        return is_varied
            .then(|| "--planned, --parameter and --identities are for kernel locks".into());
    }
    let kind = options.kind();
    (!policy.kernel_kinds().contains(&kind)).then(|| format!("{policy} does not fit a {kind}"))
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(conflict) = conflict(&options) {
        Options::command().error(ErrorKind::ArgumentConflict, conflict).exit();
    }
    let Err(error) = run(&options) else { return ExitCode::SUCCESS };
    eprintln!("simulate: {}", printable(&format!("{error:#}")));
    ExitCode::FAILURE
}
