// SPDX-License-Identifier: MIT
//! What is loaded and which programs are tuned, with running totals. This is the JSON of
//! `locktune status`.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::bypass_status::{self, BypassStatus};
use super::component::Part;
use super::counters::{BATCH_SIZES, Counters, Fallbacks, LockCounters};
use super::guard::Record;
use super::journal::{self, Entry, State};
use crate::lock::{Policy, Scope};
use crate::machine::Sysroot;
use crate::machine::cpu::CpuId;
use crate::machine::kernel::{Capability, Hypervisor, Kernel};
use crate::persist::{self, Persisted};
use crate::preload::status::{self as programs, Program, UserLock};
use crate::stats::rounded;
use crate::{abis, bypass};

#[derive(Debug, Default, Serialize)]
pub struct Status {
    pub components: BTreeSet<Component>,
    pub order: Vec<CpuId>,
    /// The kernel functions that are hooked now.
    pub hooks: Vec<String>,
    /// Tasks that still sleep in the module under an earlier plan.
    pub draining: Option<u64>,
    pub programs: Vec<Program>,
    pub locks: Vec<LockStatus>,
    pub pairs: Vec<PairStatus>,
    /// Slow paths, on any lock, that stayed stock because they interrupted a gated wait or ran in
    /// an NMI.
    pub nested: Option<u64>,
    pub bypass: Option<BypassStatus>,
    /// `None` if the kernel has no ABIS.
    pub tlb: Option<abis::counters::Counters>,
    /// The time left for `confirm`, while it is awaited.
    pub confirm_within_s: Option<f64>,
    /// Whether a plan is kept for each boot. A warning says if it is skipped.
    pub persisted: bool,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    /// One that is in use, in the kernel or in a program.
    Policy(Policy),
    Bypass,
    Abis,
}

impl Serialize for Component {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Policy(policy) => policy.serialize(serializer),
            Self::Bypass => serializer.serialize_str("bypass"),
            Self::Abis => serializer.serialize_str("abis"),
        }
    }
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum LockStatus {
    Kernel(KernelLock),
    User(UserLock),
}

#[derive(Debug, Serialize)]
pub struct KernelLock {
    pub name: String,
    pub scope: Scope,
    pub policy: Policy,
    /// Why it is back on stock.
    pub fallback_reason: Option<String>,
    /// A longer wait returns it to stock.
    pub max_wait_ms: u32,
    /// Contended acquisitions that came through the policy's queue.
    pub handovers: u64,
    /// Those whose turn the ring decided.
    pub ordered: u64,
    /// Critical sections that another thread started.
    pub combined: u64,
    /// Waits that took the stock queue because their own was serving another lock.
    pub collisions: u64,
    /// Measured on a sample of the handovers.
    pub mean_handover_ns: Option<f64>,
    /// CST's handovers that stayed on a node.
    pub local: u64,
    /// Waits that slept.
    pub parks: u64,
    /// Combined sections that finished on their own thread.
    pub sent_home: u64,
    /// Other tasks' sections that one combiner ran.
    pub mean_batch: Option<f64>,
    pub batch_sizes: Vec<BatchSize>,
    pub fallbacks: Fallbacks,
}

/// The batches that ran from `min` to `max` other tasks' sections.
#[derive(Debug, Serialize)]
pub struct BatchSize {
    pub min: u32,
    pub max: u32,
    pub count: u64,
}

