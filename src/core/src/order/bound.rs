// SPDX-License-Identifier: MIT
//! The Held-Karp lower bound: how short a ring could possibly be.
//!
//! Every ring is a spanning tree plus one edge, so the cheapest such "1-tree" bounds it. Adding a
//! penalty to a CPU changes all rings alike but not all 1-trees, and the penalties are adjusted
//! until the cheapest 1-tree is nearly a ring. Any penalties give a valid bound.

use super::costs::Costs;

const MAX_ROUNDS: usize = 1000;
/// The number of matrix cells that all rounds together may visit, which keeps large matrices quick.
const WORK_BUDGET: usize = 150_000_000;
const MIN_ROUNDS: usize = 20;

/// Returns a lower bound on the cost of any ring. `known` is the cost of some ring, and sets the
/// step size.
pub fn held_karp(costs: &Costs, known: i64) -> f64 {
    let size = costs.size();
    let known = known as f64;
    if size <= 3 {
        return known;
    }
    let rounds = (WORK_BUDGET / (size * size)).clamp(MIN_ROUNDS, MAX_ROUNDS);
    let (mut penalties, mut direction) = (vec![0.0; size], vec![0.0; size]);
    let mut best = 0.0f64;
    for round in 0..rounds {
        let (cost, degrees) = cheapest_one_tree(costs, &penalties);
        let bound = cost - 2.0 * penalties.iter().sum::<f64>();
        best = best.max(bound);
        if best >= known || degrees.iter().all(|&degree| degree == 2) {
            break;
        }
        // Momentum damps the zigzag that groups of near-equal latencies cause.
        for (direction, degree) in direction.iter_mut().zip(degrees) {
            *direction = 0.7 * *direction + f64::from(degree - 2);
        }
        let norm = direction.iter().map(|d| d * d).sum::<f64>().max(1.0);
        let step = 2.0 * 0.01f64.powf(round as f64 / rounds as f64) * (known - best) / norm;
        penalties.iter_mut().zip(&direction).for_each(|(penalty, d)| *penalty += step * d);
    }
    best.min(known)
}

/// Returns the cost of the cheapest 1-tree, and each CPU's degree in it. Prim's algorithm spans all
/// CPUs but the first, which is then joined by its two cheapest edges.
fn cheapest_one_tree(costs: &Costs, penalties: &[f64]) -> (f64, Vec<i32>) {
    let size = costs.size();
    let edge =
        |from: usize, to: usize| f64::from(costs.row(from)[to]) + penalties[from] + penalties[to];
    let (mut total, mut degrees) = (0.0, vec![0; size]);

    // For each CPU outside the tree: its cheapest edge into it, and that edge's other end.
    let mut outside: Vec<_> = (2..size).map(|cpu| (cpu, f64::INFINITY, 0)).collect();
    let mut newest = 1;
    while !outside.is_empty() {
        let mut cheapest = (f64::INFINITY, 0);
        for (at, (cpu, cost, link)) in outside.iter_mut().enumerate() {
            let through_newest = edge(newest, *cpu);
            if through_newest < *cost {
                (*cost, *link) = (through_newest, newest);
            }
            if *cost < cheapest.0 {
                cheapest = (*cost, at);
            }
        }
        let (cpu, cost, link) = outside.swap_remove(cheapest.1);
        total += cost;
        degrees[cpu] += 1;
        degrees[link] += 1;
        newest = cpu;
    }

    let mut others: Vec<_> = (1..size).collect();
    others.select_nth_unstable_by(1, |&a, &b| edge(0, a).total_cmp(&edge(0, b)));
    for &cpu in &others[..2] {
        total += edge(0, cpu);
        degrees[cpu] += 1;
    }
    degrees[0] = 2;
    (total, degrees)
}
