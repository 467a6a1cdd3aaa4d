// SPDX-License-Identifier: MIT
//! RON's handovers in the kernel during a period, as timed and as the latency matrix predicts them.
//! The other policies' handovers cost something else, and stay with their locks.

use serde::{Deserialize, Serialize};

use crate::counters::merge::merge_fields;
use crate::counters::queue::Cost;
use crate::cpu::CpuId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handovers {
    pub count: u64,
    /// Those whose turn the ring decided.
    pub ordered: u64,
    pub timed: Cost,
    /// The same handovers, at the modelled cost for their lock's queue depth.
    pub in_ring_order: Cost,
    pub in_arrival_order: Cost,
    /// Busiest first.
    pub pairs: Vec<Pair>,
}

merge_fields!(Handovers: count ordered timed in_ring_order in_arrival_order);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub from: CpuId,
    pub to: CpuId,
    pub timed: Cost,
    /// The profile's.
    pub latency_ns: Option<f64>,
}
