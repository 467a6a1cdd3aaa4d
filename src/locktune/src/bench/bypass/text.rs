// SPDX-License-Identifier: MIT
//! Formats the results of `locktune bench --bypass`, with a table for each read size.

use locktune_core::format::{fine_percent, or_dash, printable, table};

use super::{Method, Report, Row};
use crate::bench::text::{heading, notes, speed_cells};

pub fn render(report: &Report) -> String {
    let mut text = heading(&format!("Linux {}", report.kernel), &report.conditions);
    text += &format!(
        "One thread reads a cached file in {}; io_uring's queue depth is {}.\n",
        printable(&report.folder),
        report.queue_depth
    );
    for rows in report.results.chunk_by(|a, b| a.size == b.size) {
        text += &format!("\nReads of {} bytes\n", rows[0].size);
        let header = ["METHOD", ">READS/S", ">VS NATIVE", ">95% CI", ">HIT RATE", ">AVOIDED"];
        text += &table(header, rows.iter().map(cells));
        for row in rows {
            text +=
                &notes(row.method, [("FAILED", &row.failure), ("unavailable", &row.unavailable)]);
        }
    }
    text
}

fn cells(row: &Row) -> [String; 6] {
    let [reads, ratio, interval, _] = speed_cells(&row.speed, row.method == Method::Native);
    [
        row.method.to_string(),
        reads,
        ratio,
        interval,
        or_dash(row.hit_rate, fine_percent),
        or_dash(row.crossings_avoided, fine_percent),
    ]
}
