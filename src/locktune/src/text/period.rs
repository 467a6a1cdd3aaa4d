// SPDX-License-Identifier: MIT
//! Formats a period as `stat` prints it.

use locktune_core::findings;
use locktune_core::format::{printable, table};
use locktune_core::sample::{Lock, Period};

use super::{ROWS_SHOWN, more};
use crate::monitor::figures::{COMBINED, MEAN_WAIT, OVERALL, P99_WAIT, WAITING, WAITS};

/// Formats a period's overall figures, marks and busiest locks. With `with_gaps`, it first lists
/// the sources that are unavailable, and why.
pub fn period(period: &Period, heading: &str, with_gaps: bool) -> String {
    let mut text = String::new();
    for (source, why) in period.unavailable.iter().filter(|_| with_gaps) {
        text += &format!("No {source}: {}\n", printable(why));
    }
    for gap in period.blind_spots.iter().filter(|_| with_gaps) {
        text += &format!("Not seen: {}\n", printable(&format!("{}; {}", gap.what, gap.reason)));
    }
    let known = OVERALL
        .iter()
        .filter_map(|of| Some(format!("{} {}", of.name, (of.show)((of.of)(period)?))));
    text += &format!("\n{heading}: {}\n", known.collect::<Vec<_>>().join(", "));
    if let Some(first) = findings::of(period).first() {
        text += &format!(
            "  {}\n",
            printable(&format!("{}: {} {}", first.lock, first.cause, first.advice))
        );
    }
    text.extend(
        period
            .lost_events()
            .filter(|&lost| lost > 0)
            .map(|lost| format!("  {lost} events were lost\n")),
    );
    for mark in &period.marks {
        text += &format!("  changed: {}\n", printable(mark));
    }

    let active: Vec<_> = period.locks.iter().filter(|lock| !lock.is_quiet()).collect();
    let row = |lock: &&Lock| {
        let [waiting, waits, mean, p99, combined] =
            [WAITING, WAITS, MEAN_WAIT, P99_WAIT, COMBINED].map(|figure| figure.text(lock, period));
        [
            lock.id.name.clone(),
            lock.id.owner(),
            lock.policy.to_string(),
            waiting,
            waits,
            mean,
            p99,
            combined,
        ]
    };
    if !active.is_empty() {
        let header =
            ["LOCK", "OWNER", "POLICY", ">WAITING", ">WAITS/S", ">MEAN", ">P99", ">COMBINED"];
        text += &(table(header, active.iter().take(ROWS_SHOWN).map(row)) + &more(active.len()));
    }
    text
}
