// SPDX-License-Identifier: MIT
//! The commands. Data goes to stdout; progress and warnings go to stderr.

mod args;
mod bench;
mod build;
mod kernel;
mod plan;
mod programs;
mod progress;
mod report;
mod tune;
mod watch;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use serde::Serialize;

pub use self::args::public_commands;
use self::args::{Cli, Command, Format, SolverChoice};
use crate::apply::{self, status::Status};
use crate::machine::cpu::CpuId;
use crate::machine::kernel::Kernel;
use crate::machine::topology::Topology;
use crate::machine::{Sysroot, processes};
use crate::order::{Matrix, Quality, Search, matrix_file, ortools};
use crate::probe::workload::{Target, Workload};
use crate::probe::{self, Part, latency};
use crate::profile::{self, Profile};
use crate::{daemon, doctor, document, summary, text};

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(&format!("locktune: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    let root = Sysroot::live();
    match command {
        Command::Doctor(format) => {
            let checks = doctor::examine(&root, &Kernel::live())?;
            show(&format, &serde_json::json!({ "checks": checks }), || summary::checks(&checks))
        }
        Command::Topology { sysroot, format } => {
            let topology = Topology::read(&Sysroot::new(sysroot))?;
            show(&format, &topology, || summary::topology(&topology))
        }
        Command::Probe(args) => probe(args),
        Command::Order(args) => order(&args),
        Command::Plan(args) => plan::plan(&args),
        Command::Tune(args) => tune::tune(*args),
        Command::TuneKeeper => crate::tune::keeper::keep(),
        Command::Build(args) => build::build(args),
        Command::Apply(args) => kernel::apply(&args),
        Command::Confirm => {
            apply::guard::confirm().and_then(|()| print("Confirmed: the plan stays.\n"))
        }
        Command::Guard => apply::guard::stand(),
        Command::Revert => kernel::revert(),
        Command::Boot { moment } => kernel::boot(moment),
        Command::Run(args) => programs::run(&args),
        Command::Switch(args::Switch { pid, abis: Some(choice), .. }) => {
            programs::switch_abis(process(pid)?, choice)
        }
        Command::Switch(args) => programs::switch(args),
        Command::Bench(args) => bench::bench(&args),
        Command::BenchWorker { job, kernel, bypass } => bench::worker(&job, kernel, bypass),
        Command::BypassService { executables } => {
            crate::bypass::service::run(&executables, || daemon::announce_ready(c"locktune-bypass"))
        }
        Command::Status(format) => {
            let status = Status::read(&root)?;
            status.warnings.iter().for_each(|warning| warn(warning));
            show(&format, &status, || summary::status(&status))
        }
        Command::Top(args) => watch::top(&args),
        Command::Stat(args) => watch::stat(&args),
        Command::Report(args) => report::report(&args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut public_commands(), "locktune", &mut script);
            print(&String::from_utf8(script)?)
        }
    }
}

/// Returns false if the reader has all it wanted, as with `| head`.
fn try_print(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write to stdout"),
    }
}

fn print(text: &str) -> Result<()> {
    try_print(text).map(drop)
}

fn note(message: &str) {
    let _ = writeln!(io::stderr(), "{}", text::printable_lines(message));
}

fn warn(message: &str) {
    note(&format!("warning: {message}"));
}

fn show(format: &Format, data: &impl Serialize, as_text: impl FnOnce() -> String) -> Result<()> {
    print(&if format.json { serde_json::to_string_pretty(data)? + "\n" } else { as_text() })
}

/// The summary gets stdout only if the document does not.
fn deliver(output: Option<&Path>, document: &str, summary: &str) -> Result<()> {
    match output {
        Some(path) => document::write(path, document.as_bytes()).and_then(|()| print(summary)),
        None => {
            note(summary);
            print(document)
        }
    }
}

/// A saved matrix, and its profile if that is what the file holds.
fn read_matrix(path: &Path) -> Result<(Matrix, Option<Profile>)> {
    document::read(path, profile::MAX_FILE_MIB, |text| {
        if !text.trim_start().starts_with('{') {
            return Ok((matrix_file::parse(text)?, None));
        }
        let profile = Profile::parse(text)?;
        let latency = profile.latency.as_ref().context("the profile has no latency matrix")?;
        Ok((latency.matrix()?, Some(profile)))
    })
}

fn process(pid: u32) -> Result<u32> {
    processes::running(&Sysroot::live(), pid).with_context(|| format!("there is no process {pid}"))
}

fn probe(args: args::Probe) -> Result<()> {
    args.output.as_deref().map(document::check_writable).transpose()?;
    let parts = if args.only.is_empty() { Part::value_variants() } else { &args.only };
    let watches = parts.iter().any(|&part| part != Part::Latency);
    let target = match args.pid {
        Some(pid) => Some(Target::Process(process(pid)?)),
        None if !args.command.is_empty() => Some(Target::Command(args.command)),
        None if watches && args.duration.is_some() => Some(Target::Machine),
        None => args.only.contains(&Part::Locks).then_some(Target::Machine),
    };
    // With nothing to watch, a duration can only mean the matrix.
    let latency_budget = args.latency_budget.or(args.duration.filter(|_| target.is_none()));
    let request = probe::Request {
        parts: parts.to_vec(),
        workload: target.map(|target| Workload { target, duration: args.duration }),
        latency_budget: latency_budget.unwrap_or(latency::DEFAULT_BUDGET),
        route: args.tracer,
    };
    let profile = probe::run(&request, &mut progress::Reporter::default())?;

    if let Some(failure) = profile.workload.as_ref().and_then(|workload| workload.failure.as_ref())
    {
        warn(&format!("the command failed ({failure}), so the profile may not show its real work"));
    }
    deliver(args.output.as_deref(), &profile.to_json()?, &summary::profile(&profile))
}

fn order(args: &args::Order) -> Result<()> {
    #[derive(Serialize)]
    struct Output<'a> {
        order: &'a [CpuId],
        #[serde(flatten)]
        quality: &'a Quality,
    }

    let (matrix, _) = read_matrix(&args.matrix)?;
    if matrix.failed_pairs() > 0 {
        warn(&format!(
            "failed measurements (zero or missing) count as the slowest pair: {} of them",
            matrix.failed_pairs()
        ));
    }

    let mut search = Search::builtin(&matrix);
    if args.solver != SolverChoice::Builtin
        && let Err(error) = search.refine_with_ortools(args.solver_time)
    {
        let problem = format!("OR-Tools is unavailable: {error:#}");
        anyhow::ensure!(
            args.solver == SolverChoice::Auto,
            "{problem} (fix: {})",
            ortools::INSTALL_HINT
        );
        warn(&format!("{problem}; the built-in search stands alone"));
    }
    let (order, quality) = (&search.ring(), &search.quality());
    show(&args.format, &Output { order, quality }, || summary::order(&matrix, order, quality))
}
