// SPDX-License-Identifier: MIT
//! What `top` remembers between frames, and where the panels go.

use std::collections::VecDeque;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Sparkline, Wrap};

use super::{handovers, locks, shootdowns, user_locks};
use crate::monitor::{Available, Rates};
use crate::text;

const MIN_WIDTH: u16 = 60;
const MIN_HEIGHT: u16 = 14;
const CHARTS: u16 = 8;
/// The least that is of use: a frame, a header and two lines.
const TABLE_HEIGHT: u16 = 5;
const HISTORY: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Quit,
    ScrollUp,
    ScrollDown,
    Pause,
}

/// Recent values of one figure, oldest first.
#[derive(Default)]
pub struct History(VecDeque<Option<u64>>);

impl History {
    fn push(&mut self, value: Option<f64>) {
        if self.0.len() == HISTORY {
            self.0.pop_front();
        }
        self.0.push_back(value.map(|value| value as u64));
    }

    pub fn draw(&self, frame: &mut Frame, area: Rect) {
        let shown = self.0.iter().skip(self.0.len().saturating_sub(area.width.into()));
        frame.render_widget(Sparkline::default().data(shown.copied()), area);
    }
}

#[derive(Default)]
pub struct Screen {
    rates: Option<Rates>,
    handover_cost: History,
    shootdowns: History,
    first_lock: usize,
    paused: bool,
}

impl Screen {
    pub fn update(&mut self, rates: Rates) {
        if !self.paused {
            self.handover_cost.push(rates.handovers.as_ref().ok().and_then(|found| found.mean_ns));
            self.shootdowns.push(rates.shootdowns_per_s.as_ref().ok().copied());
            self.rates = Some(rates);
        }
    }

    pub fn act(&mut self, action: Action) {
        // The two tables scroll together.
        let locks = self.rates.as_ref().map_or(0, |rates| {
            let user = rates.user_locks.as_ref().map_or(0, Vec::len);
            rates.locks.as_ref().map_or(0, Vec::len).max(user)
        });
        match action {
            Action::ScrollUp => self.first_lock = self.first_lock.saturating_sub(1),
            Action::ScrollDown => {
                self.first_lock = (self.first_lock + 1).min(locks.saturating_sub(1))
            }
            Action::Pause => self.paused = !self.paused,
            Action::Quit => {}
        }
    }

    pub fn draw(&self, frame: &mut Frame) {
        let area = frame.area();
        if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
            return notice(
                frame,
                area,
                &format!("Too small: top needs {MIN_WIDTH}x{MIN_HEIGHT}. q quits."),
            );
        }
        let Some(rates) = &self.rates else {
            return notice(frame, area, "locktune top: taking the first sample. q quits.");
        };
        // On a short screen, the charts make way for a program's locks.
        let is_crowded = rates.user_locks.is_some() && area.height < 2 * TABLE_HEIGHT + 1 + CHARTS;
        let charts = if is_crowded { 0 } else { CHARTS };
        let tables = area.height - 1 - charts;
        let kernel_needs = if rates.locks.is_ok() { tables / 2 } else { TABLE_HEIGHT };
        let user = rates.user_locks.as_deref().map_or(0, |locks| {
            user_locks::height(locks).min((tables - kernel_needs).into()) as u16
        });
        let [title, user, upper, lower] =
            Layout::vertical([1, user, tables - user, charts].map(Constraint::Length)).areas(area);
        let [left, right] =
            Layout::horizontal([Constraint::Fill(3), Constraint::Fill(2)]).areas(lower);

        let state = if self.paused { "  PAUSED" } else { "" };
        frame.render_widget(Line::from(vec!["locktune top".bold(), state.bold()]), title);
        frame.render_widget(Line::from("q quit  p pause  ↑↓ scroll").right_aligned(), title);
        if let Some(locks) = &rates.user_locks {
            user_locks::draw(frame, user, locks, self.first_lock);
        }
        locks::draw(frame, upper, rates, self.first_lock);
        if !is_crowded {
            handovers::draw(frame, left, &rates.handovers, &self.handover_cost);
            shootdowns::draw(frame, right, &rates.shootdowns_per_s, &self.shootdowns);
        }
    }
}

pub fn notice(frame: &mut Frame, area: Rect, message: &str) {
    frame.render_widget(Paragraph::new(text::printable(message)).wrap(Wrap { trim: true }), area);
}

/// Draws a panel's frame. Returns its inside and its data, or shows why there is no data.
pub fn panel<'a, T>(
    frame: &mut Frame,
    area: Rect,
    title: &str,
    data: &'a Available<T>,
) -> Option<(Rect, &'a T)> {
    let block = Block::bordered().title(format!(" {title} "));
    let inside = block.inner(area);
    frame.render_widget(block, area);
    data.as_ref().map(|data| (inside, data)).map_err(|why| notice(frame, inside, why)).ok()
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;
    use crate::monitor::user_locks::tests::program;
    use crate::monitor::{Sample, rates::tests::sample};

    fn drawn(after: &Sample, width: u16, height: u16) -> String {
        let mut screen = Screen::default();
        screen.update(Rates::between(&sample(1), after));
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn under_load() {
        insta::assert_snapshot!(drawn(&sample(2), 80, 16));
    }

    #[test]
    fn missing_sources_give_reasons_and_not_zeros() {
        let bare = Sample {
            contention: Err("tracing needs root".into()),
            ron: Err("RON is not loaded".into()),
            ..sample(2)
        };
        insta::assert_snapshot!(drawn(&bare, 80, 16));
    }

    #[test]
    fn a_programs_locks_come_first() {
        let after = Sample { programs: vec![program(1)], ..sample(2) };
        insta::assert_snapshot!(drawn(&after, 80, 24));
        for height in MIN_HEIGHT..30 {
            let screen = drawn(&after, MIN_WIDTH, height);
            assert!(screen.contains("hot_lock") && screen.contains("Contended"), "{screen}");
        }
    }

    #[test]
    fn any_size_draws() {
        for (width, height) in
            (1..90).step_by(4).flat_map(|width| (1..20).map(move |height| (width, height)))
        {
            let fits = width >= MIN_WIDTH && height >= MIN_HEIGHT;
            assert_eq!(drawn(&sample(2), width, height).contains("Contended"), fits);
        }
        assert!(drawn(&sample(2), 40, 3).contains("Too small"));
    }
}
