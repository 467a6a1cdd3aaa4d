// SPDX-License-Identifier: MIT
//! What `top` remembers between frames, and where the panels go.

use std::collections::VecDeque;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Paragraph, Sparkline, Wrap};

use super::{bypass, handovers, locks, shootdowns, table, tuned_locks, user_locks};
use crate::lock::Policy;
use crate::monitor::{Available, Rates};
use crate::text;

const MIN_WIDTH: u16 = 60;
const MIN_HEIGHT: u16 = 14;
const CHARTS: u16 = 8;
/// The least that is of use: a frame, a header and two lines.
const TABLE_HEIGHT: u16 = 5;
/// A frame, a header and one line.
const CRAMPED_TABLE_HEIGHT: u16 = 4;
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
    first_row: usize,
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
        // The tables scroll together.
        let rows = self.rates.as_ref().and_then(|rates| {
            let user = rates.user_locks.as_ref().map_or(0, Vec::len);
            let bypass = rates.bypass.as_ref().map_or(0, bypass::rows);
            let contended = rates.locks.as_ref().map_or(0, Vec::len);
            [user, rates.tuned_locks.len(), bypass, contended].into_iter().max()
        });
        match action {
            Action::ScrollUp => self.first_row = self.first_row.saturating_sub(1),
            Action::ScrollDown => {
                self.first_row = (self.first_row + 1).min(rows.unwrap_or(0).saturating_sub(1))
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
        let user_entries: Vec<_> =
            rates.user_locks.iter().flatten().map(user_locks::entry).collect();
        let tuned_entries: Vec<_> = rates.tuned_locks.iter().map(tuned_locks::entry).collect();
        let wanted = [
            if rates.user_locks.is_some() { table::height(&user_entries) } else { 0 },
            if tuned_entries.is_empty() { 0 } else { table::height(&tuned_entries) },
            rates.bypass.as_ref().map_or(0, bypass::height),
        ];
        let heights =
            share_out(area.height, rates, wanted.map(|rows| rows.min(area.height.into()) as u16));
        let [title, user, tuned, btc, upper, lower] =
            Layout::vertical(heights.map(Constraint::Length)).areas(area);
        let [left, right] =
            Layout::horizontal([Constraint::Fill(3), Constraint::Fill(2)]).areas(lower);

        let state = if self.paused { "  PAUSED" } else { "" };
        frame.render_widget(Line::from(vec!["locktune top".bold(), state.bold()]), title);
        frame.render_widget(Line::from("q quit  p pause  ↑↓ scroll").right_aligned(), title);
        user_locks::draw(frame, user, &user_entries, self.first_row);
        tuned_locks::draw(frame, tuned, &tuned_entries, self.first_row);
        if let Some(bypass) = &rates.bypass {
            bypass::draw(frame, btc, bypass, self.first_row);
        }
        locks::draw(frame, upper, rates, self.first_row);
        if !lower.is_empty() {
            handovers::draw(frame, left, &rates.handovers, &self.handover_cost);
            shootdowns::draw(frame, right, rates, &self.shootdowns);
        }
    }
}

/// The heights of the title, the programs' locks, the tuned locks, the translation cache, the
/// contended locks and the charts. The first three tables get no more than they want.
fn share_out(height: u16, rates: &Rates, [user, tuned, bypass]: [u16; 3]) -> [u16; 6] {
    let count = |tuned| 1 + u16::from(user > 0) + u16::from(tuned > 0) + u16::from(bypass > 0);
    // The cache's rows are a tree, of which two lines show no site.
    let least = |tuned| count(tuned) * TABLE_HEIGHT + bypass.saturating_sub(TABLE_HEIGHT).min(3);
    let has_room = |tuned| height > least(tuned) + CHARTS;
    // On a short screen the charts make way, except that they show RON better than its table does.
    let only_ron = rates.tuned_locks.iter().all(|lock| lock.policy == Policy::Ron);
    let tuned = if only_ron && !has_room(tuned) && has_room(0) { 0 } else { tuned };
    let charts = if has_room(tuned) { CHARTS } else { 0 };

    let tables = height - 1 - charts;
    let even = tables / count(tuned);
    let mut spare = match even {
        // Then the contended locks make way for what the user has put in force.
        ..CRAMPED_TABLE_HEIGHT => tables,
        _ if rates.locks.is_ok() => tables - even,
        _ => tables - even.min(TABLE_HEIGHT),
    };
    // A row at a time, so that what one table does not want goes to the others.
    let mut given = [0; 3];
    for row in 0..tables {
        for (given, wanted) in given.iter_mut().zip([user, tuned, bypass]) {
            if row < wanted && spare > 0 {
                (*given, spare) = (*given + 1, spare - 1);
            }
        }
    }
    let [user, tuned, bypass] = given;
    let rest = tables - user - tuned - bypass;
    [1, user, tuned, bypass, if rest < CRAMPED_TABLE_HEIGHT { 0 } else { rest }, charts]
}

