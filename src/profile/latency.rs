// SPDX-License-Identifier: MIT
//! The latency matrix in a profile, and the order of CPUs that follows from it.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Origin;
use crate::machine::cpu::CpuId;
use crate::order::{Matrix, Quality};

/// One-way latency of a cache line between CPUs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    #[serde(default)]
    pub origin: Origin,
    pub cpus: Vec<CpuId>,
    /// Medians, indexed like `cpus`. The diagonal is 0; a failed measurement is null.
    pub matrix_ns: Vec<Vec<Option<f64>>>,
    /// Interquartile range of each pair's samples.
    #[serde(default)]
    pub spread_ns: Vec<Vec<Option<f64>>>,
    /// Whether every pass agreed with the first.
    pub stable: bool,
    /// How often the matrix was measured.
    #[serde(default)]
    pub passes: usize,
    /// The largest share of pairs that a pass found changed.
    pub changed_share: Option<f64>,
    /// Latency with all pairs running over latency alone, as a median over a sample of pairs.
    pub interference: Option<f64>,
    /// Online CPUs that could not be used. Any makes the profile partial.
    #[serde(default)]
    pub skipped_cpus: Vec<CpuId>,
    #[serde(default)]
    pub partial: bool,
    pub elapsed_s: Option<f64>,
}

impl Latency {
    /// Whether running the pairs together changed what they measured.
    pub fn is_disturbed(&self) -> bool {
        self.interference.is_some_and(|ratio| !(0.8..=1.25).contains(&ratio))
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
    /// The ring. The last CPU hands over to the first.
    pub cpus: Vec<CpuId>,
    #[serde(flatten)]
    pub quality: Quality,
}

fn modelled() -> Origin {
    Origin::Modelled
}
