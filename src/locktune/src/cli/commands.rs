// SPDX-License-Identifier: MIT
//! The list of commands.

use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use locktune_system::components::bypass::coverage::Planned;
use locktune_system::components::bypass::service;
use locktune_system::services;
use locktune_system::transaction::guard;

use super::args::{Format, seconds};

/// Measures a many-core Linux server and tunes its locks, reversibly
#[derive(Parser)]
#[command(name = "locktune", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// Returns the command line without its hidden commands, for the completions and the man pages.
pub fn public_commands() -> clap::Command {
    let all = Cli::command();
    let public = all.get_subcommands().filter(|command| !command.is_hide_set());
    let about = all.get_about().cloned().unwrap_or_default();
    let program = clap::Command::new("locktune").version(env!("CARGO_PKG_VERSION"));
    program.about(about).subcommand_required(true).subcommands(public.cloned())
}

#[derive(Subcommand)]
pub enum Command {
    /// Show what this machine permits, and the fix for each gap
    Doctor(Format),
    /// List the online CPUs with their cores, caches, nodes and packages
    Topology {
        /// Read sys/ from this folder, not from the running machine
        #[arg(long, value_name = "DIR", default_value = "/")]
        sysroot: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Measure the machine, and a workload's locks, system calls and TLB shootdowns
    ///
    /// The profile is remembered, for plan, apply, tune, top and report.
    Probe(super::probe::Probe),
    /// Find the cheapest ring of CPUs for a saved latency matrix
    Order(super::order::Order),
    /// Choose a policy for each lock in a profile, with reasons
    Plan(super::plan::Plan),
    /// Try candidates against stock on a real load, and write a plan of the winners
    Tune(Box<super::tune::Tune>),
    /// Compile and cache the kernel modules, and print their folder; or package a kernel with ABIS
    Build(super::build::Build),
    /// Torture each kernel component on this machine, undo that, and write a report to share
    ///
    /// It keeps every CPU busy for some minutes, and tunes only locks and processes of its own.
    Selftest(super::selftest::Selftest),
    /// Make the running kernel match a plan, and with --persist its services too
    ///
    /// Without a plan, it makes one from this machine's latest profile, shows it, and asks.
    Apply(super::apply::Apply),
    /// Keep what apply --confirm-within changed
    Confirm,
    /// Undo apply, even one that was interrupted, and drop a persisted plan and the services' drop-ins
    Revert,
    /// Apply or undo the persisted plan; the init system runs this at boot and at shutdown
    Boot {
        /// Whether the machine is starting or stopping
        #[arg(ignore_case = true)]
        moment: super::boot::Moment,
    },
    /// Run a program with tuned pthread locks
    ///
    /// With neither a plan nor a policy, its locks are stock until `locktune switch` changes them.
    Run(super::programs::Run),
    /// Change the policies of a program that run started, or ABIS for any process
    Switch(super::programs::Switch),
    /// Compare the policies with glibc's locks, or with the kernel's; or try Userspace Bypass
    Bench(super::bench::Bench),
    #[command(name = crate::bench::WORKER_COMMAND, hide = true)]
    BenchWorker {
        job: String,
        #[arg(long)]
        kernel: bool,
        #[arg(long)]
        bypass: bool,
    },
    #[command(name = service::COMMAND, hide = true)]
    BypassService {
        #[arg(required = true)]
        executables: Vec<Planned>,
    },
    #[command(name = services::start::COMMAND, hide = true)]
    PrepareService { unit: String },
    #[command(name = crate::exercise::COMMAND, hide = true)]
    Exercise {
        workload: crate::bench::kernel::Workload,
        #[arg(value_parser = seconds)]
        time: Duration,
    },
    #[command(name = guard::COMMAND, hide = true)]
    Guard,
    #[command(name = crate::tune::cleanup::COMMAND, hide = true)]
    TuneCleanup,
    /// Show what is loaded and which programs are tuned, with running totals
    Status(Format),
    /// Watch the locks and every component, switch policies, and compare before with after
    Top(super::watch::Top),
    /// Stream what top shows, as text, JSON lines, CSV or OpenMetrics
    Stat(super::watch::Stat),
    /// Write a profile, a plan or a recording as one HTML page, or compare two
    Report(super::report::Report),
    /// Print the completion script for a shell
    Completions {
        /// The shell that is to load it
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}
