// SPDX-License-Identifier: MIT
//! Formats the results of `locktune bench --kernel`, with a table for each case.

use locktune_core::format::{count, or_dash, percent, table};
use locktune_core::policy::Policy;

use super::{Report, Row};
use crate::bench::text::{heading, notes, speed_cells};

pub fn render(report: &Report) -> String {
    let mut text = heading(&format!("Linux {}", report.kernel), &report.conditions);
    for rows in report.results.chunk_by(|a, b| a.case == b.case) {
        let Row { case, lock, bystander, .. } = rows[0];
        let (workload, threads) = (case.workload, case.threads);
        let unit = if workload.needs_processes() { "processes" } else { "threads" };
        text += &if bystander {
            format!("\n{workload}: what a policy on {lock} costs one thread that never takes it\n")
        } else {
            format!("\n{workload}, on {lock}; {unit}: {threads}\n")
        };
        let header = [
            "POLICY",
            ">OPS/S",
            ">VS STOCK",
            ">95% CI",
            ">FAIRNESS",
            ">HANDOVERS",
            ">COMBINED",
            ">BATCH",
            ">PARKS",
        ];
        text += &table(header, rows.iter().map(cells));
        for row in rows {
            text +=
                &notes(row.policy, [("FAILED", &row.failure), ("unavailable", &row.unavailable)]);
        }
    }
    text
}

fn cells(row: &Row) -> [String; 9] {
    let [ops, ratio, interval, fairness] = speed_cells(&row.speed, row.policy == Policy::Stock);
    let total = |total| or_dash(total, |total: u64| count(total as f64));
    [
        row.policy.to_string(),
        ops,
        ratio,
        interval,
        fairness,
        total(row.handovers),
        or_dash(row.combined_share, percent),
        or_dash(row.mean_batch, |size| format!("{size:.1}")),
        total(row.parks),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::kernel::report::tests::report;

    #[test]
    fn what_is_emulated_unavailable_or_failed_is_said() {
        insta::assert_snapshot!(render(&report()));
    }
}
