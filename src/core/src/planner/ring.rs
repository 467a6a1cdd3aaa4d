// SPDX-License-Identifier: MIT
//! Assesses a machine's latency matrix and ring, independently of any lock.

use anyhow::Result;

use crate::c_constants::LT_MAX_LOST_PERCENT;
use crate::cpu::CpuId;
use crate::model::fabric::{ASSUMED_NS, Fabric};
use crate::order::{Matrix, Search};
use crate::profile::{Latency, Profile, SpinlockMode};

pub const MIN_CPUS: usize = 8;
const MAX_FAILED_SHARE: f64 = 0.05;
/// The factor by which ring order must make a handover cheaper, with every CPU waiting, for RON to
/// be considered.
const MIN_GAIN: f64 = 1.25;
/// The share of a guest's time that the host may take. It is well below that at which the module
/// gives up.
const MAX_STOLEN_SHARE: f64 = LT_MAX_LOST_PERCENT as f64 / 100.0 / 2.0;

// These objections apply to other policies as well as to RON.
pub const STOLEN: &str = "the spinlocks are paravirtual, and the host takes time from this guest";
pub const UNWATCHED: &str = "the spinlocks are paravirtual, and the profile does not show that the host leaves them their CPUs";
pub const UNMEASURED: &str = "core latency was not measured";
pub const UNSTABLE: &str = "the latency matrix is unstable";

/// A machine's ring of CPUs, and the assessment of it.
pub struct Ring {
    pub order: Option<Vec<CpuId>>,
    /// The latencies for the model. They are flat unless the matrix can be trusted.
    pub fabric: Fabric,
    /// The objections to using RON for any kernel lock on this machine.
    pub objections: Vec<String>,
}

fn too_few(cpus: usize) -> Option<String> {
    (cpus < MIN_CPUS).then(|| format!("too few cores ({cpus} CPUs; RON needs {MIN_CPUS})"))
}

fn doubts(latency: &Latency) -> Vec<String> {
    let all = [
        (!latency.stable, UNSTABLE),
        (latency.is_disturbed(), "the latency pairs disturbed each other"),
    ];
    all.into_iter().filter(|&(holds, _)| holds).map(|(_, doubt)| doubt.into()).collect()
}

impl Ring {
    pub fn assess(profile: &Profile, nodes: Option<u32>) -> Result<Self> {
        let unmeasured = |objections| {
            let fabric = Fabric::flat(profile.cpus().unwrap_or(2), ASSUMED_NS);
            Self { order: None, fabric, objections }
        };
        let is_blank = |latency: &Latency| {
            latency.cpus.len() > 1 && latency.matrix_ns.iter().flatten().all(|ns| *ns <= Some(0.0))
        };
        let mut ring = match &profile.latency {
            None => unmeasured(vec![UNMEASURED.into()]),
            Some(latency) if profile.order.is_none() && is_blank(latency) => unmeasured(
                [doubts(latency), vec!["no latency pair could be measured".into()]].concat(),
            ),
            Some(latency) => {
                let order = profile.order.as_ref().map(|order| order.cpus.clone());
                Self::of(&latency.matrix()?, order, nodes, doubts(latency))?
            }
        };
        let guest = profile.machine.as_ref().filter(|it| it.spinlock == SpinlockMode::Paravirtual);
        if let Some(guest) = guest {
            match guest.stolen_share.filter(|_| profile.latency.is_some()) {
                None => ring.objections.insert(0, UNWATCHED.into()),
                Some(share) if share > MAX_STOLEN_SHARE => ring.objections.insert(0, STOLEN.into()),
                Some(_) => ring.fabric.in_guest = true,
            }
        }
        Ok(ring)
    }

    /// Assesses a matrix, and searches for a ring if `order` gives none. `doubts` are the known
    /// reasons not to trust the matrix.
    pub fn of(
        matrix: &Matrix,
        order: Option<Vec<CpuId>>,
        nodes: Option<u32>,
        mut doubts: Vec<String>,
    ) -> Result<Self> {
        let (size, failed) = (matrix.size(), matrix.failed_pairs());
        let order = order.unwrap_or_else(|| Search::builtin(matrix).ring());
        let mut fabric = Fabric::new(matrix, &matrix.tour_of(&order)?, nodes.unwrap_or(1) as usize);
        if failed as f64 > MAX_FAILED_SHARE * (size * (size - 1) / 2) as f64 {
            doubts.push(format!("{failed} latency pairs failed to measure"));
        }
        let gain = fabric.any_ns / fabric.ring_ns(size);
        if !doubts.is_empty() {
            fabric = Fabric::flat(size, fabric.any_ns);
        }
        let flat = (gain < MIN_GAIN && size >= MIN_CPUS).then(|| {
            format!("the latency matrix is flat (the ring gains {gain:.2}x at best, modelled)")
        });
        let objections = too_few(size).into_iter().chain(doubts).chain(flat).collect();
        Ok(Self { order: Some(order), fabric, objections })
    }

    /// Returns `reason` if it is among this machine's objections.
    pub fn objection(&self, reason: &str) -> Option<String> {
        self.objections.iter().find(|found| *found == reason).cloned()
    }
}