pub fn notice(frame: &mut Frame, area: Rect, message: &str) {
    frame.render_widget(Paragraph::new(text::printable(message)).wrap(Wrap { trim: true }), area);
}

/// Draws a panel's frame, and returns its inside.
pub fn framed(frame: &mut Frame, area: Rect, title: &str) -> Rect {
    let block = Block::bordered().title(format!(" {title} "));
    let inside = block.inner(area);
    frame.render_widget(block, area);
    inside
}

/// A frame for data that may be missing. Returns its inside and its data, or shows why there is no data.
pub fn panel<'a, T>(
    frame: &mut Frame,
    area: Rect,
    title: &str,
    data: &'a Available<T>,
) -> Option<(Rect, &'a T)> {
    let inside = framed(frame, area, title);
    data.as_ref().map(|data| (inside, data)).map_err(|why| notice(frame, inside, why)).ok()
}

#[cfg(test)]
mod tests {
    use ratatui::{Terminal, backend::TestBackend};

    use super::*;
    use crate::bypass::counters::tests::counters;
    use crate::monitor::user_locks::tests::program;
    use crate::monitor::{
        Sample,
        rates::tests::{mixed_sample, sample},
    };

    fn drawn(after: &Sample, width: u16, height: u16) -> String {
        drawn_since(&sample(1), after, width, height)
    }

    fn drawn_since(before: &Sample, after: &Sample, width: u16, height: u16) -> String {
        let mut screen = Screen::default();
        screen.update(Rates::between(before, after));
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
            module: Err("No plan is applied".into()),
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
    fn each_tuned_lock_shows_its_batches_and_fallbacks() {
        insta::assert_snapshot!(drawn_since(&mixed_sample(1), &mixed_sample(2), 80, 26));
    }

    #[test]
    fn the_smallest_screen_has_every_column() {
        let (before, after) = (mixed_sample(1), mixed_sample(2));
        insta::assert_snapshot!(drawn_since(&before, &after, MIN_WIDTH, MIN_HEIGHT));
        let after = Sample { programs: vec![program(1)], ..after };
        for height in MIN_HEIGHT..40 {
            let screen = drawn_since(&before, &after, MIN_WIDTH, height);
            let first_rows = ["hot_lock", "files_stru ron", "spinlock ron"];
            assert!(first_rows.iter().all(|row| screen.contains(row)), "{screen}");
        }
    }

    fn bypassing(seconds: u64) -> Sample {
        let module = Err("The plan tunes no kernel lock.".into());
        Sample { bypass: Some(Ok(counters(seconds))), module, ..sample(seconds) }
    }

    #[test]
    fn the_cache_shows_each_process_and_site() {
        insta::assert_snapshot!(drawn_since(&bypassing(1), &bypassing(2), 80, 24));
    }

    #[test]
    fn the_cache_fits_the_smallest_screen() {
        insta::assert_snapshot!(drawn_since(&bypassing(1), &bypassing(2), MIN_WIDTH, MIN_HEIGHT));
        let [before, after] = [1, 2].map(|seconds| Sample {
            bypass: bypassing(seconds).bypass,
            programs: vec![program(seconds)],
            ..mixed_sample(seconds)
        });
        for height in MIN_HEIGHT..50 {
            let screen = drawn_since(&before, &after, MIN_WIDTH, height);
            let first_rows = ["hot_lock", "files_stru ron", "96.0k   4.0k 96.0%"];
            assert!(first_rows.iter().all(|row| screen.contains(row)), "{screen}");
            assert_eq!(screen.contains("spinlock ron"), height >= 17, "{screen}");
        }
    }

    #[test]
    fn a_dead_service_or_a_failed_reading_gives_its_reason_and_no_figures() {
        let mut dead = bypassing(2);
        dead.bypass.iter_mut().flatten().for_each(|counters| counters.users.service = None);
        let unread = Sample { bypass: Some(Err("cannot read".into())), ..bypassing(1) };
        for (before, after, said) in
            [(bypassing(1), dead, "or revert."), (unread, bypassing(2), "cannot read")]
        {
            let screen = drawn_since(&before, &after, MIN_WIDTH, MIN_HEIGHT);
            assert!(screen.contains(said) && !screen.contains("HITS"), "{screen}");
        }
    }

    #[test]
    fn abis_shows_why_shootdowns_were_avoided_and_sent() {
        let [before, after] = [1, 2].map(|seconds| Sample {
            abis: Some(Ok(crate::abis::counters::tests::counters(seconds))),
            ..sample(seconds)
        });
        insta::assert_snapshot!(drawn_since(&before, &after, MIN_WIDTH, 16));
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
