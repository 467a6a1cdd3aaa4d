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
use crate::attribution::{Nature, Parties};
use crate::cpu::{self, CpuId};
use crate::lock::{Kind, Observer, Scope};
use crate::stack::Binary;
use crate::{document, statistics};

pub const SCHEMA_VERSION: u32 = 1;
/// The limit on a profile's size, which is enough for the matrices of 8,192 CPUs.
pub const MAX_FILE_MIB: u64 = 1024;

/// Measurements of one machine, and of a workload on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// The version of the format, which is always 1.
    pub schema_version: u32,
    /// What is slow, why, and the remedy, longest wait first. It is absent if no workload was
    /// watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub findings: Option<Vec<Finding>>,
    /// The machine that was probed.
    pub machine: Option<Machine>,
    /// The workload that was watched.
    pub workload: Option<Workload>,
    pub latency: Option<Latency>,
    pub order: Option<Order>,
    /// What system calls cost, and where the workload makes them.
    pub syscall: Option<Syscall>,
    /// What TLB shootdowns cost, and how many the workload caused.
    pub tlb: Option<Tlb>,
    /// The contended locks, longest total wait first.
    pub locks: Option<Vec<Lock>>,
    /// The scopes whose locks were watched. If it is absent, `locks` holds the kernel's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lock_scopes: Vec<Scope>,
    /// Whether the command's own locks may be given TCLocks. If it is absent, they may not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegation: Option<Delegation>,
    /// The number of contention events that the tracer could not record.
    pub lost_lock_events: Option<u64>,
    /// The number of futex waits and stacks that could not be recorded. It is absent if they were
    /// not traced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_wait_events: Option<u64>,
    /// The longest sleeps and spins that were not recognised as waits for a lock. Most are threads
    /// without work, but a program can build a lock of its own that looks the same.
    #[serde(default, skip_serializing_if = "Parties::is_empty")]
    pub other_waits: Parties,
    /// The executables and libraries that the stacks pass through.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub binaries: Vec<Binary>,
    /// The measurements that are missing, each with the reason.
    #[serde(default)]
    pub unavailable: Vec<Gap>,
}

/// The name of a [`Gap`] in the programs' own locks. A gap in the kernel's is called `locks`.
pub const USER_LOCKS: &str = "user locks";
/// The name of the [`Gap`] for what the preload library could not measure, when the locks
/// themselves were seen by their futexes.
pub const HOLD_TIMES: &str = "hold times";
/// The name of the [`Gap`] for waiters and holders that could not be traced.
pub const STACKS: &str = "stacks";
/// The name of the [`Gap`] for the kinds of user lock that may have been missed.
pub const OTHER_USER_LOCKS: &str = "other user locks";
/// The name of the [`Gap`] for threads that were blocked from before the watch began until after it
/// ended.
pub const EARLIER_WAITS: &str = "earlier waits";
/// The name of the [`Gap`] for futex waits that were taken for idle without a look at their stacks.
pub const UNEXAMINED_WAITS: &str = "unexamined waits";
/// The gap for the kinds of kernel lock that the tracer cannot see on this kernel.
pub const OTHER_KERNEL_LOCKS: &str = "other kernel locks";
/// The name of the [`Gap`] for a workload whose system calls could not be traced.
pub const HOT_SYSCALLS: &str = "syscall.hot";

/// One cause of waiting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The lock's name, or `TLB shootdowns`.
    pub lock: String,
    #[serde(default)]
    pub scope: Scope,
    /// The entry of `profiles/findings.toml` that applies, such as `holder-sleeps`.
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    pub wait_ns: u64,
    /// What is slow, and by how much.
    #[serde(default)]
    pub summary: String,
    /// Why, with the evidence.
    pub cause: String,
    /// The remedy.
    pub advice: String,
}

