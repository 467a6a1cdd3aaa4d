// SPDX-License-Identifier: MIT
//! The plan: what `plan` chose, people edit, and `apply` and `run` carry out.
//!
//! An unknown key is an error, because a misspelt one would silently change the plan's meaning.

pub mod abis;
mod bypass;
mod parse;
pub mod request;
mod ring;
pub mod service;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::abis::Abis;
pub use self::bypass::Bypass;
pub use self::service::Service;
use crate::cpu::CpuId;
use crate::lock::{Kind, Scope};
use crate::policy::Policy;
use crate::policy::parameters::Parameters;
use crate::profile::Origin;

pub const SCHEMA_VERSION: u32 = 1;
pub const MAX_FILE_MIB: u64 = 16;
pub const MAX_LOCKS: usize = 10_000;
pub const MAX_EXECUTABLES: usize = crate::c_constants::UB_MAX_EXECUTABLES as usize;
pub const MAX_SERVICES: usize = 64;
/// The most locks that [`Plan::choices`] returns.
const MAX_CHOICES: usize = 512;

/// A policy for each lock, the programs to bypass, and whether to avoid TLB shootdowns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// The version of the format, which is always 1. It is the only key that a plan must have.
    pub schema_version: u32,
    /// The outcome in words. It is only for the reader.
    pub summary: Option<String>,
    /// The ring of CPUs. Without it, one is derived from the topology.
    pub order: Option<Vec<CpuId>>,
    pub machine: Option<Machine>,
    /// A table for each lock. Locks that are left out stay stock.
    #[serde(default, rename = "lock", skip_serializing_if = "Vec::is_empty")]
    pub locks: Vec<LockPlan>,
    /// The services that get the user locks' policies from `apply --persist`.
    #[serde(default, rename = "service", skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bypass: Vec<Bypass>,
    /// The programs that were considered for bypass and not chosen. They are only for the reader.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_bypassed: Vec<Bypass>,
    pub abis: Option<Abis>,
}

/// The machine that the plan was made for. On any other, `apply` refuses it, and a program or a
/// service runs with stock locks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    pub description: Option<String>,
    /// The fingerprint of the machine's topology.
    pub topology: Option<String>,
}

/// The policy and the parameters for one lock, with the grounds for them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LockPlan {
    pub scope: Scope,
    /// The lock's name. In the kernel, it is a `type.field`, a `[module:]symbol`, or the
    /// `[module:]function` that takes the lock. In a program, it is a `[library:]symbol` or a
    /// `[library:]function[+offset]`.
    pub name: String,
    /// The systemd service that a user lock belongs to. Without one, the lock is meant for every
    /// service that the plan names.
    #[serde(deserialize_with = "service::read_optional_unit")]
    pub unit: Option<String>,
    pub policy: Policy,
    /// Why the policy was chosen. It is only for the reader.
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Parameters::is_default")]
    pub parameters: Parameters,
    pub trial: Option<Trial>,
    pub evidence: Option<Evidence>,
    /// What the model expects of each policy, for the reader and for `tune`.
    #[serde(rename = "candidate", skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<Candidate>,
}

/// A policy that was weighed for a lock. Every figure is modelled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Candidate {
    pub policy: Policy,
    /// Why the policy was not chosen.
    pub rejected: Option<String>,
    /// The whole workload's speed divided by its speed with the stock lock.
    pub gain: f64,
    /// The least and the most gain that the model's assumptions allow.
    pub range: [f64; 2],
    /// The rate of acquisitions while the lock is busy.
    pub acquisitions_per_s: u64,
    /// The 99th-percentile wait, among the acquisitions that wait.
    pub p99_wait_ns: u64,
    #[serde(skip_serializing_if = "Parameters::is_default")]
    pub parameters: Parameters,
}

/// The result of a trial by `tune`. It is only for the reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Trial {
    pub origin: Origin,
    /// The ratio of the score to stock's, inverted where necessary so that more is better.
    pub gain: f64,
    /// The confidence interval of the gain. The intervals of all the run's candidates hold together
    /// with 95% confidence.
    pub interval: [f64; 2],
    pub rounds: usize,
}

