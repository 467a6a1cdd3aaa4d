// SPDX-License-Identifier: MIT
//! What is loaded and which programs are tuned, with running totals. This is the JSON of
//! `locktune status`.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::journal::{self, State};
use super::ron::Counters;
use crate::lock::{Policy, Scope};
use crate::machine::Sysroot;
use crate::machine::cpu::CpuId;
use crate::preload::status::{self as programs, Program, UserLock};

#[derive(Debug, Default, Serialize)]
pub struct Status {
    /// The policies in use, in the kernel or in a program.
    pub components: BTreeSet<Policy>,
    pub order: Vec<CpuId>,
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
    /// Contended acquisitions that came through the gate.
    pub handovers: u64,
    /// Those whose turn the ring decided.
    pub ordered: u64,
    /// Critical sections run by another thread, which RON never does.
    pub combined: u64,
    /// Waits that took the stock queue because their gate was serving another lock.
    pub collisions: u64,
    /// Measured on a sample of the ordered handovers.
    pub mean_handover_ns: Option<f64>,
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
        let mut status = counters.map(Self::of_ron).unwrap_or_default();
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

    fn of_ron(counters: Counters) -> Self {
        let mut status = Self {
            components: [Policy::Ron].into(),
            order: counters.order,
            nested: Some(counters.nested),
            ..Self::default()
        };
        for lock in counters.locks {
            if lock.gone {
                status.warnings.push(format!(
                    "{} is back on stock: its module was unloaded; apply again",
                    lock.name
                ));
            }
            status.locks.push(LockStatus::Kernel(KernelLock {
                name: lock.name,
                scope: Scope::Kernel,
                policy: if lock.gone { Policy::Stock } else { Policy::Ron },
                handovers: lock.handovers,
                ordered: lock.ordered,
                combined: 0,
                collisions: lock.collisions,
                mean_handover_ns: lock.cost.mean_ns(),
            }));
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
