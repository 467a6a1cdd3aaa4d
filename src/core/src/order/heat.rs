// SPDX-License-Identifier: MIT
//! A latency matrix, reduced to a grid that can be drawn.

use serde::{Deserialize, Serialize};

use super::Matrix;
use crate::cpu::CpuId;
use crate::statistics::rounded;

/// A square grid of latencies, in which each row and column stands for a group of CPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeatMap {
    /// The CPUs of each row, and likewise of each column.
    pub groups: Vec<Vec<CpuId>>,
    /// The mean latency of each cell, by row. It is `None` from a group of one CPU to itself.
    pub cells_ns: Vec<Vec<Option<f64>>>,
}

/// A logarithmic scale that sorts latencies into levels.
pub struct Scale {
    low: f64,
    step: f64,
    levels: usize,
}

impl Scale {
    pub fn level(&self, ns: f64) -> usize {
        ((ns / self.low).log(self.step) as usize).min(self.levels - 1)
    }

    /// Returns the lowest latency of a level, in nanoseconds.
    pub fn start_of(&self, level: usize) -> f64 {
        self.low * self.step.powi(level as i32)
    }
}

impl HeatMap {
    /// Reduces a matrix to at most `max_side` rows and columns, in the order of `tour`.
    pub fn new(matrix: &Matrix, tour: &[usize], max_side: usize) -> Self {
        let cell = |from, to| (from != to).then(|| matrix.ns(from, to));
        Self::gather(tour, max_side, |index| vec![matrix.cpus()[index]], cell)
    }

    /// Returns the map with neighbouring groups merged, so that it has at most `max_side` rows.
    pub fn shrunk(&self, max_side: usize) -> Self {
        let all: Vec<_> = (0..self.groups.len()).collect();
        let cell = |row: usize, column: usize| *self.cells_ns.get(row)?.get(column)?;
        Self::gather(&all, max_side, |index| self.groups[index].clone(), cell)
    }

    fn gather(
        indices: &[usize],
        max_side: usize,
        cpus: impl Fn(usize) -> Vec<CpuId>,
        cell: impl Fn(usize, usize) -> Option<f64>,
    ) -> Self {
        let chunks = indices.chunks(indices.len().div_ceil(max_side.max(1)).max(1));
        let mean = |rows: &[usize], columns: &[usize]| {
            let pairs = rows.iter().flat_map(|&i| columns.iter().map(move |&j| (i, j)));
            let known = pairs.filter_map(|(i, j)| cell(i, j));
            let (sum, count) = known.fold((0.0, 0.0), |(sum, count), ns| (sum + ns, count + 1.0));
            (count > 0.0).then(|| rounded(sum / count))
        };
        let row = |rows| chunks.clone().map(|columns| mean(rows, columns)).collect();
        Self {
            groups: chunks.clone().map(|of| of.iter().flat_map(|&i| cpus(i)).collect()).collect(),
            cells_ns: chunks.clone().map(row).collect(),
        }
    }

    pub fn cpus_per_cell(&self) -> usize {
        self.groups.first().map_or(0, Vec::len)
    }

    pub fn scale(&self, levels: usize) -> Scale {
        let all = self.cells_ns.iter().flatten().flatten().copied();
        let low = all.clone().fold(f64::INFINITY, f64::min);
        // A scale of at least 2x keeps the noise of a flat machine from looking like structure.
        let high = all.fold(2.0 * low, f64::max);
        Scale { low, step: (high / low).powf(1.0 / levels as f64), levels }
    }

    /// Returns the row and column of each step round `ring`, including the step from the last CPU
    /// back to the first.
    pub fn steps(&self, ring: &[CpuId]) -> Vec<(usize, usize)> {
        let members = self.groups.iter().zip(0..);
        let group_of: std::collections::HashMap<_, usize> =
            members.flat_map(|(cpus, group)| cpus.iter().map(move |cpu| (cpu, group))).collect();
        let stops: Vec<_> = ring.iter().filter_map(|cpu| group_of.get(cpu).copied()).collect();
        stops.iter().copied().zip(stops.iter().copied().cycle().skip(1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::matrix::synthetic;

    #[test]
    fn a_smaller_map_keeps_the_sockets_and_the_steps_between_them() {
        let matrix = synthetic(8, |i, j| if i / 4 == j / 4 { 20.0 } else { 100.0 });
        let map = HeatMap::new(&matrix, &Vec::from_iter(0..8), 4).shrunk(3);
        assert_eq!(map.cells_ns, [[20.0, 100.0].map(Some), [100.0, 20.0].map(Some)]);
        assert_eq!(map.steps(&[0, 3, 99, 4].map(CpuId)), [(0, 0), (0, 1), (1, 0)]);
        assert_eq!([20.0, 45.0, 100.0].map(|ns| map.scale(5).level(ns)), [0, 2, 4]);
    }
}