/// The figures behind a choice. They are for the reader; `apply` uses only `kind`, and `run` only
/// `build_id` and `symbol`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Evidence {
    pub kind: Option<Kind>,
    /// What the lock protects, from the catalogue.
    pub guards: Option<String>,
    /// The build id of the file that a user lock's name is from. `run` warns if that file has been
    /// rebuilt.
    pub build_id: Option<String>,
    /// A user lock's name as the program's files spell it, where that differs. `run` selects the lock
    /// by it.
    pub symbol: Option<String>,
    /// Measured: the number of acquisitions that had to wait.
    pub contended: Option<u64>,
    /// Measured: the total time spent waiting for the lock.
    pub wait_ns: Option<u64>,
    /// Measured: this lock's share of all lock wait in its scope.
    pub wait_share: Option<f64>,
    /// Measured: the mean queue depth.
    pub waiters: Option<f64>,
    /// Measured: the writers' share of an rwsem's wait.
    pub write_share: Option<f64>,
    /// Measured: the share of the wait in functions that the catalogue lists for delegation.
    pub audited_share: Option<f64>,
    /// Measured: the mean time for which the lock was held.
    pub mean_hold_ns: Option<f64>,
    /// Measured: the mean length of a hold that followed a hold on another CPU.
    pub moved_hold_ns: Option<f64>,
    /// Estimated: the share of the run time that goes to waiting for the lock and holding it.
    pub run_share: Option<f64>,
    /// Estimated: how many threads contend at a time.
    pub threads: Option<usize>,
    /// Estimated: how many groups of the waiters cannot run each other's sections, if more than one.
    pub identities: Option<f64>,
    /// Modelled: the cost of a handover in arrival order.
    pub modelled_arrival_ns: Option<f64>,
    /// Modelled: the cost of a handover in ring order.
    pub modelled_ring_ns: Option<f64>,
}

/// What a plan says of one lock, in brief.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub scope: Scope,
    pub name: String,
    pub policy: Policy,
    pub reason: Option<String>,
}

impl Plan {
    /// Returns a summary of each lock's table, with the tuned locks first. The list and its strings
    /// are cut short so that the journal can hold them.
    pub fn choices(&self) -> Vec<Choice> {
        let brief = |lock: &LockPlan| Choice {
            scope: lock.scope,
            name: format!("{:.200}", lock.name),
            policy: lock.policy,
            reason: lock.reason.as_ref().map(|reason| format!("{reason:.1000}")),
        };
        let mut locks: Vec<_> = self.locks.iter().collect();
        locks.sort_by_key(|lock| lock.policy == Policy::Stock);
        locks.into_iter().take(MAX_CHOICES).map(brief).collect()
    }

    /// Whether any lock in `scope` has a policy other than stock.
    pub fn tunes(&self, scope: Scope) -> bool {
        self.locks.iter().any(|lock| lock.scope == scope && lock.policy != Policy::Stock)
    }

    /// Whether `apply` would load any kernel component for the plan.
    pub fn changes_kernel(&self) -> bool {
        let has_abis = self.abis.as_ref().is_some_and(|abis| abis.enabled);
        self.tunes(Scope::Kernel) || !self.bypass.is_empty() || has_abis
    }

    pub fn to_toml(&self) -> Result<String> {
        let header = "# A locktune plan. Edit it freely: a kernel spinlock can have `policy = \"ron\"`, a mutex or\n\
                      # rwsem \"cst\", and an audited lock \"tclock\"; \"stock\" leaves a lock alone.\n\
                      # `locktune apply --dry-run` checks it. A user lock can have any policy, and gets it from\n\
                      # `locktune run --plan`, or from `apply --persist` if it names a `unit`. To bypass a program's\n\
                      # system calls, give it a [[bypass]] table.\n";
        Ok(format!("{header}{}", toml::to_string(self)?))
    }
}
