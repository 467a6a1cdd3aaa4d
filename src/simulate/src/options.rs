// SPDX-License-Identifier: MIT
//! The command line: which lock to simulate, under what load, and at what costs.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum, value_parser};
use locktune_core::lock::Kind;
use locktune_core::policy::Policy;
use serde::Serialize;

/// Runs the lock module's or the pthread library's own code, or a baseline, on simulated CPUs.
#[derive(Parser)]
#[command(name = "scripts/simulate")]
pub struct Options {
    /// A latency matrix, in any format that `locktune order` reads
    pub matrix: PathBuf,
    #[arg(long)]
    pub lock: Lock,
    /// The stock lock behind a policy [default: pthread for auto and stock, a mutex for cst, and
    /// otherwise a spinlock]
    #[arg(long)]
    pub kind: Option<StockLock>,
    /// Use the first N CPUs of the matrix [default: all]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub cpus: Option<u32>,
    /// The NUMA nodes of the whole machine
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=64))]
    pub nodes: u32,
    /// Give a policy the parameters that `locktune plan` would, and not its defaults
    #[arg(long)]
    pub planned: bool,
    /// Set one of a policy's parameters, such as batch=8
    #[arg(long, value_name = "KEY=N", conflicts_with = "planned")]
    pub parameter: Vec<String>,
    /// Run a kernel policy as in a guest with paravirtual spinlocks
    #[arg(long)]
    pub guest: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[arg(long, env = "LOCKTUNE_SIMULATOR", hide = true)]
    engine: PathBuf,
    #[command(flatten, next_help_heading = "Workload")]
    pub workload: Workload,
    #[command(flatten, next_help_heading = "Costs")]
    pub costs: Costs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Lock {
    /// The kernel's queued spinlock
    Qspinlock,
    /// The kernel's mutex
    Mutex,
    /// The writers of the kernel's rwsem
    Rwsem,
    /// The queued spinlock with CNA's slow path
    Cna,
    /// An ideal combiner
    Combiner,
    /// Test-and-test-and-set
    Tas,
    /// The MCS lock
    Mcs,
    /// The policy RON
    Ron,
    /// The policy TCLocks
    Tclock,
    /// The policy CST
    Cst,
    /// The pthread library's policy auto
    Auto,
    /// glibc's mutex, under the pthread library's policy stock
    Stock,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum StockLock {
    Spinlock,
    Mutex,
    Rwsem,
    /// A program's mutex, with the pthread library's form of the policy
    Pthread,
}

#[derive(Args, Clone, Copy, Serialize)]
pub struct Workload {
    /// The cache lines that a section writes
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(..=4096))]
    pub lines: u32,
    /// How many of those are fetched at once: 1 for linked data, and more for an array
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=16))]
    pub overlap: u32,
    /// The length of a section whose lines are in the cache
    #[arg(long, value_name = "N", default_value_t = 100.0, value_parser = within(0.0..=1e6))]
    pub work_ns: f64,
    /// The mean time between a CPU's sections
    #[arg(long, value_name = "N", default_value_t = 2000.0, value_parser = within(0.0..=1e8))]
    pub think_ns: f64,
    /// Deal the CPUs out to N users, whose sections cannot be combined
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=1024))]
    pub identities: u32,
    /// The sections to count, after a warm-up
    #[arg(long, value_name = "N", default_value_t = 30_000, value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub sections: u32,
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

#[derive(Args, Clone, Copy)]
pub struct Costs {
    /// Multiply the matrix's latencies
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = within(0.01..=100.0))]
    pub scale_transfers: f64,
    /// Multiply the costs of instructions, atomics, pauses, stack switches and wake-ups
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = within(0.01..=100.0))]
    pub scale_cpu: f64,
    /// Let the next requester take a line away as soon as it has arrived
    #[arg(long)]
    pub steal: bool,
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("it must be from {} to {}", range.start(), range.end()))
    }
}

impl Options {
    /// Returns the policy, or `None` for a baseline.
    pub fn policy(&self) -> Option<Policy> {
        match self.lock {
            Lock::Ron => Some(Policy::Ron),
            Lock::Tclock => Some(Policy::Tclock),
            Lock::Cst => Some(Policy::Cst),
            Lock::Auto => Some(Policy::Auto),
            Lock::Stock => Some(Policy::Stock),
            _ => None,
        }
    }

    /// Whether the lock is a program's, and not the kernel's.
    pub fn is_pthread(&self) -> bool {
        let is_default = matches!(self.lock, Lock::Auto | Lock::Stock);
        self.kind.map_or(is_default, |kind| kind == StockLock::Pthread)
    }

    /// Returns the engine that has the lock's code.
    pub fn engine(&self) -> PathBuf {
        if self.is_pthread() {
            self.engine.with_file_name("pthread.bin")
        } else {
            self.engine.clone()
        }
    }

    pub fn kind(&self) -> Kind {
        match (self.kind, self.lock) {
            (Some(StockLock::Mutex | StockLock::Pthread), _) => Kind::Mutex,
            (None, Lock::Cst | Lock::Auto | Lock::Stock) => Kind::Mutex,
            (Some(StockLock::Rwsem), _) => Kind::Rwsem,
            (Some(StockLock::Spinlock) | None, _) => Kind::Spinlock,
        }
    }
}
