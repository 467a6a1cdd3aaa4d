// SPDX-License-Identifier: MIT
//! The latency matrix in a profile, and the order of CPUs that follows from it.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Origin;
use crate::cpu::{CpuId, CpuSet};
use crate::order::{Matrix, Quality};

/// The one-way latency of a cache line between each pair of CPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    #[serde(default)]
    pub origin: Origin,
    pub cpus: Vec<CpuId>,
    /// The median latency of each pair, indexed like `cpus`. The diagonal is 0; a failed
    /// measurement is null.
    pub matrix_ns: Vec<Vec<Option<f64>>>,
    /// The interquartile range of each pair's samples.
    #[serde(default)]
    pub spread_ns: Vec<Vec<Option<f64>>>,
    /// Whether every pass agreed with the first.
    pub stable: bool,
    /// The number of times that the matrix was measured.
    #[serde(default)]
    pub passes: usize,
    /// The largest share of pairs that a pass found changed.
    pub changed_share: Option<f64>,
    /// A pair's latency while all pairs run, divided by its latency when it runs alone. It is the
    /// median over a sample of pairs.
    pub interference: Option<f64>,
    /// The online CPUs that were not measured, because they were isolated, taken by a real-time
    /// task or not allowed.
    #[serde(default)]
    pub skipped_cpus: Vec<CpuId>,
    /// Whether any online CPU was skipped.
    #[serde(default)]
    pub partial: bool,
    pub elapsed_s: Option<f64>,
}

impl Latency {
    /// Whether running the pairs together changed what they measured.
    pub fn is_disturbed(&self) -> bool {
        self.interference.is_some_and(|ratio| !(0.8..=1.25).contains(&ratio))
    }

    /// Returns these measurements without the rows and columns of the `lost` CPUs.
    pub fn without(mut self, lost: &CpuSet) -> Self {
        fn keep_only<T>(items: &mut Vec<T>, are_kept: &[bool]) {
            let mut are_kept = are_kept.iter();
            items.retain(|_| are_kept.next() == Some(&true));
        }
        let are_kept: Vec<_> = self.cpus.iter().map(|cpu| !lost.contains(cpu)).collect();
        keep_only(&mut self.cpus, &are_kept);
        for table in [&mut self.matrix_ns, &mut self.spread_ns] {
            keep_only(table, &are_kept);
            table.iter_mut().for_each(|row| keep_only(row, &are_kept));
        }
        if self.cpus.len() < 2 {
            (self.stable, self.changed_share, self.interference) = (true, None, None);
        }
        self
    }

    pub fn matrix(&self) -> Result<Matrix> {
        let size = self.cpus.len();
        ensure!(
            self.matrix_ns.len() == size && self.matrix_ns.iter().all(|row| row.len() == size),
            "latency.matrix_ns must be {size} by {size}, like latency.cpus"
        );
        Matrix::new(self.cpus.clone(), |i, j| self.matrix_ns[i][j]).context("latency")
    }
}

/// The ring that makes handovers cheapest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    #[serde(default = "modelled")]
    pub origin: Origin,
    /// The CPUs in ring order. The last CPU hands over to the first.
    pub cpus: Vec<CpuId>,
    #[serde(flatten)]
    pub quality: Quality,
}

fn modelled() -> Origin {
    Origin::Modelled
}
