// SPDX-License-Identifier: MIT
//! What is loaded and which programs are tuned, with running totals. This is the JSON of
//! `locktune status`.

pub mod bypass;
pub mod locks;

use std::collections::BTreeSet;

use anyhow::Result;
use locktune_core::cpu::CpuId;
use locktune_core::policy::Policy;
use serde::{Serialize, Serializer};

use self::bypass::BypassStatus;
use self::locks::LockStatus;
use crate::components::abis;
use crate::components::bypass::counters::Counters as BypassCounters;
use crate::components::component::Component;
use crate::components::locks::counters::Counters;
use crate::components::pthread::programs::{self, Program};
use crate::machine::Machine;
use crate::machine::kernel::Capability;
use crate::persist::{self, Persisted};
use crate::services::state::{self, ServiceStatus, State};
use crate::transaction::guard::Record;
use crate::transaction::journal::{self, Entry, Phase};

/// Everything that `locktune status` reports. `docs/status.md` describes its JSON.
#[derive(Debug, Default, Serialize)]
pub struct Status {
    pub components: BTreeSet<InUse>,
    pub order: Vec<CpuId>,
    /// The kernel functions that are hooked now.
    pub hooks: Vec<String>,
    /// The number of tasks that still sleep in the lock module under an earlier plan, or `None` if
    /// the module is not loaded.
    pub draining: Option<u64>,
    pub programs: Vec<Program>,
    /// The systemd services that have a plan.
    pub services: Vec<ServiceStatus>,
    pub locks: Vec<LockStatus>,
    pub pairs: Vec<PairStatus>,
    /// The number of slow paths, on any lock, that stayed stock because they interrupted a wait in
    /// a RON queue, or ran in an NMI. It is `None` if the lock module is not loaded.
    pub nested: Option<u64>,
    pub bypass: Option<BypassStatus>,
    /// ABIS's counters, or `None` if the kernel has no ABIS.
    pub tlb: Option<abis::counters::Counters>,
    /// The seconds that are left to run `locktune confirm`, if a plan is waiting for that.
    pub confirm_within_s: Option<f64>,
    /// Whether a plan is stored to be applied at each boot. A warning says if it will be skipped.
    pub persisted: bool,
    pub warnings: Vec<String>,
}

/// A technique that is in use on the machine.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InUse {
    /// A lock policy that is in use, in the kernel or in a program.
    Policy(Policy),
    Bypass,
    Abis,
}

impl Serialize for InUse {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Policy(policy) => policy.serialize(serializer),
            Self::Bypass => serializer.serialize_str("bypass"),
            Self::Abis => serializer.serialize_str("abis"),
        }
    }
}

/// The timed lock handovers from one CPU to another.
#[derive(Debug, Serialize)]
pub struct PairStatus {
    pub from: CpuId,
    pub to: CpuId,
    pub samples: u64,
    pub mean_handover_ns: Option<f64>,
}

