// SPDX-License-Identifier: MIT
//! What the machine offers RON, whatever the lock.

use anyhow::Result;

use crate::machine::cpu::CpuId;
use crate::machine::kernel::SpinlockMode;
use crate::order::Search;
use crate::order::handover::HandoverModel;
use crate::profile::Profile;

const MIN_CPUS: usize = 8;
const MAX_FAILED_SHARE: f64 = 0.05;
pub const MIN_GAIN: f64 = 1.25;

// These two speak against other policies as well.
pub const PARAVIRTUAL: &str = "the spinlocks are paravirtual";
pub const UNSTABLE: &str = "the latency matrix is unstable";

#[derive(Default)]
pub struct Ring {
    pub order: Option<Vec<CpuId>>,
    pub model: Option<HandoverModel>,
    pub objections: Vec<String>,
}

impl Ring {
    pub fn assess(profile: &Profile) -> Result<Self> {
        let mut ring = Self::default();
        let mut object = |reason: String| ring.objections.push(reason);
        if profile
            .machine
            .as_ref()
            .is_some_and(|machine| machine.spinlock == SpinlockMode::Paravirtual)
        {
            object(PARAVIRTUAL.into());
        }
        let Some(latency) = &profile.latency else {
            object("core latency was not measured".into());
            return Ok(ring);
        };
        let size = latency.cpus.len();
        if size < MIN_CPUS {
            object(format!("too few cores ({size} CPUs; RON needs {MIN_CPUS})"));
        }
        if !latency.stable {
            object(UNSTABLE.into());
        }
        if latency.is_disturbed() {
            object("the latency pairs disturbed each other".into());
        }
        if profile.order.is_none()
            && size > 1
            && latency.matrix_ns.iter().flatten().all(|ns| *ns <= Some(0.0))
        {
            object("no latency pair could be measured".into());
            return Ok(ring);
        }

        let matrix = latency.matrix()?;
        let order = profile
            .order
            .as_ref()
            .map_or_else(|| Search::builtin(&matrix).ring(), |order| order.cpus.clone());
        let model = HandoverModel::new(&matrix, &matrix.tour_of(&order)?);
        if matrix.failed_pairs() as f64 > MAX_FAILED_SHARE * (size * (size - 1) / 2) as f64 {
            object(format!("{} latency pairs failed to measure", matrix.failed_pairs()));
        }
        let best_gain = model.as_ref().map(|model| model.all_waiting().gain);
        if let Some(gain) = best_gain.filter(|&gain| gain < MIN_GAIN && size >= MIN_CPUS) {
            object(format!(
                "the latency matrix is flat (the ring gains {gain:.2}x at best, modelled)"
            ));
        }
        Ok(Self { order: Some(order), model, ..ring })
    }

    /// `reason`, if it holds on this machine.
    pub fn objection(&self, reason: &str) -> Option<String> {
        self.objections.iter().find(|found| *found == reason).cloned()
    }
}
