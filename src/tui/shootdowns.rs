// SPDX-License-Identifier: MIT
//! The machine's rate of TLB shootdowns.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use super::screen::{History, panel};
use crate::monitor::Available;
use crate::text::count;

pub fn draw(frame: &mut Frame, area: Rect, per_s: &Available<f64>, history: &History) {
    let Some((inside, per_s)) = panel(frame, area, "TLB shootdowns", per_s) else { return };
    let [headline, chart] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(inside);
    frame.render_widget(format!("{}/s received", count(per_s.round())), headline);
    history.draw(frame, chart);
}
