// SPDX-License-Identifier: MIT
//! The latencies that a file gives, while they are being gathered.

use anyhow::Result;

use crate::cpu::CpuId;
use crate::order::Matrix;
use crate::order::matrix::pairs;

/// The latencies that have been read for each pair of CPUs. A pair can have several, or none.
pub struct Table {
    pub cpus: Vec<CpuId>,
    /// Whether the file gave the ids. Otherwise they count from 0.
    pub has_ids: bool,
    /// The sum and the number of each pair's latencies, in the order of [`pairs`].
    sums: Vec<(f64, u32)>,
}

fn place(a: usize, b: usize) -> usize {
    let (higher, lower) = (a.max(b), a.min(b));
    higher * (higher - 1) / 2 + lower
}

impl Table {
    pub fn new(cpus: Vec<CpuId>, has_ids: bool) -> Self {
        let sums = vec![(0.0, 0); cpus.len() * cpus.len().saturating_sub(1) / 2];
        Self { cpus, has_ids, sums }
    }

    /// Adds a latency in either direction. Zero is a failed measurement, and is left out.
    pub fn add(&mut self, a: usize, b: usize, ns: f64) {
        if a != b && ns > 0.0 {
            let (sum, count) = &mut self.sums[place(a, b)];
            (*sum, *count) = (*sum + ns, *count + 1);
        }
    }

    /// Adds another table of the same CPUs.
    pub fn add_all(&mut self, other: &Self) {
        for (ours, theirs) in self.sums.iter_mut().zip(&other.sums) {
            *ours = (ours.0 + theirs.0, ours.1 + theirs.1);
        }
    }

    fn mean(&self, a: usize, b: usize) -> Option<f64> {
        let (sum, count) = self.sums[place(a, b)];
        (count > 0).then(|| sum / f64::from(count))
    }

    /// Whether `rounded` has the same latencies, to the nearest nanosecond.
    pub fn rounds_to(&self, rounded: &Self) -> bool {
        let gap = |(a, b)| self.mean(a, b).unwrap_or(0.0) - rounded.mean(a, b).unwrap_or(0.0);
        self.cpus.len() == rounded.cpus.len()
            && pairs(self.cpus.len()).all(|pair| gap(pair).abs() < 1.0)
    }

    /// Returns these latencies under the CPU ids of `other`.
    pub fn with_cpus_of(self, other: Self) -> Self {
        Self { sums: self.sums, ..other }
    }

    pub fn into_matrix(self) -> Result<Matrix> {
        Matrix::new(self.cpus.clone(), |a, b| self.mean(a, b))
    }
}
