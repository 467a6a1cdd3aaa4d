// SPDX-License-Identifier: MIT
//! The commands. Data goes to stdout; progress and warnings go to stderr.

mod args;
mod bench;
mod build;
mod kernel;
mod order;
mod plan;
mod probe;
mod programs;
mod progress;
mod report;
mod tune;
mod watch;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::fs::FileType;
use rustix::io::Errno;
use serde::Serialize;

pub use self::args::public_commands;
use self::args::{Cli, Command, Format};
use crate::apply::{self, status::Status};
use crate::machine::kernel::Kernel;
use crate::machine::topology::Topology;
use crate::machine::{Sysroot, processes};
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
        Command::Probe(args) => probe::probe(args),
        Command::Order(args) => order::order(&args),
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

/// Whether a write to stdout failed only because the pipe, socket or terminal has no other end.
fn reader_has_gone(error: &io::Error) -> bool {
    match Errno::from_io_error(error) {
        Some(Errno::PIPE | Errno::CONNRESET) => true,
        // From a file, the same error means that the output was lost.
        Some(Errno::IO) => rustix::fs::fstat(io::stdout())
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice),
        _ => false,
    }
}

/// Returns false if nobody reads any more, as after `| head` or when the terminal has gone.
fn try_print(text: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if reader_has_gone(&error) => Ok(false),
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

/// Fails now, before any long work, if `output` cannot be written or would replace an input.
fn check_output<'a>(
    output: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let Some(output) = output else { return Ok(()) };
    let real = output.canonicalize().ok().filter(|real| real.is_file());
    ensure!(
        real.is_none() || inputs.into_iter().all(|input| input.canonicalize().ok() != real),
        "{} is an input; choose another file to write",
        output.display()
    );
    document::check_writable(output)
}

fn process(pid: u32) -> Result<u32> {
    processes::running(&Sysroot::live(), pid).with_context(|| format!("there is no process {pid}"))
}
