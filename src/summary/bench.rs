// SPDX-License-Identifier: MIT
//! A benchmark's results, with a table for each case.

use super::label;
use crate::bench::{BASELINE, Case, Report, Row};
use crate::text::{count, duration, or_dash, percent, printable, table};

pub fn bench(report: &Report) -> String {
    let mut text = format!(
        "One {} on {} CPUs of {} ({}; rounds: {}, of {} s each)\n",
        format!("{:?}", report.kind).to_lowercase(),
        report.cpus,
        printable(report.cpu_model.as_deref().unwrap_or("this machine")),
        label(report.origin),
        report.rounds,
        report.duration_s
    );
    for rows in report.results.chunk_by(|a, b| a.case == b.case) {
        let Case { threads, lines, think_ns } = rows[0].case;
        text += &format!(
            "\nThreads: {threads}; cache lines written: {lines}; between sections: {}\n",
            duration(think_ns as f64)
        );
        let header = [
            "POLICY",
            ">OPS/S",
            ">VS GLIBC",
            ">95% CI",
            ">P50",
            ">P99",
            ">P99.9",
            ">FAIRNESS",
            ">COMBINED",
        ];
        text += &table(header, rows.iter().map(cells));
        for row in rows {
            for (what, why) in [("FAILED", &row.failure), ("fell back", &row.fallback_reason)] {
                if let Some(why) = why {
                    text += &(printable(&format!("  {} {what}: {why}", row.policy)) + "\n");
                }
            }
        }
    }
    text
}

fn cells(row: &Row) -> [String; 9] {
    let latency = |ns| or_dash(ns, |ns: u64| duration(ns as f64));
    let interval = row.ratio_ci95.filter(|_| row.policy != BASELINE);
    [
        row.policy.clone(),
        or_dash(row.ops_per_s, count),
        or_dash(row.ratio, |ratio| format!("{ratio:.2}x")),
        or_dash(interval, |[low, high]| format!("{low:.2}-{high:.2}")),
        latency(row.p50_ns),
        latency(row.p99_ns),
        latency(row.p999_ns),
        or_dash(row.fairness, |index| format!("{index:.2}")),
        or_dash(row.combined_share, percent),
    ]
}
