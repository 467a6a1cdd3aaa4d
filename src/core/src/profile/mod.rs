// SPDX-License-Identifier: MIT
//! The profile: what `probe` measured and `plan` reads.
//!
//! A section that was not measured is null, and `unavailable` says why. Unknown fields are
//! ignored unless they look misspelt, so adding one needs no new version.

mod latency;
mod machine;
mod syscall;

use std::fmt;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::latency::{Latency, Order};
pub use self::machine::{Machine, SpinlockMode};
pub use self::syscall::{Executable, HotSyscalls, IpcPoint, NamedProcess, Syscall, SyscallSite};
use crate::cpu::{self, CpuId};
use crate::lock::{Kind, Observer, Scope};
use crate::{document, statistics};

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
    /// Whether the command's own locks may be given TCLocks. If it is absent, they may not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegation: Option<Delegation>,
    /// Contention events that the tracer could not record.
    pub lost_lock_events: Option<u64>,
    #[serde(default)]
    pub unavailable: Vec<Gap>,
}

/// What a gap in the command's pthread locks is called. One in the kernel's is `locks`.
pub const USER_LOCKS: &str = "user locks";
/// The gap that every profile of a command has: the kinds of lock that the preload library misses.
pub const OTHER_USER_LOCKS: &str = "other user locks";
/// The gap that is left by threads that were blocked before the watch began, and still after it.
pub const EARLIER_WAITS: &str = "earlier waits";
/// The gap that is left when the workload's system calls could not be traced.
pub const HOT_SYSCALLS: &str = "syscall.hot";

/// The result of watching a command, and of reading its code, for what delegation would change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delegation {
    /// What makes it unsafe, or keeps that from being known. Null if nothing does.
    pub obstacle: Option<String>,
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
    /// What observed its waits. If it is absent, that was the tracepoints for a kernel lock, and the
    /// preload library for a user lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_by: Option<Observer>,
    /// The first 16 digits of the GNU build id of the file that a user lock's name is from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// Acquisitions that had to queue.
    pub contended: u64,
    /// Their total wait. One that had not ended counts up to the end of the watch.
    pub wait_ns: u64,
    /// The writers' part of it. Only the kernel's rwsems have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_wait_ns: Option<u64>,
    pub max_wait_ns: Option<u64>,
    #[serde(default)]
    pub wait_histogram: Vec<Bucket>,
    /// The mean of the exclusive holds that were timed. Only the preload library times holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_hold_ns: Option<f64>,
    /// Only the preload library measures it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_hold_ns: Option<u64>,
    pub queue_depth: Option<QueueDepth>,
    /// The CPUs on which waits ended. Only the tracepoints give these, and `call_sites`.
    #[serde(default)]
    pub cpus: Vec<CpuId>,
    /// The callers that waited longest. Their shares come from sampled stacks.
    #[serde(default)]
    pub call_sites: Vec<CallSite>,
}

impl Lock {
    pub fn observer(&self) -> Observer {
        self.observed_by.unwrap_or(Observer::implied_by(self.scope))
    }

    /// The writers' share of an rwsem's wait.
    pub fn write_share(&self) -> Option<f64> {
        statistics::mean(self.write_wait_ns?, self.wait_ns)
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

    /// Why `what` was not measured, or not wholly.
    pub fn gap(&self, what: &str) -> Option<&str> {
        self.unavailable.iter().find(|gap| gap.what == what).map(|gap| &*gap.reason)
    }

    /// Why TCLocks must not be chosen for the command's own locks.
    pub fn delegation_obstacle(&self) -> Option<&str> {
        match &self.delegation {
            Some(checked) => checked.obstacle.as_deref(),
            None => Some("the program was not checked for that (fix: probe it again)"),
        }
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