impl From<LockCounters> for KernelLock {
    fn from(lock: LockCounters) -> Self {
        let batch_sizes = (BATCH_SIZES.iter().zip(lock.batches)).map(|(sizes, count)| BatchSize {
            min: *sizes.start(),
            max: *sizes.end(),
            count,
        });
        Self {
            scope: Scope::Kernel,
            policy: lock.policy_in_force(),
            fallback_reason: lock.lapse(),
            max_wait_ms: lock.max_wait_ms,
            handovers: lock.handovers,
            ordered: lock.ordered,
            combined: lock.combined,
            collisions: lock.collisions,
            mean_handover_ns: lock.cost.mean_ns(),
            local: lock.local,
            parks: lock.parks,
            sent_home: lock.sent_home,
            mean_batch: lock.mean_batch().map(rounded),
            batch_sizes: batch_sizes.collect(),
            fallbacks: lock.fallbacks,
            name: lock.name,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct PairStatus {
    pub from: CpuId,
    pub to: CpuId,
    pub samples: u64,
    pub mean_handover_ns: Option<f64>,
}

impl Status {
    pub fn read(root: &Sysroot) -> Result<Self> {
        let mut status = Counters::read(root)?.map(Self::of_module).unwrap_or_default();
        let bypass = bypass::counters::Counters::read(root)?;
        let entry = journal::read().unwrap_or_else(|error| {
            status.warnings.push(format!("{error:#}"));
            None
        });
        match Record::read() {
            Ok(None) => {}
            Ok(Some(record)) => {
                status.confirm_within_s = record.confirm_within().map(|left| left.as_secs_f64());
                status.warnings.push(record.news());
            }
            Err(error) => status.warnings.push(format!("{error:#}")),
        }
        status.persisted = persist::exists();
        let problem = Persisted::read().and_then(|found| found.map_or(Ok(None), |it| it.problem()));
        status.warnings.extend(problem.unwrap_or_else(|error| Some(format!("{error:#}"))));
        status.tlb = abis::counters::Counters::read(root)?;
        let has_abis = status.tlb.as_ref().is_some_and(abis::counters::Counters::is_on);
        status.components.extend(has_abis.then_some(Component::Abis));
        status.warnings.extend(abis::warnings(root));
        if let Some(entry) = &entry {
            let loaded = [status.has_lock_module(), bypass.is_some(), has_abis];
            status.warnings.extend(journal_warnings(entry, loaded));
        }
        if let Some(counters) = bypass {
            let planned = entry.is_none_or(|entry| entry.undo.contains(&Part::BYPASS.into()));
            let sees_all = Kernel::read(root, Hypervisor::detect()).grants(Capability::SysAdmin);
            status.warnings.extend(bypass_status::warnings(root, &counters.users, planned));
            status.components.insert(Component::Bypass);
            status.bypass = Some(BypassStatus::new(&counters, !sees_all));
        }

        let (programs, problems) = programs::running(root, None);
        for program in &programs {
            status.components.extend(program.policies_in_use().map(Component::Policy));
            status.locks.extend(program.locks.iter().cloned().map(LockStatus::User));
            let warnings = program.warnings.iter().cloned().chain(program.check_coverage(root));
            status.warnings.extend(warnings.map(|why| format!("program {}: {why}", program.pid)));
        }
        status.warnings.extend(problems);
        Ok(Self { programs, ..status })
    }

    pub fn has_lock_module(&self) -> bool {
        self.nested.is_some()
    }

    pub(crate) fn of_module(counters: Counters) -> Self {
        let tuned = counters.locks.iter().filter(|lock| lock.lapse().is_none());
        let mut status = Self {
            components: tuned.map(|lock| Component::Policy(lock.policy)).collect(),
            order: counters.order,
            hooks: counters.hooks,
            draining: Some(counters.draining),
            nested: Some(counters.nested),
            ..Self::default()
        };
        if counters.draining > 0 {
            status.warnings.push(format!(
                "tasks still sleep in the module under an earlier plan ({} now); revert can unload \
                 it once they have their locks",
                counters.draining
            ));
        }
        for lock in counters.locks {
            let warning = |why| format!("{} is back on stock: {why}; apply again", lock.name);
            status.warnings.extend(lock.lapse().map(warning));
            status.locks.push(LockStatus::Kernel(lock.into()));
        }
        for pair in counters.pairs {
            let (samples, mean_handover_ns) = (pair.cost.samples, pair.cost.mean_ns());
            status.pairs.push(PairStatus {
                from: pair.from,
                to: pair.to,
                samples,
                mean_handover_ns,
            });
        }
        status
    }
}

/// `loaded` says which of [`Part::ALL`] are.
fn journal_warnings(entry: &Entry, loaded: [bool; 3]) -> Vec<String> {
    if entry.state == State::Applying {
        return vec!["an apply is running or was interrupted; apply again, or revert".into()];
    }
    (Part::ALL.into_iter().zip(loaded))
        .filter(|&(part, loaded)| !loaded && entry.undo.contains(&part.into()))
        .map(|(part, _)| match part {
            Part::Module(module) => {
                format!("its module has been unloaded since: {}", module.name())
            }
            Part::Abis => "ABIS has been switched off since".into(),
        })
        .map(|what| format!("a plan was applied, but {what}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::apply::counters::tests::counters;

    #[test]
    fn the_json_has_every_counter_and_a_lapsed_lock_is_stock() {
        let status = serde_json::to_value(Status::of_module(counters())).unwrap();
        assert_eq!(status["components"], json!(["tclock"]));
        assert_eq!((&status["hooks"], &status["draining"]), (&json!(["up_write"]), &json!(4)));
        let [busy, lapsed] = [0, 1].map(|index| &status["locks"][index]);
        assert_eq!(busy["batch_sizes"][2], json!({ "min": 3, "max": 4, "count": 50 }));
        assert_eq!([&busy["collisions"], &busy["fallbacks"]["collision"]], [3, 3]);
        assert_eq!((&lapsed["policy"], &lapsed["mean_batch"]), (&json!("stock"), &json!(null)));
        assert!(status["warnings"][1].as_str().unwrap().starts_with("m:lock is back on stock"));
    }
}
