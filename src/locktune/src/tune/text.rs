// SPDX-License-Identifier: MIT
//! Formats the results of `tune` for every candidate, including the losers.

use std::collections::BTreeMap;

use locktune_core::format::{or_dash, printable, table};

use super::ab_test::{AbTest, Variant, Verdict};
use super::report::Report;

/// The most candidates that are listed by name for each reason to skip them.
const NAMED: usize = 3;

fn verdict(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Undecided => "undecided".into(),
        Verdict::Won => "wins".into(),
        Verdict::NoGain => "no gain".into(),
        Verdict::Slower => "slower".into(),
        Verdict::Outdone => "outdone".into(),
        Verdict::NotTogether => "wins only alone".into(),
        Verdict::OverTailLimit => "over the tail limit".into(),
        Verdict::Failed(why) => format!("failed: {why}"),
    }
}

fn results(report: &Report, ab_test: &AbTest) -> String {
    let tail = |variant: &Variant| variant.worst_tail.map(|tail| format!("worst tail {tail}"));
    let row = |variant: &Variant| {
        let notes: Vec<_> = [verdict(&variant.verdict)].into_iter().chain(tail(variant)).collect();
        [
            match variant.candidates[..] {
                [one] => report.candidates[one].to_string(),
                _ => "the winners together".into(),
            },
            variant.gains.rounds().to_string(),
            or_dash(variant.gains.mean(), |gain| format!("{gain:.2}x")),
            or_dash(variant.gains.interval(), |[low, high]| format!("{low:.2}-{high:.2}")),
            notes.join("; "),
        ]
    };
    let over =
        if ab_test.stock.verdict == Verdict::OverTailLimit { ", over the limit too" } else { "" };
    format!(
        "Gain in {} over stock ({}, in {:.0} s)\n{}{}",
        report.measure,
        report.origin,
        report.elapsed.as_secs_f64(),
        table(
            ["CANDIDATE", ">ROUNDS", ">GAIN", ">95% INTERVAL", "VERDICT"],
            ab_test.singles.iter().chain(&ab_test.together).map(row)
        ),
        tail(&ab_test.stock).map(|tail| format!("  Stock: {tail}{over}\n")).unwrap_or_default()
    )
}

pub fn render(report: &Report) -> String {
    let mut text =
        report.ab_test.as_ref().map(|ab_test| results(report, ab_test)).unwrap_or_default();
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (candidate, why) in &report.skipped {
        by_reason.entry(why).or_default().push(candidate.to_string());
    }
    for (why, mut names) in by_reason {
        if names.len() > NAMED {
            let more = names.split_off(NAMED).len();
            names.push(format!("and {more} more"));
        }
        text += &(printable(&format!("Not tried: {}: {why}", names.join(", "))) + "\n");
    }
    text + &printable(&report.conclusion()) + "\n"
}
