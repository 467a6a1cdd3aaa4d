// SPDX-License-Identifier: MIT
//! Formats a ring of CPUs, and the cost of a handover on it.

use locktune_core::cpu::{self, CpuId};
use locktune_core::format::{duration, or_dash, table};
use locktune_core::order::{Matrix, Quality, Solver};

use super::heat_map;

pub fn order(matrix: &Matrix, ring: &[CpuId], quality: &Quality) -> String {
    let solver = if quality.solver == Some(Solver::Ortools) {
        "built-in search, then OR-Tools"
    } else {
        "built-in search"
    };
    let mut text = format!("Core order ({solver})\n");
    for line in ring.chunks(16) {
        text += &format!("  {}\n", cpu::format_ring(line));
    }
    let (Some(mean), Ok(tour)) = (quality.mean_handover_ns, matrix.tour_of(ring)) else {
        return text;
    };
    text += &format!(
        "  mean handover {}; no ring is below {}\n",
        duration(mean),
        or_dash(quality.lower_bound_ns, duration)
    );
    if quality.failed_pairs > 0 {
        text += &format!(
            "  pairs that failed to measure, and count as the slowest: {}\n",
            quality.failed_pairs
        );
    }
    let rows = quality.handover.iter().map(|cost| {
        [
            cost.waiters.to_string(),
            duration(cost.arrival_ns),
            duration(cost.ring_ns),
            format!("{:.2}x", cost.gain),
        ]
    });
    let costs = table([">WAITERS", ">ARRIVAL ORDER", ">RING ORDER", ">GAIN"], rows);
    text + &format!(
        "\nHeat map, in ring order\n{}\nHandover cost (modelled)\n{costs}",
        heat_map::draw(matrix, &tour)
    )
}