/// The result of checking whether delegation is safe for a command, by watching it and reading its
/// code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delegation {
    /// What makes delegation unsafe, or keeps its safety from being known. Null if nothing does.
    pub obstacle: Option<String>,
    /// Whether some of the contending code is outside the command's own file and the libraries that
    /// it links. `run` reads only those, so `auto` would not combine, though `tclock` could.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unlinked_code: bool,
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
    /// The field that is missing, such as `locks` or `tlb.cost_ns`.
    pub what: String,
    /// Why it is missing, and the fix if there is one.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Workload {
    /// The origin of the times that were taken while the workload ran, such as its locks' waits. If
    /// it is absent, they were measured.
    #[serde(default, skip_serializing_if = "Origin::is_measured")]
    pub origin: Origin,
    pub description: String,
    pub duration_s: f64,
    /// The mean number of busy CPUs on the whole machine while the workload ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_cpus: Option<f64>,
    /// How many of those were in the kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_cpus: Option<f64>,
    /// Whether these were locktune's own workloads, from `probe --exercise`. Each lock's figures are
    /// then from the one that contended it most.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_exercise: bool,
    /// How the command ended, if it failed.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tlb {
    pub origin: Origin,
    /// The time that one other running CPU adds to the sender's `mprotect`.
    pub cost_ns: Option<f64>,
    /// The rate of shootdowns that the whole machine received while the workload ran.
    pub shootdowns_per_s: Option<f64>,
    /// The rate of page faults on the whole machine while the workload ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faults_per_s: Option<f64>,
    /// The workload's shootdown requests by process and cause, most frequent first. One request can
    /// interrupt many CPUs, or none.
    pub senders: Option<Vec<TlbSender>>,
    /// The share of those requests that ABIS would avoid, without direct insertion. It is an
    /// estimate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub avoidable: Option<Avoidable>,
    /// Whether the machine flushes other CPUs' TLBs by hardware broadcast.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broadcast: Option<Broadcast>,
    /// The number of shootdown requests that the tracer could not record.
    pub lost_events: Option<u64>,
    /// The stacks in which the workload waited for other CPUs to flush their TLBs, from samples.
    /// They come with the locks part.
    #[serde(skip_serializing_if = "Parties::is_empty")]
    pub waiters: Parties,
}

/// The share of a workload's shootdown requests that ABIS would avoid.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Avoidable {
    /// The share whose pages were known to be unused.
    pub likely: f64,
    /// That share, and the one whose pages were unused unless the program had read them since their
    /// last flush. A stock kernel keeps no trace of such reads.
    pub at_most: f64,
}

/// Whether a machine flushes TLBs by hardware broadcast, which interrupts no CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Broadcast {
    /// The CPU cannot do it.
    Absent,
    /// The CPU can, but this kernel does not use it.
    Unused,
    /// The CPU can, and the kernel uses it.
    Used,
}

/// The shootdown requests that one process made for one cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TlbSender {
    pub pid: u32,
    pub process: String,
    /// The cause of the requests, such as `munmap` or `reclaim`.
    pub cause: String,
    pub requests: u64,
}

/// Measured contention on all the locks that go by one name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lock {
    /// The lock's name, as a plan would give it.
    pub name: String,
    pub scope: Scope,
    pub kind: Kind,
    /// What observed its waits. If it is absent, that was the tracepoints for a kernel lock, and
    /// the preload library for a user lock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_by: Option<Observer>,
    /// The first 16 digits of the GNU build id of the file that a user lock's name is from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// The name as the program's files spell it, where that differs, as it does for C++.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    /// The number of acquisitions that had to queue.
    pub contended: u64,
    /// The total wait of the contended acquisitions. A wait that had not ended counts up to the end
    /// of the watch.
    pub wait_ns: u64,
    /// The part of `wait_ns` that was spent on a CPU and found by sampling. It is in neither
    /// `contended` nor the histogram.
    #[serde(default, skip_serializing_if = "statistics::is_zero")]
    pub spin_ns: u64,
    /// The writers' part of `wait_ns`. Only the kernel's rwsems have it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_wait_ns: Option<u64>,
    pub max_wait_ns: Option<u64>,
    #[serde(default)]
    pub wait_histogram: Vec<Bucket>,
    /// The mean of the exclusive holds that were timed. Only the preload library times holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_hold_ns: Option<f64>,
    /// The timings of the lock's holds and of the gaps between them. Only the preload library
    /// measures them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_hold_ns: Option<u64>,
    pub queue_depth: Option<QueueDepth>,
    /// The CPUs on which waits ended. The preload library does not give these.
    #[serde(default)]
    pub cpus: Vec<CpuId>,
    /// The kernel functions that waited longest. Their shares come from sampled stacks.
    #[serde(default)]
    pub call_sites: Vec<CallSite>,
    /// Who waited, and where.
    #[serde(default)]
    pub waiters: Parties,
    /// Who made them wait. Waiting whose holder was not seen is left out.
    #[serde(default)]
    pub holders: Parties,
    #[serde(default, skip_serializing_if = "Nature::is_unknown")]
    pub nature: Nature,
}

impl Lock {
    pub fn observer(&self) -> Observer {
        self.observed_by.unwrap_or(Observer::implied_by(self.scope))
    }

