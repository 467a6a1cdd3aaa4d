// SPDX-License-Identifier: MIT
//! Formats the model's forecast for each policy of a plan's locks, including the rejected policies.

use locktune_core::format::{count, duration, or_dash, percent, printable, table};
use locktune_core::plan::{Candidate, LockPlan, Plan};
use locktune_core::policy::Policy;

use super::{ROWS_SHOWN, more};

/// Returns `reason` up to its first colon or semicolon outside parentheses.
fn first_clause(reason: &str) -> &str {
    let mut ends = reason.match_indices([':', ';']).map(|(at, _)| &reason[..at]);
    ends.find(|clause| clause.matches('(').count() == clause.matches(')').count()).unwrap_or(reason)
}

fn lock(lock: &LockPlan) -> String {
    let row = |candidate: &Candidate| {
        let Candidate { policy, gain, range: [low, high], .. } = *candidate;
        let verdict = match &candidate.rejected {
            _ if policy == lock.policy => "chosen",
            // The rest of the reason gives figures, which the table already shows.
            Some(why) => first_clause(why).trim_start_matches(&format!("{policy} ")),
            None => "",
        };
        [
            policy.to_string(),
            format!("{gain:.2}x"),
            or_dash((policy != Policy::Stock).then_some(()), |()| format!("{low:.2}-{high:.2}")),
            count(candidate.acquisitions_per_s as f64),
            duration(candidate.p99_wait_ns as f64),
            verdict.to_owned(),
        ]
    };
    let share = lock.evidence.as_ref().and_then(|evidence| evidence.run_share);
    format!(
        "{}: {} of the run time (modelled)\n{}",
        printable(&lock.name),
        or_dash(share, percent),
        table(
            ["POLICY", ">GAIN", ">RANGE", ">LOCKS/S", ">P99 WAIT", "VERDICT"],
            lock.candidates.iter().map(row)
        )
    )
}

pub fn forecasts(plan: &Plan) -> String {
    let weighed: Vec<_> = plan.locks.iter().filter(|lock| !lock.candidates.is_empty()).collect();
    let tables: String = weighed.iter().take(ROWS_SHOWN).map(|each| lock(each)).collect();
    tables + &more(weighed.len()) + &printable(plan.summary.as_deref().unwrap_or_default()) + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_not_cut_inside_parentheses() {
        let cores = "too few cores (4 CPUs; RON needs 8)";
        assert_eq!(first_clause(cores), cores);
        assert_eq!(first_clause(&format!("{cores}; the latency matrix is unstable")), cores);
        assert_eq!(first_clause("gains too little: 1.02x"), "gains too little");
    }
}
