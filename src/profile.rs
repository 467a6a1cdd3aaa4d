// SPDX-License-Identifier: MIT
//! The profile: what `probe` measured and `plan` reads.
//!
//! A section that was not measured is null, and `unavailable` says why. Unknown fields are
//! ignored unless they look misspelt, so adding one needs no new version.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::lock::{Kind, Scope};
use crate::machine::cpu::{self, CpuId};
use crate::machine::kernel::{self, SpinlockMode};
use crate::order::{Matrix, Quality};
use crate::{document, stats};

pub const SCHEMA_VERSION: u32 = 1;
/// Enough for the matrices of 8,192 CPUs.
pub const MAX_FILE_MIB: u64 = 1024;

/// Measurements of one machine, and of a workload on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// Always 1.
    pub schema_version: u32,
    /// The machine that was probed.
    pub machine: Option<Machine>,
    /// What was watched.
    pub workload: Option<Workload>,
    pub latency: Option<Latency>,
    pub order: Option<Order>,
    /// What system calls cost, and where the workload makes them.
    pub syscall: Option<Syscall>,
    /// TLB shootdowns.
    pub tlb: Option<Tlb>,
    /// Contended locks, longest total wait first.
    pub locks: Option<Vec<Lock>>,
    /// Whose locks were watched. If it is absent, `locks` holds the kernel's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lock_scopes: Vec<Scope>,
    /// Contention events that the tracer could not record.
    pub lost_lock_events: Option<u64>,
    #[serde(default)]
    pub unavailable: Vec<Gap>,
}

/// Where a section's figures come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Measured,
    Estimated,
    Modelled,
    Emulated,
}

impl Origin {
    /// Of a time that is taken on the running machine.
    pub fn of_clock() -> Self {
        if kernel::is_emulated() { Self::Emulated } else { Self::Measured }
    }

    fn is_measured(&self) -> bool {
        *self == Self::Measured
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that is missing from the profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    /// The field, such as `locks` or `tlb.cost_ns`.
    pub what: String,
    /// Why, and the fix if there is one.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    /// Its release, as from `uname -r`.
    pub kernel: String,
    /// Such as `x86_64` or `aarch64`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    pub cpu_model: Option<String>,
    /// The topology in words.
    pub description: String,
    /// The online CPUs, such as `0-63`.
    pub online: String,
    /// A fingerprint of the topology.
    pub topology: String,
    /// NUMA nodes that have CPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    pub virtual_machine: bool,
    pub spinlock: SpinlockMode,
    /// Why this kernel can have neither CST nor TCLocks, if a reason was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_ron: Option<String>,
    /// Why this kernel cannot have Userspace Bypass, if a reason was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_bypass: Option<String>,
    /// Whether this kernel has ABIS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abis: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    /// Of the times that were taken while it ran, such as its locks' waits. If absent, measured.
    #[serde(default, skip_serializing_if = "Origin::is_measured")]
    pub origin: Origin,
    pub description: String,
    pub duration_s: f64,
    /// How many CPUs were busy meanwhile, on average, on the whole machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_cpus: Option<f64>,
    /// How the command ended, if it failed.
    pub failure: Option<String>,
}

/// One-way latency of a cache line between CPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    #[serde(default)]
    pub origin: Origin,
    pub cpus: Vec<CpuId>,
    /// Medians, indexed like `cpus`. The diagonal is 0; a failed measurement is null.
    pub matrix_ns: Vec<Vec<Option<f64>>>,
    /// Interquartile range of each pair's samples.
    #[serde(default)]
    pub spread_ns: Vec<Vec<Option<f64>>>,
    /// Whether every pass agreed with the first.
    pub stable: bool,
    /// How often the matrix was measured.
    #[serde(default)]
    pub passes: usize,
    /// The largest share of pairs that a pass found changed.
    pub changed_share: Option<f64>,
    /// Latency with all pairs running over latency alone, as a median over a sample of pairs.
    pub interference: Option<f64>,
    /// Online CPUs that could not be used. Any makes the profile partial.
    #[serde(default)]
    pub skipped_cpus: Vec<CpuId>,
    #[serde(default)]
    pub partial: bool,
    pub elapsed_s: Option<f64>,
}

impl Latency {
    /// Whether running the pairs together changed what they measured.
    pub fn is_disturbed(&self) -> bool {
        self.interference.is_some_and(|ratio| !(0.8..=1.25).contains(&ratio))
    }

