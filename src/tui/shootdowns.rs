// SPDX-License-Identifier: MIT
//! The machine's rate of TLB shootdowns, and under ABIS why they were avoided or sent.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};

use super::screen::{History, notice, panel};
use crate::monitor::{AbisRates, Rates};
use crate::text::{count, printable};

pub fn draw(frame: &mut Frame, area: Rect, rates: &Rates, history: &History) {
    let per_s = &rates.shootdowns_per_s;
    let Some((inside, per_s)) = panel(frame, area, "TLB shootdowns", per_s) else { return };
    let [headline, rest] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(inside);
    frame.render_widget(format!("{}/s received", count(per_s.round())), headline);
    match &rates.abis {
        None => history.draw(frame, rest),
        Some(Err(why)) => notice(frame, rest, why),
        Some(Ok(abis)) => frame.render_widget(reasons(abis, rest.height.into()), rest),
    }
}

/// The two totals, each over as many of its reasons as there is room for.
fn reasons(AbisRates { avoided, sent }: &AbisRates, height: usize) -> Text<'static> {
    let room = height.saturating_sub(2);
    let for_sent = sent.len().min((room / 2).max(room.saturating_sub(avoided.len())));
    let line =
        |name: &str, rate: f64| Line::from(format!("{name:<12}{:>7}/s", count(rate.round())));
    let mut text = Text::default();
    for (title, reasons, shown) in [("avoided", avoided, room - for_sent), ("sent", sent, for_sent)]
    {
        text.push_line(line(title, reasons.iter().fold(0.0, |sum, (_, rate)| sum + rate)).bold());
        for (reason, rate) in reasons.iter().take(shown) {
            text.push_line(line(&format!("  {}", printable(reason)), *rate));
        }
    }
    text
}
