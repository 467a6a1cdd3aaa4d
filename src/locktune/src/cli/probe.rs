// SPDX-License-Identifier: MIT
//! `locktune probe`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{self, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use locktune_core::planner;
use locktune_core::profile::Profile;
use locktune_system::machine::Machine;
use locktune_system::probe::workload::{Target, Workload};
use locktune_system::probe::{self, Part, latency};
use locktune_system::trace::Route;
use locktune_system::{files, latest};

use super::args::{Selected, seconds};
use super::output::{check_output, deliver, print, warn};
use super::{progress, values};
use crate::{exercise, stacks, text};

#[derive(Args)]
pub struct Probe {
    /// Write the profile here and the summary to stdout [default: on a terminal, only the summary;
    /// otherwise the profile to stdout and the summary to stderr]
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
    /// Contend the kernel's locks with built-in workloads, for a machine that has no load yet. They
    /// keep every CPU busy, each for 2 s or for --duration
    #[arg(long, conflicts_with_all = ["selected", "command"])]
    exercise: bool,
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
    ensure!(
        !args.exercise || parts.contains(&Part::Locks),
        "--exercise is for the locks, which --only leaves out"
    );
    let watches = parts.iter().any(|&part| part != Part::Latency);
    let target = match args.selected.find(machine)? {
        Some(selection) => Some(Target::Running(selection)),
        None if !args.command.is_empty() => Some(Target::Command(args.command)),
        None if watches && args.duration.is_some() => Some(Target::Machine),
        None => parts.contains(&Part::Locks).then_some(Target::Machine),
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
    let progress = &mut progress::Reporter::default();
    let mut profile = if args.exercise {
        exercise::probe(
            machine,
            request,
            args.duration.unwrap_or(exercise::DEFAULT_TIME),
            progress,
        )?
    } else {
        probe::run(machine, &request, progress)?
    };

    if let Some(failure) = profile.workload.as_ref().and_then(|workload| workload.failure.as_ref())
    {
        warn(&format!("the command failed ({failure}), so the profile may not show its real work"));
    }
    let (document, summary) = (profile.to_json()?, text::profile(&profile));
    let path = latest::remember(machine, &mut profile).unwrap_or_else(|error| {
        warn(&format!("the profile is not remembered for apply and top: {error:#}"));
        None
    });
    let is_remembered = path.is_some();
    let outlook = parts.contains(&Part::Locks).then(|| outlook(&profile, is_remembered)).flatten();
    let summary = summary + &outlook.unwrap_or_default();
    if args.output.is_none() && io::stdout().is_terminal() && is_remembered {
        print(&summary)?;
    } else {
        deliver(args.output.as_deref(), &document, &summary)?;
    }
    if let Some(path) = &args.folded {
        files::write(path, stacks::folded(&profile).as_bytes())?;
    }
    if let Some(path) = &args.pprof {
        files::write(path, &stacks::pprof(&profile)?)?;
    }
    Ok(())
}

/// Returns the last lines of the summary, which say what to do next.
fn outlook(profile: &Profile, is_remembered: bool) -> Option<String> {
    let plan = planner::plan(profile).ok()?;
    let apply = if is_remembered {
        "locktune apply, which shows the reasons and asks; then locktune top under your load."
    } else {
        "locktune plan PROFILE -o plan.toml, and then locktune apply plan.toml."
    };
    Some(format!("\n{}", text::outlook::in_short(profile, &plan, apply)))
}
