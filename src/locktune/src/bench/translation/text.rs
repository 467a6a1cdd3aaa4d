// SPDX-License-Identifier: MIT
//! Formats the results of `locktune bench --translation`.

use locktune_core::format::{or_dash, printable, table};

use super::{Report, Row};
use crate::bench::text::{heading, notes};

pub fn render(report: &Report) -> String {
    let mut text = heading("Translated code in user mode", &report.conditions) + "\n";
    let header = ["PATH", ">NATIVE", ">TRANSLATED", ">SLOWDOWN", ">95% CI"];
    text += &table(header, report.results.iter().map(cells));
    for row in &report.results {
        text += &notes(row.path, [("FAILED", &row.failure)]);
    }
    for reason in &report.left_out {
        text += &format!("Left out {}\n", printable(reason));
    }
    text + &format!(
        "\nGeometric mean: {}, or {} with the {} that it takes to enter each path\n",
        times(report.slowdown),
        times(report.slowdown_with_entry),
        time(report.entry_ns)
    )
}

fn time(ns: Option<f64>) -> String {
    or_dash(ns, |ns| format!("{ns:.1} ns"))
}

fn times(slowdown: Option<f64>) -> String {
    or_dash(slowdown, |slowdown| format!("{slowdown:.2}x"))
}

fn cells(row: &Row) -> [String; 5] {
    [
        row.path.into(),
        time(row.native_ns),
        time(row.translated_ns),
        times(row.slowdown),
        or_dash(row.slowdown_ci95, |[low, high]| format!("{low:.2}-{high:.2}")),
    ]
}