    pub fn matrix(&self) -> Result<Matrix> {
        let size = self.cpus.len();
        ensure!(
            self.matrix_ns.len() == size && self.matrix_ns.iter().all(|row| row.len() == size),
            "latency.matrix_ns must be {size} by {size}, like latency.cpus"
        );
        Matrix::new(self.cpus.clone(), |i, j| self.matrix_ns[i][j]).context("latency")
    }
}

/// The ring that makes handovers cheapest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    #[serde(default = "modelled")]
    pub origin: Origin,
    /// The ring. The last CPU hands over to the first.
    pub cpus: Vec<CpuId>,
    #[serde(flatten)]
    pub quality: Quality,
}

fn modelled() -> Origin {
    Origin::Modelled
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Syscall {
    pub origin: Origin,
    /// A system call that does nothing.
    pub cost_ns: Option<f64>,
    /// A 4 KiB `pwrite` to the page cache.
    pub pwrite_cost_ns: Option<f64>,
    pub ipc_decay: Vec<IpcPoint>,
    /// Measured with hardware counters, or estimated with the clock.
    pub ipc_origin: Origin,
    /// The CPU's flaws, each with what the kernel does about it.
    pub mitigations: BTreeMap<String, String>,
    /// The core's speed, estimated with the clock. It turns the curve's cycles into time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles_per_ns: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hot: Option<HotSyscalls>,
}

/// Where the workload makes system calls, from short bursts of tracing. Rates are those during the
/// bursts, which slow a busy caller.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HotSyscalls {
    /// Of every figure but the savings, which are modelled.
    pub origin: Origin,
    /// Whether every process was watched. If not, the other processes' calls are unknown.
    pub whole_machine: bool,
    pub bursts: u64,
    /// Their total length.
    pub traced_s: f64,
    /// What a path of no instructions reads as, in the median burst. It has been taken off.
    pub empty_path_ns: f64,
    /// Of everything watched, listed or not.
    pub calls_per_s: f64,
    /// Calls that the tracer could not record.
    pub lost_events: u64,
    /// The largest savings first, and then the busiest.
    pub executables: Vec<Executable>,
}

/// All the processes that ran one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Executable {
    /// Without symbolic links.
    pub path: String,
    /// Why a plan cannot name the file by `path`, if it cannot.
    pub path_problem: Option<String>,
    /// Those that made a call during a burst.
    pub processes: u64,
    pub threads: u64,
    pub calls_per_s: f64,
    /// The share of calls that bypass would never see, by cause, such as `seccomp`.
    pub native: BTreeMap<String, f64>,
    /// Modelled: the CPU time that bypassing would save each second. It can be negative.
    pub saved_ns_per_s: Option<f64>,
    /// The busiest first.
    pub sites: Vec<SyscallSite>,
}

/// One `syscall` instruction making one system call. Shares are of its calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SyscallSite {
    /// The file and the offset after the instruction, such as `libc.so.6+0xf8350`.
    pub name: String,
    pub syscall: String,
    /// Whether bypass can make this call.
    pub chainable: bool,
    pub calls_per_s: f64,
    /// Followed by under 4 µs of user code and then a chainable call.
    pub short_share: f64,
    /// The mean of those paths.
    pub path_ns: Option<f64>,
    /// Slept, or had not returned when the burst ended.
    pub slept_share: f64,
    /// Chainable, did not sleep, had a short path, and came from a task that can be bypassed.
    pub bypassable_share: f64,
    /// Made by processes too young for their paths to have been learned.
    pub young_share: f64,
    /// Modelled, as for the executable, but before the hook's cost.
    pub saved_ns_per_s: Option<f64>,
}

