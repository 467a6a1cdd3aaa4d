// SPDX-License-Identifier: MIT
//! The table of the running programs' locks.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Text;
use ratatui::widgets::Table;

use super::locks::row;
use super::screen::{notice, panel};
use crate::monitor::UserLockRates;
use crate::text::{count, or_dash};

/// The rows that show every lock and every reason, with the frame and the header.
pub fn height(locks: &[UserLockRates]) -> usize {
    3 + locks.len() + locks.iter().filter(|lock| lock.fallback_reason.is_some()).count()
}

pub fn draw(frame: &mut Frame, area: Rect, locks: &[UserLockRates], first: usize) {
    let shown = Ok(&locks[first.min(locks.len().saturating_sub(1))..]);
    let Some((inside, locks)) = panel(frame, area, "Program locks, per second", &shown) else {
        return;
    };
    if locks.is_empty() {
        return notice(frame, inside, "No lock has been contended yet.");
    }
    // A lock that fell back takes a second line, below the table.
    let (mut rows, mut reasons) = (Vec::new(), Vec::new());
    for lock in *locks {
        if rows.len() + reasons.len() + 1 >= inside.height.into() {
            break;
        }
        let reason = lock.fallback_reason.as_ref();
        reasons.extend(reason.map(|why| format!("{:.24} fell back: {why}", lock.name)));
        rows.push(row([
            lock.name.clone(),
            lock.pid.to_string(),
            lock.policy.to_string(),
            count(lock.waits_per_s.round()),
            count(lock.handovers_per_s.round()),
            count(lock.combined_per_s.round()),
            or_dash(lock.mean_batch, |size| format!("{size:.1}")),
            count(lock.parks_per_s.round()),
        ]));
    }
    let [above, below] =
        Layout::vertical([Constraint::Length(rows.len() as u16 + 1), Constraint::Fill(1)])
            .areas(inside);
    let header = ["LOCK", "PID", "POLICY", "WAITS", "HANDOVERS", "COMBINED", "BATCH", "PARKS"];
    let widths =
        std::iter::once(Constraint::Min(10)).chain([7, 10, 5, 9, 8, 5, 5].map(Constraint::Length));
    frame.render_widget(
        Table::new(rows, widths).header(row(header.map(String::from)).bold()),
        above,
    );
    frame.render_widget(Text::from_iter(reasons), below);
}
