// SPDX-License-Identifier: MIT
//! Finds the ring of CPUs round which handing a lock on is cheapest. This is a travelling-salesman
//! problem. A ring lists CPU ids, and a tour lists the same CPUs as indices into the matrix.

mod bound;
pub mod costs;
pub mod handover;
pub mod heat;
mod local_search;
pub mod matrix;
pub mod matrix_file;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::costs::Costs;
use self::handover::{Handover, HandoverModel};
pub use self::matrix::Matrix;
use crate::cpu::CpuId;

/// The solver that ran last in the search for a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Solver {
    Builtin,
    Ortools,
}

/// How good a ring is. These figures are modelled from the matrix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Quality {
    pub solver: Option<Solver>,
    /// The mean latency between neighbours on the ring; null for a single CPU.
    pub mean_handover_ns: Option<f64>,
    /// A lower bound on the mean latency between neighbours, for any ring.
    pub lower_bound_ns: Option<f64>,
    /// The modelled mean cost of a handover with 1, 2, 4, ... waiters.
    pub handover: Vec<Handover>,
    /// The number of pairs without a measurement. Each is charged the worst latency in the matrix.
    pub failed_pairs: usize,
}

/// The best ring found so far for a matrix.
pub struct Search<'a> {
    matrix: &'a Matrix,
    costs: Costs,
    tour: Vec<usize>,
    solver: Solver,
}

impl<'a> Search<'a> {
    /// Searches with the built-in solver, which always gives the same ring for the same matrix.
    pub fn builtin(matrix: &'a Matrix) -> Self {
        let costs = Costs::new(matrix);
        let tour = canonical(local_search::solve(&costs));
        Self { matrix, costs, tour, solver: Solver::Builtin }
    }

    /// Lets another `solver` continue from the ring so far. `improve` gets the costs and that ring,
    /// as indices into the matrix, and its answer is kept only if it is better.
    pub fn refine(
        &mut self,
        solver: Solver,
        improve: impl FnOnce(&Costs, &[usize]) -> Result<Vec<usize>>,
    ) -> Result<()> {
        let found = improve(&self.costs, &self.tour)?;
        if self.matrix.mean_at_distance(&found, 1) < self.matrix.mean_at_distance(&self.tour, 1) {
            self.tour = canonical(found);
        }
        self.solver = solver;
        Ok(())
    }

    pub fn ring(&self) -> Vec<CpuId> {
        self.tour.iter().map(|&index| self.matrix.cpus()[index]).collect()
    }

    pub fn quality(&self) -> Quality {
        let model = HandoverModel::new(self.matrix, &self.tour);
        let mean_handover_ns = model.as_ref().map(|model| model.all_waiting().ring_ns);
        let lower_bound_ns = mean_handover_ns.map(|mean| {
            let bound = bound::held_karp(&self.costs, self.costs.of_tour(&self.tour));
            mean.min(bound * self.costs.ns_per_unit / self.tour.len() as f64)
        });
        Quality {
            solver: Some(self.solver),
            mean_handover_ns,
            lower_bound_ns,
            handover: model.map(|model| model.curve()).unwrap_or_default(),
            failed_pairs: self.matrix.failed_pairs(),
        }
    }
}

/// Puts a tour in its canonical form: it starts at index 0, and goes on to the lower of that
/// index's two neighbours.
fn canonical(mut tour: Vec<usize>) -> Vec<usize> {
    let start = tour.iter().position(|&index| index == 0).unwrap_or(0);
    tour.rotate_left(start);
    if tour.get(1) > tour.last() {
        tour[1..].reverse();
    }
    tour
}

#[cfg(test)]
mod tests {
    use super::matrix::synthetic;
    use super::*;

    fn best_mean(matrix: &Matrix, tour: &mut [usize], fixed: usize) -> f64 {
        if fixed == tour.len() {
            return matrix.mean_at_distance(tour, 1);
        }
        let mut best = f64::INFINITY;
        for i in fixed..tour.len() {
            tour.swap(fixed, i);
            best = best.min(best_mean(matrix, tour, fixed + 1));
            tour.swap(fixed, i);
        }
        best
    }

    #[test]
    fn small_rings_are_optimal_and_the_bound_is_a_bound() {
        let mut random = fastrand::Rng::with_seed(1);
        for size in (2..=8).cycle().take(140) {
            let cells: Vec<_> = (0..size * size).map(|_| f64::from(random.u32(1..200))).collect();
            let matrix = synthetic(size, |i, j| cells[i * size + j]);
            let optimum = best_mean(&matrix, &mut (0..size).collect::<Vec<_>>(), 1);

            let quality = Search::builtin(&matrix).quality();
            assert!((quality.mean_handover_ns.unwrap() - optimum).abs() < 1e-3);
            assert!(quality.lower_bound_ns.unwrap() > 0.9 * optimum);

            // The bound is capped at the known ring's cost, so a poor ring is needed to test the
            // bound itself.
            let costs = Costs::new(&matrix);
            let bound = bound::held_karp(&costs, costs.of_tour(&(0..size).collect::<Vec<_>>()));
            assert!(bound * costs.ns_per_unit / size as f64 <= optimum + 1e-6);
        }
    }

    #[test]
    fn interleaved_sockets_are_crossed_twice() {
        let matrix = synthetic(64, |i, j| if i % 2 == j % 2 { 20.0 } else { 120.0 });
        let mean = Search::builtin(&matrix).quality().mean_handover_ns;
        assert_eq!(mean, Some((62.0 * 20.0 + 2.0 * 120.0) / 64.0));
    }

    #[test]
    fn one_cpu_has_a_ring_but_no_handover() {
        let matrix = synthetic(1, |_, _| 0.0);
        let search = Search::builtin(&matrix);
        assert_eq!((search.ring(), search.quality().mean_handover_ns), (vec![CpuId(0)], None));
    }
}
