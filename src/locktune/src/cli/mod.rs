// SPDX-License-Identifier: MIT
//! Reads the command line, and runs the command on the live machine.

mod apply;
mod args;
mod bench;
mod boot;
mod build;
mod commands;
mod latest;
mod order;
mod output;
mod plan;
mod probe;
mod programs;
mod progress;
mod report;
mod revert;
mod selftest;
mod tune;
mod values;
mod watch;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use locktune_core::catalogue;
use locktune_system::components::bypass::learning;
use locktune_system::machine::{Machine, Sysroot, topology};
use locktune_system::status::Status;
use locktune_system::{daemon, files, services, transaction};

pub use self::commands::public_commands;
use self::commands::{Cli, Command};
use self::output::{note, print, show, warn};
use crate::{doctor, text};

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    #[expect(clippy::disallowed_methods, reason = "everything else is given this machine")]
    let machine = Machine::live();
    match add_test_catalogue().and_then(|()| run(&machine, command)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            note(&format!("locktune: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Adds the locks in the file that `LOCKTUNE_TEST_CATALOGUE` names to the catalogue. The tests in
/// virtual machines describe the locks of their own kernel modules in this way.
fn add_test_catalogue() -> Result<()> {
    let Some(path) = env::var_os("LOCKTUNE_TEST_CATALOGUE") else { return Ok(()) };
    files::read(path.as_ref(), 1, catalogue::add_test_modules).context("LOCKTUNE_TEST_CATALOGUE")
}

fn run(machine: &Machine, command: Command) -> Result<()> {
    match command {
        Command::Doctor(format) => {
            let checks = doctor::examine(machine)?;
            show(&format, &serde_json::json!({ "checks": checks }), || text::checks(&checks))
        }
        Command::Topology { sysroot, format } => {
            let topology = topology::read(&Sysroot::new(sysroot))?;
            show(&format, &topology, || text::topology(&topology))
        }
        Command::Probe(args) => probe::probe(machine, args),
        Command::Order(args) => order::order(&args),
        Command::Plan(args) => plan::plan(machine, &args),
        Command::Tune(args) => tune::tune(machine, *args),
        Command::TuneCleanup => crate::tune::cleanup::run(),
        Command::Build(args) => build::build(machine, args),
        Command::Selftest(args) => selftest::selftest(machine, &args),
        Command::Apply(args) => apply::apply(machine, &args),
        Command::Confirm => transaction::guard::confirm(machine)
            .and_then(|()| print("Confirmed: the plan stays.\n")),
        Command::Guard => transaction::guard::run(machine),
        Command::Revert => revert::revert(machine),
        Command::Boot { moment } => boot::boot(machine, moment),
        Command::PrepareService { unit } => {
            services::start::prepare(machine, &unit).map(|why| why.iter().for_each(|why| warn(why)))
        }
        Command::Exercise { workload, time } => crate::exercise::run_workload(workload, time),
        Command::Run(args) => programs::run(machine, &args),
        Command::Switch(args) => programs::switch(machine, args),
        Command::Bench(args) => bench::bench(machine, &args),
        Command::BenchWorker { job, kernel, bypass } => {
            bench::worker(machine, &job, kernel, bypass)
        }
        Command::BypassService { executables } => {
            let ready = || daemon::announce_ready(c"locktune-bypass");
            learning::run(&machine.root, &executables, ready, &note)
        }
        Command::Status(format) => {
            let status = Status::read(machine)?;
            status.warnings.iter().for_each(|warning| warn(warning));
            show(&format, &status, || text::status(&status))
        }
        Command::Top(args) => watch::top(machine, &args),
        Command::Stat(args) => watch::stat(machine, &args),
        Command::Report(args) => report::report(machine, &args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut public_commands(), "locktune", &mut script);
            print(&String::from_utf8(script)?)
        }
    }
}
