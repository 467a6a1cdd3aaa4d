// SPDX-License-Identifier: MIT
//! What a profile says of system calls: their cost, and where the workload makes them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Origin;
use crate::users::User;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Syscall {
    pub origin: Origin,
    /// The cost of a system call that does nothing.
    pub cost_ns: Option<f64>,
    /// The cost of a 4 KiB `pwrite` to the page cache.
    pub pwrite_cost_ns: Option<f64>,
    pub ipc_decay: Vec<IpcPoint>,
    /// Whether `ipc_decay` was measured with hardware counters, or estimated with the clock.
    pub ipc_origin: Origin,
    /// The CPU's vulnerabilities, each with the kernel's mitigation.
    pub mitigations: BTreeMap<String, String>,
    /// The core's speed, estimated with the clock. It turns the cycles of `ipc_decay` into time.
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
    /// The origin of every figure but the savings, which are modelled.
    pub origin: Origin,
    /// Whether every process was watched. If not, the other processes' calls are unknown.
    pub whole_machine: bool,
    /// The process that `--pid` named. Its descendants were watched too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<NamedProcess>,
    pub bursts: u64,
    /// The total length of the bursts.
    pub traced_s: f64,
    /// The time that the tracer reports for a path of no instructions, in the median burst. It has
    /// been subtracted from the paths' times.
    pub empty_path_ns: f64,
    /// The rate of calls by all the watched processes, whether or not they are listed.
    pub calls_per_s: f64,
    /// The number of calls that the tracer could not record.
    pub lost_events: u64,
    /// The programs that made calls, with the largest savings first, and then the busiest.
    pub executables: Vec<Executable>,
}

/// A process, as it was when the watch began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NamedProcess {
    pub exe: Option<String>,
    /// The process's real, effective, saved and file system users.
    pub users: Vec<User>,
    /// The path of the process's cgroup, in the version 2 hierarchy.
    pub cgroup: String,
}

/// The system calls of all the processes that ran one file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Executable {
    /// The file's path, with symbolic links resolved.
    pub path: String,
    /// Why a plan cannot name the file by `path`, if it cannot.
    pub path_problem: Option<String>,
    /// Every real, effective, saved and file system user under which it made a call. In a profile
    /// from an earlier locktune there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<User>,
    /// With `--pid`, the deepest cgroup that contains all of its processes that outlived a burst.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// The number of its processes that made a call during a burst.
    pub processes: u64,
    pub threads: u64,
    pub calls_per_s: f64,
    /// The share of calls that bypass would leave native, by cause, such as `audit`. A plan can
    /// allow those under `seccomp`, so the sites count them as bypassable.
    pub native: BTreeMap<String, f64>,
    /// Modelled: the CPU time that bypassing would save each second. It can be negative.
    pub saved_ns_per_s: Option<f64>,
    /// The places where it makes system calls, busiest first.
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
    /// The share of calls that were followed by under 4 µs of user code and then a chainable call.
    pub short_share: f64,
    /// The mean length of the paths that `short_share` counts.
    pub path_ns: Option<f64>,
    /// The share of calls that slept, or had not returned when the burst ended.
    pub slept_share: f64,
    /// The share of calls that were chainable, did not sleep, had a short path, and came from a
    /// task that can be bypassed.
    pub bypassable_share: f64,
    /// The share of calls by processes that were too young for their paths to have been learned.
    pub young_share: f64,
    /// Modelled: the CPU time that bypassing this site would save each second, before the hook's
    /// cost.
    pub saved_ns_per_s: Option<f64>,
}

/// User-mode instructions per cycle from the previous point up to `instructions` after a call.
/// Null where the difference was lost in noise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IpcPoint {
    pub instructions: u64,
    /// The instructions per cycle after a call that does nothing.
    pub after_null: Option<f64>,
    /// The instructions per cycle after a 4 KiB `pwrite`.
    pub after_pwrite: Option<f64>,
    /// The instructions per cycle of the same code with no call before it.
    pub undisturbed: Option<f64>,
}
