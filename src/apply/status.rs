// SPDX-License-Identifier: MIT
//! What is loaded and which programs are tuned, with running totals. This is the JSON of
//! `locktune status`.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::counters::{BATCH_SIZES, Counters, Fallbacks, LockCounters};
use super::journal::{self, State};
use crate::lock::{Policy, Scope};
use crate::machine::Sysroot;
use crate::machine::cpu::CpuId;
use crate::preload::status::{self as programs, Program, UserLock};
use crate::stats::rounded;

#[derive(Debug, Default, Serialize)]
pub struct Status {
    /// The policies in use, in the kernel or in a program.
    pub components: BTreeSet<Policy>,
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
    /// Null: no such component is loaded.
    pub bypass: (),
    /// Null: no such component is loaded.
    pub tlb: (),
    pub warnings: Vec<String>,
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
        let counters = Counters::read(root)?;
        let loaded = counters.is_some();
        let mut status = counters.map(Self::of_module).unwrap_or_default();
        status.warnings.extend(match journal::read().map(|entry| entry.map(|entry| entry.state)) {
            Ok(Some(State::Applying)) => {
                Some("an apply is running or was interrupted; apply again, or revert".into())
            }
            Ok(Some(State::Applied)) if !loaded => {
                Some("a plan was applied, but its module has been unloaded since".into())
            }
            Ok(_) => None,
            Err(error) => Some(format!("{error:#}")),
        });

        let (programs, problems) = programs::running(root, None);
        for program in &programs {
            status.components.extend(program.policies_in_use());
            status.locks.extend(program.locks.iter().cloned().map(LockStatus::User));
        }
        status.warnings.extend(problems);
        Ok(Self { programs, ..status })
    }

    pub fn has_module(&self) -> bool {
        self.nested.is_some()
    }

    pub(crate) fn of_module(counters: Counters) -> Self {
        let mut status = Self {
            components: counters.locks.iter().map(|lock| lock.policy).collect(),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::apply::counters::tests::counters;

    #[test]
    fn the_json_has_every_counter_and_a_lapsed_lock_is_stock() {
        let status = serde_json::to_value(Status::of_module(counters())).unwrap();
        assert_eq!(status["components"], json!(["tclock", "cst"]));
        assert_eq!((&status["hooks"], &status["draining"]), (&json!(["up_write"]), &json!(4)));
        let [busy, lapsed] = [0, 1].map(|index| &status["locks"][index]);
        assert_eq!(busy["batch_sizes"][2], json!({ "min": 3, "max": 4, "count": 50 }));
        assert_eq!([&busy["collisions"], &busy["fallbacks"]["collision"]], [3, 3]);
        assert_eq!((&lapsed["policy"], &lapsed["mean_batch"]), (&json!("stock"), &json!(null)));
        assert!(status["warnings"][1].as_str().unwrap().starts_with("m:lock is back on stock"));
    }
}
