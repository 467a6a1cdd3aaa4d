// SPDX-License-Identifier: MIT
//! The Compare view: the baseline beside what has happened since the last change.

use locktune_core::format::clock;
use locktune_core::sample::Period;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::monitor::compare::{Row, compare};
use crate::tui::screen::Screen;
use crate::tui::table::{Table, absent, framed, paragraphs};

const TITLE: &str = "Before and after";
const MARKS_SHOWN: usize = 3;

fn span(period: &Period) -> String {
    format!("{}-{}", clock(period.end_s - period.seconds), clock(period.end_s))
}

fn marks(frame: &mut Frame, area: Rect, screen: &Screen, now: &Period) {
    let inside = framed(frame, area, "Changes; a load can drift, so confirm a gain with tune");
    let past = screen.timeline.marks.iter().rev().filter(|(at_s, _)| *at_s <= now.end_s);
    let mut lines: Vec<_> = past
        .take(inside.height.into())
        .map(|(at_s, mark)| format!("{} {mark}", clock(*at_s)))
        .collect();
    lines.reverse();
    paragraphs(frame, inside, &lines);
}

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, now: &Period) {
    let rows =
        screen.timeline.marks.len().min(MARKS_SHOWN).min(usize::from(area.height / 6)) as u16;
    let below = Constraint::Length(if rows > 0 { rows + 2 } else { 0 });
    let [top, bottom] = Layout::vertical([Constraint::Fill(1), below]).areas(area);
    marks(frame, bottom, screen, now);

    let (before, after) = match (&screen.baseline.before, &screen.baseline.after) {
        (Some(before), Some(after)) => (before, after.so_far()),
        (Some(_), None) => {
            return absent(
                frame,
                top,
                TITLE,
                "The baseline is set. Waiting for a whole sample after it.",
            );
        }
        (None, _) => {
            return absent(
                frame,
                top,
                TITLE,
                "Press b to make the last five samples the baseline. Switching a lock sets one too.",
            );
        }
    };
    let inside =
        framed(frame, top, &format!("Before ({}) and after ({})", span(before), span(after)));
    let mut rows = Vec::new();
    for section in compare(before, after) {
        rows.push(vec![section.title]);
        for mut cells in section.rows.into_iter().map(Row::cells) {
            cells[0].insert_str(0, "  ");
            rows.push(cells);
        }
    }
    let columns = [("", 24), (">BEFORE", 8), (">AFTER", 8), (">CHANGE", 6)];
    Table::of(inside, &columns).draw_scrolled(frame, rows.into_iter(), &mut screen.scroll);
}
