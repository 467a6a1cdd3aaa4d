// SPDX-License-Identifier: MIT
//! RON's handovers in the kernel during a period, as timed and as the latency matrix predicts them.
//! The other policies' handovers have other costs, and are counted only with their locks.

use serde::{Deserialize, Serialize};

use crate::counters::merge::merge_fields;
use crate::counters::queue::Cost;
use crate::cpu::CpuId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handovers {
    pub count: u64,
    /// The number of handovers whose order the ring decided.
    pub ordered: u64,
    pub timed: Cost,
    /// The modelled cost of the timed handovers in ring order, at their lock's queue depth.
    pub in_ring_order: Cost,
    /// The modelled cost of the timed handovers in arrival order.
    pub in_arrival_order: Cost,
    /// The timed handovers for each pair of CPUs, busiest first.
    pub pairs: Vec<Pair>,
}

merge_fields!(Handovers: count ordered timed in_ring_order in_arrival_order);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub from: CpuId,
    pub to: CpuId,
    pub timed: Cost,
    /// The latency between the two CPUs according to the profile.
    pub latency_ns: Option<f64>,
}
