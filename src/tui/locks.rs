// SPDX-License-Identifier: MIT
//! The table of contended locks.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::screen::{notice, panel};
use super::table::{Columns, Entry};
use crate::monitor::{LockRates, Rates};
use crate::text::{count, duration, or_dash};

const COLUMNS: Columns<7> = Columns([
    ("LOCK", 10),
    ("KIND", 8),
    ("POLICY", 6),
    (">WAITS/S", 7),
    (">WAITING", 7),
    (">MEAN", 7),
    (">DEPTH", 5),
]);

fn entry(lock: &LockRates) -> Entry<7> {
    let cells = [
        lock.name.clone(),
        lock.kind.to_string(),
        lock.policy.to_string(),
        count(lock.waits_per_s.round()),
        format!("{:.2}", lock.waiting),
        or_dash(lock.mean_wait_ns, duration),
        or_dash(lock.mean_depth, |depth| format!("{depth:.1}")),
    ];
    (cells, None)
}

pub fn draw(frame: &mut Frame, area: Rect, rates: &Rates, first: usize) {
    let title = match rates.lost_events {
        0 => "Contended kernel locks".to_owned(),
        lost => format!("Contended kernel locks ({lost} events lost)"),
    };
    let Some((inside, locks)) = panel(frame, area, &title, &rates.locks) else { return };
    if locks.is_empty() {
        return notice(frame, inside, "No lock has been contended yet.");
    }
    COLUMNS.draw(frame, inside, &locks.iter().map(entry).collect::<Vec<_>>(), first);
}
