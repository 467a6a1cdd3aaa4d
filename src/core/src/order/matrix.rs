// SPDX-License-Identifier: MIT
//! One-way latencies between CPUs, some of which may have failed to measure.

use anyhow::{Context, Result, ensure};

use crate::cpu::{self, CpuId};

/// A symmetric latency matrix, indexed by position in [`Self::cpus`].
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    cpus: Vec<CpuId>,
    ns: Vec<f64>,
    failed_pairs: usize,
}

impl Matrix {
    /// Builds a matrix from `cell`, which gives the latency between two indices in nanoseconds. The
    /// two directions of each pair are averaged. A pair with no positive cell is a failed
    /// measurement and is charged the worst latency seen, so that no ring prefers it.
    pub fn new(cpus: Vec<CpuId>, cell: impl Fn(usize, usize) -> Option<f64>) -> Result<Self> {
        ensure!(!cpus.is_empty(), "the matrix has no CPUs");
        cpu::distinct(&cpus)?;
        let size = cpus.len();
        let measured = |i, j| cell(i, j).filter(|ns: &f64| ns.is_finite() && *ns > 0.0);

        let mut ns = vec![0.0; size * size];
        let mut failed = Vec::new();
        for (i, j) in pairs(size) {
            let value = match (measured(i, j), measured(j, i)) {
                (Some(there), Some(back)) => f64::midpoint(there, back),
                (Some(one), None) | (None, Some(one)) => one,
                (None, None) => {
                    failed.push((i, j));
                    continue;
                }
            };
            (ns[i * size + j], ns[j * size + i]) = (value, value);
        }
        if !failed.is_empty() {
            let worst = ns.iter().copied().filter(|&ns| ns > 0.0).reduce(f64::max);
            let worst =
                worst.context("the matrix has no measured pair: every cell is zero or empty")?;
            for &(i, j) in &failed {
                (ns[i * size + j], ns[j * size + i]) = (worst, worst);
            }
        }
        Ok(Self { cpus, ns, failed_pairs: failed.len() })
    }

    pub fn cpus(&self) -> &[CpuId] {
        &self.cpus
    }

    pub fn size(&self) -> usize {
        self.cpus.len()
    }

    pub fn ns(&self, from: usize, to: usize) -> f64 {
        self.ns[from * self.size() + to]
    }

    pub fn failed_pairs(&self) -> usize {
        self.failed_pairs
    }

    pub fn worst_ns(&self) -> f64 {
        self.ns.iter().copied().fold(0.0, f64::max)
    }

    /// The mean latency between CPUs that are `distance` steps apart on `tour`.
    pub fn mean_at_distance(&self, tour: &[usize], distance: usize) -> f64 {
        let ahead = tour.iter().cycle().skip(distance);
        tour.iter().zip(ahead).map(|(&from, &to)| self.ns(from, to)).sum::<f64>()
            / tour.len() as f64
    }

    /// Converts a ring of CPU ids to a tour of matrix indices. Fails unless the ring holds each of
    /// the matrix's CPUs once.
    pub fn tour_of(&self, ring: &[CpuId]) -> Result<Vec<usize>> {
        ensure!(
            cpu::distinct(ring)? == self.cpus.iter().copied().collect(),
            "the order and the latency matrix list different CPUs"
        );
        let index: std::collections::HashMap<_, _> = self.cpus.iter().zip(0..).collect();
        Ok(ring.iter().map(|cpu| index[cpu]).collect())
    }
}

/// Every `(i, j)` with `j < i < size`.
pub fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(|i| (0..i).map(move |j| (i, j)))
}

/// A matrix over CPUs `0..size`.
#[cfg(test)]
pub(crate) fn synthetic(size: usize, ns: impl Fn(usize, usize) -> f64) -> Matrix {
    Matrix::new((0..size as u32).map(CpuId).collect(), |i, j| Some(ns(i, j))).unwrap()
}
