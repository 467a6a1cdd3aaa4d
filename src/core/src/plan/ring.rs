// SPDX-License-Identifier: MIT
//! Fits a plan's order of CPUs to a machine.

use anyhow::{Result, bail, ensure};

use super::Plan;
use crate::cpu::{self, CpuId};
use crate::topology::Topology;

impl Plan {
    /// Returns the plan's order of CPUs, or one derived from the topology if the plan has none.
    /// Fails if the plan is for another machine.
    pub fn ring(&self, topology: &Topology) -> Result<Vec<CpuId>> {
        let made_for = self.machine.as_ref().filter(|machine| machine.topology.is_some());
        if let Some(machine) =
            made_for.filter(|machine| machine.topology != Some(topology.fingerprint()))
        {
            bail!(
                "the plan was made for another topology ({}), and this machine has {}; \
             probe again, or delete the plan's [machine] table",
                machine.description.as_deref().unwrap_or("not described"),
                topology.describe()
            );
        }
        let Some(order) = self.order.clone().filter(|order| !order.is_empty()) else {
            return Ok(topology.natural_order());
        };

        let listed = cpu::distinct(&order)?;
        let (absent, left_out) = (&listed - &topology.present, &topology.online() - &listed);
        ensure!(
            absent.is_empty(),
            "the plan was made for another topology: its order has CPUs {}, which this machine lacks",
            cpu::format_list(absent)
        );
        // A profile of this very machine may have been confined to a cpuset.
        ensure!(
            left_out.is_empty() || made_for.is_some(),
            "the plan was made for another topology: its order leaves out the online CPUs {}",
            cpu::format_list(left_out)
        );
        Ok(order)
    }
}