impl Status {
    pub fn read(machine: &Machine) -> Result<Self> {
        let root = &machine.root;
        let mut status = Counters::read(root)?.map(Self::of_module).unwrap_or_default();
        let bypass = BypassCounters::read(root)?;
        let entry = journal::read(machine).unwrap_or_else(|error| {
            status.warnings.push(format!("{error:#}"));
            None
        });
        match Record::read(machine) {
            Ok(None) => {}
            Ok(Some(record)) => {
                status.confirm_within_s =
                    record.confirm_within(machine).map(|left| left.as_secs_f64());
                status.warnings.push(record.describe(machine));
            }
            Err(error) => status.warnings.push(format!("{error:#}")),
        }
        status.persisted = persist::exists(root);
        let problem = Persisted::read(root)
            .and_then(|found| found.map_or(Ok(None), |it| it.problem(machine)));
        status.warnings.extend(problem.unwrap_or_else(|error| Some(format!("{error:#}"))));
        status.tlb = abis::counters::Counters::read(root)?.map(|it| it.with_processes(root));
        let has_abis = status.tlb.as_ref().is_some_and(abis::counters::Counters::is_on);
        status.components.extend(has_abis.then_some(InUse::Abis));
        status.warnings.extend(abis::warnings(root));
        if let Some(entry) = &entry {
            let loaded = [status.has_lock_module(), bypass.is_some(), has_abis];
            status.warnings.extend(journal_warnings(entry, loaded));
        }
        if let Some(counters) = bypass {
            let planned = entry.is_none_or(|entry| entry.undo.contains(&Component::BYPASS.into()));
            let sees_all = machine.kernel().grants(Capability::SysAdmin);
            status.warnings.extend(bypass::warnings(root, &counters.clients, planned));
            status.components.insert(InUse::Bypass);
            status.bypass = Some(BypassStatus::new(&counters, !sees_all));
        }

        let (programs, problems) = programs::running(machine, None);
        for program in &programs {
            status.components.extend(program.policies_in_use().map(InUse::Policy));
            status.locks.extend(program.locks.iter().cloned().map(LockStatus::User));
            let warnings = program.warnings.iter().cloned().chain(program.check_coverage(root));
            status.warnings.extend(warnings.map(|why| format!("program {}: {why}", program.pid)));
        }
        status.warnings.extend(problems);
        match state::all(root, &programs) {
            Ok(services) => status.services = services,
            Err(error) => status.warnings.push(format!("{error:#}")),
        }
        let left_stock = status.services.iter().filter(|it| matches!(it.state, State::Stock(_)));
        status.warnings.extend(left_stock.map(|it| format!("{} {}", it.unit, it.state)));
        Ok(Self { programs, ..status })
    }

    pub fn has_lock_module(&self) -> bool {
        self.nested.is_some()
    }

    /// Builds the status of a machine that has only the lock module, from that module's counters.
    pub fn of_module(counters: Counters) -> Self {
        let tuned = counters.locks.iter().filter(|lock| lock.fallback_reason().is_none());
        let mut status = Self {
            components: tuned.map(|lock| InUse::Policy(lock.policy)).collect(),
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
            status.warnings.extend(lock.fallback_reason().map(warning));
            status.locks.push(LockStatus::Kernel(lock));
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

/// Returns warnings if the journal shows an unfinished apply, or lists a component that is no
/// longer loaded. `loaded` says which of [`Component::ALL`] are loaded.
fn journal_warnings(entry: &Entry, loaded: [bool; 3]) -> Vec<String> {
    if entry.phase == Phase::Applying {
        return vec!["an apply is running or was interrupted; apply again, or revert".into()];
    }
    (Component::ALL.into_iter().zip(loaded))
        .filter(|&(component, loaded)| !loaded && entry.undo.contains(&component.into()))
        .map(|(component, _)| match component {
            Component::Module(module) => {
                format!("its module has been unloaded since: {}", module.name())
            }
            Component::Abis => "ABIS has been switched off since".into(),
        })
        .map(|what| format!("a plan was applied, but {what}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_json_has_every_counter_and_a_lock_that_fell_back_is_stock() {
        let counters = Counters::parse(locktune_fixtures::LOCK_COUNTERS).unwrap();
        let status = serde_json::to_value(Status::of_module(counters)).unwrap();
        assert_eq!(status["components"], json!(["tclock"]));
        assert_eq!((&status["hooks"], &status["draining"]), (&json!(["up_write"]), &json!(4)));
        let [busy, fallen_back] = [0, 1].map(|index| &status["locks"][index]);
        assert_eq!(busy["batch_sizes"][2], json!({ "min": 3, "max": 4, "count": 50 }));
        assert_eq!([&busy["collisions"], &busy["fallbacks"]["collision"]], [3, 3]);
        assert_eq!(
            (&fallen_back["policy"], &fallen_back["mean_batch"]),
            (&json!("stock"), &json!(null))
        );
        assert!(status["warnings"][1].as_str().unwrap().starts_with("m:lock is back on stock"));
    }
}
