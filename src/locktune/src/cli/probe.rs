// SPDX-License-Identifier: MIT
//! `locktune probe`.

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use locktune_system::files;
use locktune_system::machine::Machine;
use locktune_system::probe::workload::{Target, Workload};
use locktune_system::probe::{self, Part, latency};
use locktune_system::trace::Route;

use super::args::{Selected, seconds};
use super::output::{check_output, deliver, warn};
use super::{progress, values};
use crate::{stacks, text};

#[derive(Args)]
pub struct Probe {
    /// Write the profile here and the summary to stdout [default: the profile to stdout and the
    /// summary to stderr]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Measure only these parts
    #[arg(long, value_name = "PARTS", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = values::part())]
    only: Vec<Part>,
    /// Watch for this many seconds: the whole machine, unless a process or command is given
    /// [default: 5, or until COMMAND ends]
    #[arg(long, value_name = "S", value_parser = seconds)]
    duration: Option<Duration>,
    /// Seconds to spend on the latency matrix [default: 8]
    #[arg(long, value_name = "S", value_parser = seconds)]
    latency_budget: Option<Duration>,
    /// Also time isolated and nohz_full CPUs, which interrupts the work that they run
    #[arg(long)]
    isolated_cpus: bool,
    /// The loader for the eBPF probes
    #[arg(long, default_value = "auto", ignore_case = true)]
    #[arg(value_parser = values::route())]
    tracer: Route,
    /// Also write the waiters' and holders' stacks to this file, folded for flame graph tools
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
    /// Also write them to this file in pprof's format
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
    #[command(flatten)]
    selected: Selected,
    /// Run and watch this command; its output goes to stderr
    #[arg(last = true, conflicts_with = "selected")]
    command: Vec<OsString>,
}

pub fn probe(machine: &Machine, args: Probe) -> Result<()> {
    let outputs = Vec::from_iter([&args.output, &args.folded, &args.pprof].into_iter().flatten());
    for (earlier, &output) in outputs.iter().enumerate() {
        check_output(Some(output), [])?;
        let is_same = |other: &&PathBuf| path::absolute(other).ok() == path::absolute(output).ok();
        ensure!(
            !outputs[..earlier].iter().any(is_same),
            "{} is given for two outputs",
            output.display()
        );
    }
    let wants_stacks = args.folded.is_some() || args.pprof.is_some();
    let parts = if args.only.is_empty() { &Part::ALL[..] } else { &args.only };
    ensure!(
        !wants_stacks || parts.contains(&Part::Locks),
        "stacks come with the locks, which --only leaves out"
    );
    let watches = parts.iter().any(|&part| part != Part::Latency);
    let target = match args.selected.find(machine)? {
        Some(selection) => Some(Target::Running(selection)),
        None if !args.command.is_empty() => Some(Target::Command(args.command)),
        None if watches && args.duration.is_some() => Some(Target::Machine),
        None => (wants_stacks || args.only.contains(&Part::Locks)).then_some(Target::Machine),
    };
    // With no workload to watch, `--duration` can only be meant for the latency matrix.
    let latency_budget = args.latency_budget.or(args.duration.filter(|_| target.is_none()));
    let request = probe::Request {
        parts: parts.to_vec(),
        workload: target.map(|target| Workload { target, duration: args.duration }),
        latency_budget: latency_budget.unwrap_or(latency::DEFAULT_BUDGET),
        isolated_cpus: args.isolated_cpus,
        route: args.tracer,
    };
    let profile = probe::run(machine, &request, &mut progress::Reporter::default())?;

    if let Some(failure) = profile.workload.as_ref().and_then(|workload| workload.failure.as_ref())
    {
        warn(&format!("the command failed ({failure}), so the profile may not show its real work"));
    }
    deliver(args.output.as_deref(), &profile.to_json()?, &text::profile(&profile))?;
    if let Some(path) = &args.folded {
        files::write(path, stacks::folded(&profile).as_bytes())?;
    }
    if let Some(path) = &args.pprof {
        files::write(path, &stacks::pprof(&profile)?)?;
    }
    Ok(())
}
