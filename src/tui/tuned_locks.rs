// SPDX-License-Identifier: MIT
//! The table of the kernel locks that the plan names.

use ratatui::Frame;
use ratatui::layout::Rect;

use super::screen::framed;
use super::table::{Columns, Entry};
use crate::monitor::TunedLockRates;
use crate::text::{count, duration, or_dash};

/// These fill the narrowest screen.
const COLUMNS: Columns<7> = Columns([
    ("LOCK", 10),
    ("POLICY", 6),
    (">HANDOVERS", 9),
    (">COMBINED", 8),
    ("BATCHES", 7),
    (">COST", 7),
    (">PARKS", 5),
]);

/// A bar for each size. Any batch at all shows, beside however many of another size.
fn histogram(batches: &[u64]) -> Option<String> {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let most = *batches.iter().max().filter(|&&most| most > 0)? as f64;
    Some(batches.iter().map(|&n| BARS[(n as f64 / most * 8.0).ceil() as usize]).collect())
}

pub fn entry(lock: &TunedLockRates) -> Entry<7> {
    let cells = [
        lock.name.clone(),
        lock.policy.to_string(),
        count(lock.handovers_per_s.round()),
        count(lock.combined_per_s.round()),
        or_dash(histogram(&lock.batches), |bars| bars),
        or_dash(lock.mean_handover_ns, duration),
        count(lock.parks_per_s.round()),
    ];
    let causes: Vec<_> = (lock.fallbacks_per_s.iter())
        .map(|(cause, per_s)| format!("{cause} {}", count(per_s.ceil())))
        .collect();
    let note = match &lock.lapse {
        Some(why) => Some(format!("is stock: {why}")),
        None => (!causes.is_empty()).then(|| format!("fallbacks: {}", causes.join(", "))),
    };
    (cells, note.map(|note| format!("{:.24} {note}", lock.name)))
}

pub fn draw(frame: &mut Frame, area: Rect, entries: &[Entry<7>], first: usize) {
    let inside = framed(frame, area, "Tuned kernel locks, per second; batches of 1 to 64");
    COLUMNS.draw(frame, inside, entries, first);
}
