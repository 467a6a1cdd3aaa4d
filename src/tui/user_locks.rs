// SPDX-License-Identifier: MIT
//! The table of the running programs' locks.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::screen::{framed, notice};
use super::table::{Columns, Entry};
use crate::monitor::UserLockRates;
use crate::text::{count, or_dash};

const COLUMNS: Columns<8> = Columns([
    ("LOCK", 10),
    ("PID", 7),
    ("POLICY", 10),
    (">WAITS", 5),
    (">HANDOVERS", 9),
    (">COMBINED", 8),
    (">BATCH", 5),
    (">PARKS", 5),
]);

pub fn entry(lock: &UserLockRates) -> Entry<8> {
    let cells = [
        lock.name.clone(),
        lock.pid.to_string(),
        lock.policy.to_string(),
        count(lock.waits_per_s.round()),
        count(lock.handovers_per_s.round()),
        count(lock.combined_per_s.round()),
        or_dash(lock.mean_batch, |size| format!("{size:.1}")),
        count(lock.parks_per_s.round()),
    ];
    let reason = lock.fallback_reason.as_ref();
    (cells, reason.map(|why| format!("{:.24} fell back: {why}", lock.name)))
}

pub fn draw(frame: &mut Frame, area: Rect, entries: &[Entry<8>], first: usize) {
    let inside = framed(frame, area, "Program locks, per second");
    if entries.is_empty() {
        return notice(frame, inside, "No lock has been contended yet.");
    }
    COLUMNS.draw(frame, inside, entries, first);
}
