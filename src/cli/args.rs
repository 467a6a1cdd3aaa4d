// SPDX-License-Identifier: MIT
//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand, ValueEnum};

use crate::abis;
use crate::bench::kernel::Workload;
use crate::bench::{Primitive, WORKER_COMMAND, bypass};
use crate::lock::Policy;
use crate::probe::Part;
use crate::trace::Route;

/// Measures a many-core Linux server and tunes its locks, reversibly
#[derive(Parser)]
#[command(name = "locktune", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// The commands that people type, for the completions and the man pages.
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
    Probe(Probe),
    /// Find the cheapest ring of CPUs for a saved latency matrix
    Order(Order),
    /// Choose a policy for each lock in a profile, with reasons
    Plan(Plan),
    /// Try candidates against stock on a real load, and write a plan of the winners
    Tune(Box<super::tune::Tune>),
    /// Compile and cache the kernel modules, and print their folder; or package a kernel with ABIS
    Build(super::build::Build),
    /// Make the running kernel match a plan
    Apply(super::kernel::Apply),
    /// Keep what apply --confirm-within changed
    Confirm,
    /// Undo apply, even one that was interrupted, and drop a persisted plan
    Revert,
    /// Apply or undo the persisted plan; the init system runs this at boot and at shutdown
    Boot {
        /// Which of the two it is
        #[arg(ignore_case = true)]
        moment: super::kernel::Moment,
    },
    /// Run a program with tuned pthread locks
    ///
    /// With neither a plan nor a policy, its locks are stock until `locktune switch` changes them.
    Run(Run),
    /// Change the policies of a program that run started, or ABIS for any process
    Switch(Switch),
    /// Compare the policies with glibc's locks, or with the kernel's; or try Userspace Bypass
    Bench(Bench),
    #[command(name = WORKER_COMMAND, hide = true)]
    BenchWorker {
        job: String,
        #[arg(long)]
        kernel: bool,
        #[arg(long)]
        bypass: bool,
    },
    #[command(name = crate::apply::service::COMMAND, hide = true)]
    BypassService {
        #[arg(required = true)]
        executables: Vec<PathBuf>,
    },
    #[command(name = crate::apply::guard::COMMAND, hide = true)]
    Guard,
    #[command(name = crate::tune::keeper::COMMAND, hide = true)]
    TuneKeeper,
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

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Probe {
    /// Write the profile here and the summary to stdout [default: the profile to stdout and the
    /// summary to stderr]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Measure only these parts
    #[arg(long, value_name = "PARTS", value_delimiter = ',', ignore_case = true)]
    pub only: Vec<Part>,
    /// Watch for this many seconds: the whole machine, unless a process or command is given
    /// [default: 5, or until COMMAND ends]
    #[arg(long, value_name = "S", value_parser = seconds)]
    pub duration: Option<Duration>,
    /// Seconds to spend on the latency matrix [default: 8]
    #[arg(long, value_name = "S", value_parser = seconds)]
    pub latency_budget: Option<Duration>,
    /// What loads the eBPF probes
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub tracer: Route,
    /// Watch this process and its descendants
    #[arg(long, conflicts_with = "command")]
    pub pid: Option<u32>,
    /// Run and watch this command; its output goes to stderr
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Plan {
    /// A profile from probe
    pub profile: PathBuf,
    /// Write the plan here and the forecasts to stdout [default: the plan to stdout and the
    /// forecasts to stderr]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Plan the workload's locks for another machine: its latency matrix, or its profile
    #[arg(long, value_name = "MATRIX")]
    pub on: Option<PathBuf>,
    /// That machine's NUMA nodes [default: as in its profile]
    #[arg(long, value_name = "N", requires = "on", value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub nodes: Option<u32>,
    /// The threads that would contend there [default: one for each CPU, if that is so here]
    #[arg(long, value_name = "N", requires = "on", value_parser = within(2, 16_384))]
    pub threads: Option<usize>,
}

#[derive(Args)]
#[group(multiple = false)]
pub struct Choice {
    /// Give each user lock in this plan its policy, and leave the others stock
    #[arg(long, value_name = "FILE")]
    pub plan: Option<PathBuf>,
    /// Give every lock this policy
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub policy: Option<Policy>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub choice: Choice,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").args(["plan", "policy", "abis"]).required(true)))]
pub struct Switch {
    /// The program or any of its descendants; all of them are switched
    pub pid: u32,
    #[command(flatten)]
    pub choice: Choice,
    /// Change only this lock, as status names it
    #[arg(long, value_name = "NAME", conflicts_with = "plan")]
    pub lock: Option<String>,
    /// Overrule the plan's ABIS setting. The process need not come from run
    #[arg(long, value_name = "CHOICE", ignore_case = true, conflicts_with = "lock")]
    pub abis: Option<abis::Choice>,
}

#[derive(Args)]
pub struct Bench {
    /// Compare the kernel's locks. Needs root: it loads the module, and unloads it afterwards
    #[arg(long, conflicts_with_all = ["against", "lines", "think_ns", "kind"])]
    pub kernel: bool,
    /// Compare native, bypassed and io_uring reads. Bypassing needs root and the module, like --kernel
    #[arg(long, conflicts_with_all = ["kernel", "workloads", "policies", "against", "threads", "lines", "think_ns", "kind"])]
    pub bypass: bool,
    /// Time Userspace Bypass's translated code against the original, in user mode
    #[arg(long, conflicts_with_all = ["kernel", "bypass", "sizes", "queue_depth", "workloads", "policies", "against", "threads", "lines", "think_ns", "kind"])]
    pub translation: bool,
    /// Bytes in each read
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "64,512,4096")]
    #[arg(requires = "bypass", value_parser = within(8, bypass::MAX_SIZE as u64))]
    pub sizes: Vec<usize>,
    /// Reads in each of io_uring's batches
    #[arg(long, value_name = "N", default_value = "128", requires = "bypass")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1024))]
    pub queue_depth: u32,
    /// The kernel workloads [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', ignore_case = true)]
    #[arg(requires = "kernel")]
    pub workloads: Vec<Workload>,
    /// What to compare with glibc, or with the stock kernel [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', ignore_case = true)]
    pub policies: Vec<Policy>,
    /// Also compare this preload library; may be repeated
    #[arg(long, value_name = "NAME=LIBRARY", value_parser = named_path)]
    pub against: Vec<(String, PathBuf)>,
    /// Numbers of threads [default: 1, 2, 8 and one for each CPU; with --kernel, only the last]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = within(1, 16_384))]
    pub threads: Vec<usize>,
    /// Numbers of shared cache lines that a section writes
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "1,16,64")]
    #[arg(value_parser = within(0, 1 << 20))]
    pub lines: Vec<usize>,
    /// Nanoseconds of work between sections
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "100")]
    #[arg(value_parser = clap::value_parser!(u64).range(..=1_000_000))]
    pub think_ns: Vec<u64>,
    /// The kind of pthread lock
    #[arg(long, default_value = "mutex", ignore_case = true)]
    pub kind: Primitive,
    /// How many times each trial is run
    #[arg(long, value_name = "N", default_value = "5", value_parser = within(1, 10_000))]
    pub rounds: usize,
    /// Seconds for each trial [default: 0.1; with --kernel or --bypass, 1]
    #[arg(long, value_name = "S", value_parser = seconds, hide_default_value = true)]
    #[arg(default_value = "0.1", default_value_if("kernel", "true", "1"))]
    #[arg(default_value_if("bypass", "true", "1"))]
    pub duration: Duration,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Order {
    /// Latencies in nanoseconds, full or triangular, with or without CPU ids; or a profile
    pub matrix: PathBuf,
    /// What searches for the ring
    #[arg(long, default_value = "auto", ignore_case = true)]
    pub solver: SolverChoice,
    /// Seconds for OR-Tools to search [default: up to 1, by the number of CPUs]
    #[arg(long, value_name = "S", value_parser = seconds)]
    pub solver_time: Option<Duration>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SolverChoice {
    /// OR-Tools if it is installed
    Auto,
    /// OR-Tools, starting from the built-in result
    Ortools,
    /// The built-in search alone
    Builtin,
}

pub fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

fn named_path(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
    parts.map(|(name, path)| (name.into(), path.into())).ok_or("expected NAME=LIBRARY")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 0.001), ("s", 1.0), ("min", 60.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let read = |(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size);
    let number = units.into_iter().find_map(read);
    let seconds = number.filter(|seconds| (0.01..=604_800.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected seconds, from 0.01 to 604800, or a time such as 5m")
}