/// User-mode instructions per cycle from the previous point up to `instructions` after a call.
/// Null where the difference was lost in noise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IpcPoint {
    pub instructions: u64,
    /// After a call that does nothing.
    pub after_null: Option<f64>,
    /// After a 4 KiB `pwrite`.
    pub after_pwrite: Option<f64>,
    /// The same code with no call before it.
    pub undisturbed: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tlb {
    pub origin: Origin,
    /// What one other running CPU adds to the sender's `mprotect`.
    pub cost_ns: Option<f64>,
    /// Received, machine-wide, while the workload ran.
    pub shootdowns_per_s: Option<f64>,
    /// Page faults, machine-wide, in the same time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults_per_s: Option<f64>,
    /// Sent by the workload, most first. One request can interrupt many CPUs, or none.
    pub senders: Option<Vec<TlbSender>>,
    /// Requests that the tracer could not record.
    pub lost_events: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TlbSender {
    pub pid: u32,
    pub process: String,
    /// Such as `munmap` or `reclaim`.
    pub cause: String,
    pub requests: u64,
}

/// Measured contention on all the locks that go by one name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lock {
    /// As a plan names it.
    pub name: String,
    pub scope: Scope,
    pub kind: Kind,
    /// Acquisitions that had to queue.
    pub contended: u64,
    /// Their total wait.
    pub wait_ns: u64,
    /// The writers' part of it. Only the kernel's rwsems have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_wait_ns: Option<u64>,
    pub max_wait_ns: Option<u64>,
    #[serde(default)]
    pub wait_histogram: Vec<Bucket>,
    /// Of the exclusive holds that were timed. Only user locks have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_hold_ns: Option<f64>,
    /// Only user locks have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_hold_ns: Option<u64>,
    pub queue_depth: Option<QueueDepth>,
    /// Where waits ended. Only kernel locks have these, and `call_sites`.
    #[serde(default)]
    pub cpus: Vec<CpuId>,
    /// The callers that waited longest. Their shares come from sampled stacks.
    #[serde(default)]
    pub call_sites: Vec<CallSite>,
}

impl Lock {
    /// The writers' share of an rwsem's wait.
    pub fn write_share(&self) -> Option<f64> {
        stats::mean(self.write_wait_ns?, self.wait_ns)
    }

    /// The mean queue that a policy would see: an rwsem's readers stay stock.
    pub fn exclusive_waiters(&self) -> Option<f64> {
        Some(self.queue_depth?.mean * self.write_share().unwrap_or(1.0))
    }
}

/// A lock's exclusive acquisitions while it was contended, scaled up from samples. Each time
/// includes one reading of the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub acquisitions: u64,
    /// Of those that followed a hold on another CPU, and so had to fetch their data.
    pub moved_share: f64,
    /// Their mean hold, and that of the others. Holds of over 0.1 ms are left out.
    pub moved_hold_ns: Option<f64>,
    pub warm_hold_ns: Option<f64>,
    /// The mean time in the unlock, which may have to wake a waiter.
    pub release_ns: f64,
    /// The mean time from a thread's unlock to its next lock, where that came within 0.5 ms.
    pub gap_ns: Option<f64>,
}

/// Waits of at least `from_ns` and less than twice that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    pub from_ns: u64,
    pub count: u64,
}

/// Queued waiters on the same lock that a newcomer found, itself included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueDepth {
    pub mean: f64,
    pub max: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CallSite {
    pub function: String,
    pub contended: u64,
    pub wait_ns: u64,
}

impl Profile {
    pub fn load(path: &Path) -> Result<Self> {
        document::read(path, MAX_FILE_MIB, Self::parse)
    }

    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            !text.lines().any(|line| line.starts_with("schema_version =")),
            "it is a plan, where a profile from locktune probe is wanted"
        );
        document::parse_json_checking(text, SCHEMA_VERSION, Self::keys)
    }

    /// Of every section.
    fn keys() -> Vec<String> {
        let schema = schemars::schema_for!(Self).to_value();
        let sections = schema["$defs"].as_object().into_iter().flat_map(|types| types.values());
        let fields = sections.chain([&schema]).filter_map(|it| it["properties"].as_object());
        fields.flat_map(|fields| fields.keys().cloned()).collect()
    }

    /// `None` if that scope's locks were not watched.
    pub fn locks_of(&self, scope: Scope) -> Option<Vec<&Lock>> {
        let found: Vec<_> =
            self.locks.as_ref()?.iter().filter(|lock| lock.scope == scope).collect();
        let implied = self.lock_scopes.is_empty() && scope == Scope::Kernel;
        (implied || self.lock_scopes.contains(&scope) || !found.is_empty()).then_some(found)
    }

    /// How many CPUs the workload could use.
    pub fn cpus(&self) -> Option<usize> {
        let allowed = self.latency.as_ref().map(|latency| latency.cpus.len());
        allowed.or_else(|| Some(cpu::parse_list(&self.machine.as_ref()?.online).ok()?.len()))
    }

    pub fn nodes(&self) -> Option<u32> {
        self.machine.as_ref()?.nodes
    }

    pub fn hot_syscalls(&self) -> Option<&HotSyscalls> {
        self.syscall.as_ref()?.hot.as_ref()
    }

    /// How long the workload was watched.
    pub fn duration_s(&self) -> Option<f64> {
        self.workload.as_ref().map(|workload| workload.duration_s).filter(|&s| s > 0.0)
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)? + "\n")
    }
}
