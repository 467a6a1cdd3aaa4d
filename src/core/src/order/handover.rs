// SPDX-License-Identifier: MIT
//! What a handover costs in ring order and in arrival order, by the number of waiters.
//!
//! The model: the waiters are a uniformly random set of the other CPUs, and a handover costs one
//! latency. Arrival order picks any of them; the ring picks the first one ahead of the holder.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Matrix;

/// The modelled mean cost of one handover.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Handover {
    pub waiters: usize,
    pub arrival_ns: f64,
    pub ring_ns: f64,
    /// The gain from ring order, which is `arrival_ns / ring_ns`.
    pub gain: f64,
}

pub struct HandoverModel {
    /// The mean latency to the CPU that is 1, 2, ... steps ahead.
    ns_ahead: Vec<f64>,
}

impl HandoverModel {
    /// Builds the model for the ring `tour`. Returns `None` for a single CPU, which has no
    /// handovers.
    pub fn new(matrix: &Matrix, tour: &[usize]) -> Option<Self> {
        let ns_ahead: Vec<_> = (1..tour.len()).map(|d| matrix.mean_at_distance(tour, d)).collect();
        (!ns_ahead.is_empty()).then_some(Self { ns_ahead })
    }

    pub fn with_waiters(&self, waiters: usize) -> Handover {
        let others = self.ns_ahead.len();
        let waiters = waiters.clamp(1, others);
        let (mut ring_ns, mut none_nearer) = (0.0, 1.0);
        for (passed, ns) in self.ns_ahead.iter().enumerate().take(others - waiters + 1) {
            let waits_here = waiters as f64 / (others - passed) as f64;
            ring_ns += none_nearer * waits_here * ns;
            none_nearer *= 1.0 - waits_here;
        }
        let arrival_ns = self.ns_ahead.iter().sum::<f64>() / others as f64;
        Handover { waiters, arrival_ns, ring_ns, gain: arrival_ns / ring_ns }
    }

    pub fn all_waiting(&self) -> Handover {
        self.with_waiters(usize::MAX)
    }

    /// Returns the cost of a handover with 1, 2, 4, ... waiters, ending with all other CPUs
    /// waiting.
    pub fn curve(&self) -> Vec<Handover> {
        let doubling = (0..).map(|power| 1 << power).take_while(|&n| n < self.ns_ahead.len());
        doubling.map(|waiters| self.with_waiters(waiters)).chain([self.all_waiting()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::matrix::synthetic;

    /// The rule that the model averages: the first waiter ahead of the holder.
    fn next(tour: &[usize], holder: usize, waiters: &[usize]) -> usize {
        let mut ahead = tour.iter().cycle().skip_while(|&&cpu| cpu != holder);
        *ahead.find(|cpu| waiters.contains(cpu)).unwrap()
    }

    #[test]
    fn rons_worked_example_costs_ten_in_arrival_order_and_six_round_the_ring() {
        let matrix = synthetic(8, |i, j| if i / 4 == j / 4 { 1.0 } else { 3.0 });
        let cost = |path: &[usize]| path.windows(2).map(|w| matrix.ns(w[0], w[1])).sum::<f64>();
        let (tour, arrivals) = ([3, 0, 1, 2, 5, 6, 7, 4], [3, 1, 5, 2, 6]);
        let mut served = vec![3];
        while served.len() < arrivals.len() {
            let waiters: Vec<_> =
                arrivals.into_iter().filter(|cpu| !served.contains(cpu)).collect();
            served.push(next(&tour, served[served.len() - 1], &waiters));
        }
        assert_eq!((cost(&arrivals), cost(&served)), (10.0, 6.0));
    }

    #[test]
    fn agrees_with_listing_every_set_of_waiters() {
        let matrix = synthetic(7, |i, j| ((i + 1) * (j + 1) % 11 + 1) as f64);
        let tour = [0, 3, 5, 1, 6, 2, 4];
        let model = HandoverModel::new(&matrix, &tour).unwrap();
        for waiters in 1..7 {
            let mut costs = Vec::new();
            for holder in 0..7 {
                let others = (0u32..128).filter(|set| set >> holder & 1 == 0);
                for set in others.filter(|set| set.count_ones() as usize == waiters) {
                    let waiting: Vec<_> = (0..7).filter(|cpu| set >> cpu & 1 == 1).collect();
                    costs.push(matrix.ns(holder, next(&tour, holder, &waiting)));
                }
            }
            let expected = costs.iter().sum::<f64>() / costs.len() as f64;
            assert!((model.with_waiters(waiters).ring_ns - expected).abs() < 1e-9);
        }
        assert!((model.with_waiters(1).gain - 1.0).abs() < 1e-9, "one waiter leaves no choice");
    }
}
