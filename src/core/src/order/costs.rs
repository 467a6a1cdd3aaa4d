// SPDX-License-Identifier: MIT
//! A matrix in whole numbers, so that the solvers compare exactly and always terminate.

use super::Matrix;

/// The cost that the worst latency is scaled to. Costs are rounded down, so a lower bound on them
/// is also a lower bound on the matrix.
const FULL_SCALE: f64 = 1e6;

/// A latency matrix that is scaled to integers, and indexed like the [`Matrix`].
pub struct Costs {
    size: usize,
    cells: Vec<u32>,
    pub ns_per_unit: f64,
}

impl Costs {
    pub fn new(matrix: &Matrix) -> Self {
        let size = matrix.size();
        let ns_per_unit = matrix.worst_ns() / FULL_SCALE;
        let cells =
            (0..size * size).map(|at| (matrix.ns(at / size, at % size) / ns_per_unit) as u32);
        Self { size, cells: cells.collect(), ns_per_unit }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn row(&self, from: usize) -> &[u32] {
        &self.cells[from * self.size..][..self.size]
    }

    pub fn between(&self, from: usize, to: usize) -> i64 {
        self.cells[from * self.size + to].into()
    }

    /// Returns the cost of going once round `tour`, including the step back to its start.
    pub fn of_tour(&self, tour: &[usize]) -> i64 {
        tour.iter().zip(tour.iter().cycle().skip(1)).map(|(&a, &b)| self.between(a, b)).sum()
    }
}
