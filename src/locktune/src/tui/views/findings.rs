// SPDX-License-Identifier: MIT
//! The panel of findings that the Overview opens with.

use locktune_core::findings;
use locktune_core::sample::Period;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::tui::table::{framed, height_of, paragraphs};

/// On a shorter screen the table of locks needs the room, and findings are in the details only.
const MIN_HEIGHT: u16 = 18;

/// Draws as many findings as fit in a third of `area`, if there are any. Returns what is left.
pub fn draw(frame: &mut Frame, area: Rect, period: &Period) -> Rect {
    let mut texts: Vec<_> = (findings::of(period).into_iter().zip(1..))
        .map(|(found, rank)| {
            let waiting = period.waiting(found.wait_ns);
            let keeps = if found.lock == findings::SHOOTDOWNS { "keep" } else { "keeps" };
            format!(
                "{rank}. {} {keeps} {waiting:.2} tasks waiting. {} {}",
                found.lock, found.cause, found.advice
            )
        })
        .collect();
    let (width, most) = (area.width.saturating_sub(2), (area.height / 3).saturating_sub(2));
    if texts.is_empty() || area.height < MIN_HEIGHT {
        return area;
    }
    while texts.len() > 1 && height_of(&texts, width) > most {
        texts.pop();
    }
    let height = Constraint::Length(height_of(&texts, width).min(most) + 2);
    let [panel, rest] = Layout::vertical([height, Constraint::Fill(1)]).areas(area);
    let inside = framed(frame, panel, "Findings");
    paragraphs(frame, inside, &texts);
    rest
}
