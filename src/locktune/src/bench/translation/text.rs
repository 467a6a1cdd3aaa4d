// SPDX-License-Identifier: MIT
//! Formats the results of `locktune bench --translation`.

use locktune_core::format::{or_dash, table};

use super::{Report, Row};
use crate::bench::text::{heading, notes};

pub fn render(report: &Report) -> String {
    let mut text = heading("Translated code in user mode", &report.conditions) + "\n";
    let header = ["PATH", ">NATIVE", ">TRANSLATED", ">SLOWDOWN", ">95% CI"];
    text += &table(header, report.results.iter().map(cells));
    for row in &report.results {
        text += &notes(row.path, [("FAILED", &row.failure)]);
    }
    text + &format!("\nGeometric mean: {}\n", times(report.slowdown))
}

fn times(slowdown: Option<f64>) -> String {
    or_dash(slowdown, |slowdown| format!("{slowdown:.2}x"))
}

fn cells(row: &Row) -> [String; 5] {
    let time = |ns| or_dash(ns, |ns: f64| format!("{ns:.1} ns"));
    [
        row.path.into(),
        time(row.native_ns),
        time(row.translated_ns),
        times(row.slowdown),
        or_dash(row.slowdown_ci95, |[low, high]| format!("{low:.2}-{high:.2}")),
    ]
}
