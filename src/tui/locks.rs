// SPDX-License-Identifier: MIT
//! The table of contended locks.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};

use super::screen::{notice, panel};
use crate::monitor::Rates;
use crate::text::{count, duration, or_dash, printable};

const TEXT_COLUMNS: usize = 3;

/// Text to the left, then figures to the right.
pub fn row<const N: usize>(cells: [String; N]) -> Row<'static> {
    let align = |(column, cell): (usize, String)| match Line::from(cell) {
        line if column < TEXT_COLUMNS => line,
        line => line.right_aligned(),
    };
    Row::new(cells.into_iter().enumerate().map(align))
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
    let rows =
        locks.iter().skip(first.min(locks.len() - 1)).take(inside.height.into()).map(|lock| {
            row([
                printable(&lock.name),
                lock.kind.to_string(),
                lock.policy.to_string(),
                count(lock.waits_per_s.round()),
                format!("{:.2}", lock.waiting),
                or_dash(lock.mean_wait_ns, duration),
                or_dash(lock.mean_depth, |depth| format!("{depth:.1}")),
            ])
        });
    let header =
        row(["LOCK", "KIND", "POLICY", "WAITS/S", "WAITING", "MEAN", "DEPTH"].map(String::from));
    let widths =
        std::iter::once(Constraint::Fill(1)).chain([8, 6, 7, 7, 7, 5].map(Constraint::Length));
    frame.render_widget(Table::new(rows, widths).header(header.bold()), inside);
}
