// SPDX-License-Identifier: MIT
//! Statistics, for samples that interrupts and preemption have disturbed.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The value below which `share` of `values` lie, interpolated; `None` without values.
pub fn quantile(values: &[f64], share: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * sorted.len().checked_sub(1)? as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

pub fn median(values: &[f64]) -> Option<f64> {
    quantile(values, 0.5)
}

pub fn interquartile_range(values: &[f64]) -> Option<f64> {
    Some(quantile(values, 0.75)? - quantile(values, 0.25)?)
}

/// `total / count`, or `None` when nothing was counted.
pub fn mean(total: u64, count: u64) -> Option<f64> {
    (count > 0).then(|| total as f64 / count as f64)
}

/// Returns the geometric mean, which suits ratios because a doubling and a halving cancel. It is
/// `None` without ratios.
pub fn geometric_mean(ratios: &[f64]) -> Option<f64> {
    (!ratios.is_empty()).then(|| ratios.geometric_mean())
}

/// Returns the 95% confidence interval of the geometric mean, from Student's t on the logarithms.
/// It is `None` for fewer than two ratios.
pub fn geometric_mean_interval(ratios: &[f64]) -> Option<[f64; 2]> {
    let count = ratios.len() as f64;
    let t = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975);
    let factor = (t * ratios.iter().map(|ratio| ratio.ln()).std_dev() / count.sqrt()).exp();
    geometric_mean(ratios).map(|mean| [mean / factor, mean * factor])
}

/// Jain's fairness index: 1 when all counts are equal, 1/n when one has everything.
pub fn jain_index(counts: &[u64]) -> Option<f64> {
    let sum_of = |power| counts.iter().map(|&count| (count as f64).powi(power)).sum::<f64>();
    (sum_of(1) > 0.0).then(|| sum_of(1).powi(2) / (counts.len() as f64 * sum_of(2)))
}

/// Rounds to two decimal places, which keeps documents short and readable.
pub fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// Rounds to three decimal places, for a ratio or share in which a hundredth matters.
pub fn precise(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}

pub fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let samples = [12.0, 10.0, 9000.0, 11.0, 13.0];
        assert_eq!((median(&samples), interquartile_range(&samples)), (Some(12.0), Some(2.0)));
        assert_eq!(median(&[1.0, 2.0]), Some(1.5));
        assert_eq!(median(&[]), None);
    }

    #[test]
    fn the_interval_matches_the_t_table() {
        // The logarithms are ln 2 times 0, 1 and 2, and t is 4.303 for two degrees of freedom.
        let factor = 2f64.powf(4.303 / 3f64.sqrt());
        let [low, high] = geometric_mean_interval(&[1.0, 2.0, 4.0]).unwrap();
        assert_eq!([low * factor, high / factor].map(rounded), [2.0, 2.0]);
        assert_eq!((geometric_mean_interval(&[2.0]), geometric_mean(&[])), (None, None));
    }

    #[test]
    fn fairness_runs_from_a_monopoly_to_even_shares() {
        let found = [[8, 0, 0, 0], [3, 3, 3, 3], [0; 4]].map(|counts| jain_index(&counts));
        assert_eq!(found, [Some(0.25), Some(1.0), None]);
    }
}