    /// The writers' share of an rwsem's wait.
    pub fn write_share(&self) -> Option<f64> {
        statistics::mean(self.write_wait_ns?, self.counted_ns())
    }

    /// Returns the total time of the waits that `contended` counts.
    pub fn counted_ns(&self) -> u64 {
        self.wait_ns.saturating_sub(self.spin_ns)
    }

    /// Returns the mean queue depth that a policy would see. It leaves out an rwsem's readers,
    /// which stay stock.
    pub fn exclusive_waiters(&self) -> Option<f64> {
        Some(self.queue_depth?.mean * self.write_share().unwrap_or(1.0))
    }
}

/// A lock's exclusive acquisitions while it was contended, scaled up from samples. Each time
/// includes one reading of the clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub acquisitions: u64,
    /// The share of the acquisitions that followed a hold on another CPU, and so had to fetch their
    /// data.
    pub moved_share: f64,
    /// The mean length of a hold that followed a hold on another CPU. Holds of over 0.1 ms are left
    /// out.
    pub moved_hold_ns: Option<f64>,
    /// The mean length of a hold that followed a hold on the same CPU. Holds of over 0.1 ms are
    /// left out.
    pub warm_hold_ns: Option<f64>,
    /// The mean time in the unlock, which may have to wake a waiter.
    pub release_ns: f64,
    /// The mean time from a thread's unlock to its next lock, where that came within 0.5 ms.
    pub gap_ns: Option<f64>,
}

/// The number of waits that took at least `from_ns` and less than twice that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bucket {
    pub from_ns: u64,
    pub count: u64,
}

/// The number of waiters that a thread found when it queued for the lock, including itself.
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

    /// Returns the keys of every section of a profile, for recognising misspelt ones.
    fn keys() -> Vec<String> {
        let schema = schemars::schema_for!(Self).to_value();
        let sections = schema["$defs"].as_object().into_iter().flat_map(|types| types.values());
        let fields = sections.chain([&schema]).filter_map(|it| it["properties"].as_object());
        fields.flat_map(|fields| fields.keys().cloned()).collect()
    }

    /// Returns the contended locks of one scope, or `None` if that scope's locks were not watched.
    pub fn locks_of(&self, scope: Scope) -> Option<Vec<&Lock>> {
        let found: Vec<_> =
            self.locks.as_ref()?.iter().filter(|lock| lock.scope == scope).collect();
        let implied = self.lock_scopes.is_empty() && scope == Scope::Kernel;
        (implied || self.lock_scopes.contains(&scope) || !found.is_empty()).then_some(found)
    }

    /// Adds the contended locks of a scope that was watched.
    pub fn add_locks(&mut self, scope: Scope, found: Vec<Lock>) {
        let locks = self.locks.get_or_insert_default();
        locks.extend(found);
        locks.sort_by_key(|lock| std::cmp::Reverse(lock.wait_ns));
        if !self.lock_scopes.contains(&scope) {
            self.lock_scopes.push(scope);
        }
    }

    pub fn add_gap(&mut self, what: &str, reason: String) {
        self.unavailable.push(Gap { what: what.into(), reason });
    }

    /// Returns the value of `result`, or records its error as a gap named `what`.
    pub fn keep<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.add_gap(what, format!("{error:#}"))).ok()
    }

    /// Returns why `what` was not measured, or not wholly, if the profile has such a gap.
    pub fn gap(&self, what: &str) -> Option<&str> {
        self.unavailable.iter().find(|gap| gap.what == what).map(|gap| &*gap.reason)
    }

    /// Returns why TCLocks must not be chosen for the command's own locks, or `None` if it may be.
    pub fn delegation_obstacle(&self) -> Option<&str> {
        match &self.delegation {
            Some(checked) => checked.obstacle.as_deref(),
            None => Some("the program was not checked for that (fix: probe it again)"),
        }
    }

    /// Whether `auto` will be free to combine the sections of the program's locks.
    pub fn auto_may_combine(&self) -> bool {
        self.delegation.as_ref().is_some_and(|it| it.obstacle.is_none() && !it.has_unlinked_code)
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

    /// Takes the latency matrix and the ring from an earlier profile of the same machine.
    pub fn adopt_latency(&mut self, earlier: Self) {
        if earlier.latency.is_some() {
            (self.latency, self.order) = (earlier.latency, earlier.order);
            self.unavailable.retain(|gap| gap.what != "latency");
        }
    }

    pub fn is_exercise(&self) -> bool {
        self.workload.as_ref().is_some_and(|workload| workload.is_exercise)
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)? + "\n")
    }
}
