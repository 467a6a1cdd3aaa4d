// SPDX-License-Identifier: MIT
//! Formats the report of a self-test for a terminal.

use locktune_core::format::{or_dash, printable, table};
use locktune_core::profile::Origin;

use super::{Report, Verdict};

pub fn render(report: &Report) -> String {
    let cpu = report.cpu_model.as_deref().unwrap_or("an unknown CPU");
    let mut text =
        printable(&format!("Linux {} on {cpu}; {} CPUs", report.kernel, report.cpus)) + "\n";
    let ratio = |ratio| or_dash(ratio, |ratio: f64| format!("{ratio:.2}x"));
    let rows = report.components.iter().flat_map(|tested| {
        tested.cases.iter().map(move |case| {
            let verdict = format!("{:?}", case.verdict);
            [
                tested.component.to_string(),
                case.name.clone(),
                if case.verdict == Verdict::Failed {
                    verdict.to_uppercase()
                } else {
                    verdict.to_lowercase()
                },
                ratio(case.speed.as_ref().and_then(|speed| speed.ratio)),
                ratio(case.forecast),
                case.finding.clone(),
            ]
        })
    });
    text += &table(["COMPONENT", "TEST", "VERDICT", ">VS STOCK", ">FORECAST", "FINDING"], rows);
    text + match report.origin {
        Origin::Emulated => "The CPU is emulated, so the ratios are no evidence of speed.\n",
        _ => {
            "The ratios are measured with stepping aside off, so they can be losses. The forecasts are modelled.\n"
        }
    }
}
