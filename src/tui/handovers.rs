// SPDX-License-Identifier: MIT
//! RON's handovers: how many, what they cost, and between which CPUs.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Text};

use super::screen::{History, panel};
use crate::monitor::{Available, Handovers};
use crate::text::{count, duration, or_dash, percent};

pub fn draw(frame: &mut Frame, area: Rect, handovers: &Available<Handovers>, cost: &History) {
    let Some((inside, now)) = panel(frame, area, "Handover cost", handovers) else { return };
    let rows = [Constraint::Length(1), Constraint::Length(2), Constraint::Fill(1)];
    let [headline, chart, pairs] = Layout::vertical(rows).areas(inside);

    let (mean, ordered) = (or_dash(now.mean_ns, duration), or_dash(now.ordered_share, percent));
    frame.render_widget(
        format!("{mean}  {}/s  {ordered} in ring order", count(now.per_s.round())),
        headline,
    );
    cost.draw(frame, chart);
    let lines = now.pairs.iter().take(pairs.height.into()).map(|pair| {
        let mean = or_dash(pair.mean_ns, duration);
        Line::from(format!(
            "CPU {:>3} → {:<3} {mean:>8}  {} timed",
            pair.from, pair.to, pair.samples
        ))
    });
    frame.render_widget(lines.collect::<Text>(), pairs);
}
