// SPDX-License-Identifier: MIT
//! The results of the kernel trials. These types are the JSON of `locktune bench --kernel`.

use locktune_core::counters::causes::Causes;
use locktune_core::counters::merge::Merge;
use locktune_core::policy::Policy;
use locktune_core::statistics::mean;
use serde::Serialize;

use super::{Case, Trial};
use crate::bench::rounds::{Comparison, Conditions};

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub conditions: Conditions,
    /// The kernel's release.
    pub kernel: String,
    pub results: Vec<Row>,
}

/// The results of one policy in one case, over all rounds. The counters come from the lock module,
/// so stock has none.
#[derive(Debug, Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub case: Case,
    /// The lock that was given the policy.
    pub lock: &'static str,
    /// Whether the workload never takes that lock, and so measures only the cost of the hooks.
    pub bystander: bool,
    pub policy: Policy,
    #[serde(flatten)]
    pub speed: Comparison,
    pub handovers: Option<u64>,
    pub combined: Option<u64>,
    /// The combined sections as a share of the handovers.
    pub combined_share: Option<f64>,
    pub mean_batch: Option<f64>,
    pub parks: Option<u64>,
    pub fallbacks: Option<Causes>,
    /// The reason why this machine cannot use the policy. The row then has no figures.
    pub unavailable: Option<String>,
    /// The error of a trial that failed. The row then has no figures.
    pub failure: Option<String>,
}

impl Row {
    /// Summarises a policy's trials against the stock ones. Both must be in round order.
    pub fn of(case: Case, policy: Policy, trials: &[Trial], stock: &[Trial]) -> Self {
        let mut sum = None;
        trials.iter().for_each(|trial| sum.merge(&trial.counters));
        let sum = sum.as_ref();
        Self {
            case,
            lock: case.workload.lock(),
            bystander: case.workload.is_bystander(),
            policy,
            speed: Comparison::of(trials, stock, |trial| trial.speeds.clone()),
            handovers: sum.map(|sum| sum.handovers),
            combined: sum.map(|sum| sum.combined),
            combined_share: sum.and_then(|sum| mean(sum.combined, sum.handovers)),
            mean_batch: sum.and_then(|sum| sum.mean_batch()),
            parks: sum.map(|sum| sum.parks),
            fallbacks: sum.map(|sum| sum.fallbacks.clone()),
            unavailable: None,
            failure: None,
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::Duration;

    use locktune_core::profile::Origin;

    use super::*;
    use crate::bench::kernel::Workload;
    use crate::bench::rounds::Speeds;
    use crate::bench::worker::Outcome;
    use crate::monitor::examples::lock_counters;

    /// Makes a trial of two processes, of which the second ran for twice as long.
    fn trial(per_s: u64, policy: Policy) -> Trial {
        let process = |seconds| Outcome {
            elapsed: Duration::from_secs(seconds),
            counts: vec![per_s * seconds],
            total: per_s * seconds,
            latencies: Vec::new(),
        };
        let counters = (policy != Policy::Stock).then(|| lock_counters().locks.remove(0).queue);
        Trial { speeds: Speeds::of(&[process(1), process(2)]), counters }
    }

    pub(crate) fn report() -> Report {
        let rounds = |speeds: [u64; 2], policy| speeds.map(|per_s| trial(per_s, policy));
        let stock = rounds([1000, 2000], Policy::Stock);
        let case = Case { workload: Workload::FileMap, threads: 2 };
        let alone = Case { workload: Workload::BystanderRwsem, threads: 1 };
        let row = |case, policy, trials: &[Trial]| Row::of(case, policy, trials, &stock);
        let results = vec![
            row(case, Policy::Stock, &stock),
            row(case, Policy::Tclock, &rounds([2000, 4100], Policy::Tclock)),
            Row { unavailable: Some("no ORC".into()), ..row(case, Policy::Cst, &[]) },
            row(alone, Policy::Stock, &stock),
            Row { failure: Some("it hung".into()), ..row(alone, Policy::Tclock, &[]) },
        ];
        let conditions = Conditions {
            origin: Origin::Emulated,
            caveat: Some("No evidence of speed."),
            cpu_model: None,
            cpus: 2,
            rounds: 2,
            duration_s: 1.0,
        };
        Report { conditions, kernel: "6.12".into(), results }
    }

    #[test]
    fn counters_add_up_over_the_rounds_and_are_unknown_without_the_module() {
        let [stock, tclock, cst, ..] = &report().results[..] else { unreachable!() };
        assert_eq!((&tclock.speed.ratios, tclock.speed.fairness), (&vec![2.0, 2.05], Some(1.0)));
        assert_eq!((tclock.combined, tclock.mean_batch), (Some(1200), Some(3.0)));
        assert_eq!((stock.speed.ops_per_s, stock.handovers), (Some(3000.0), None));
        assert_eq!((cst.speed.ratio, cst.parks), (None, None));
    }
}
