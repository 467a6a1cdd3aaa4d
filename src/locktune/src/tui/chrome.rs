// SPDX-License-Identifier: MIT
//! Draws what surrounds every view: the tabs, the time line and the bottom line.

use locktune_core::format::{clock, or_dash};
use locktune_core::profile::Origin;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::action::{Action, View};
use super::screen::{Dialog, Screen};
use super::table::{fitted, paragraphs};
use super::{chart, dialog, views};
use crate::monitor::figures::ALL_WAITING;

pub const MIN_WIDTH: u16 = 60;
pub const MIN_HEIGHT: u16 = 16;
const LABEL_WIDTH: u16 = 8;
const NAMES: [&str; View::ALL.len()] =
    ["Overview", "Locks", "Batches", "Handovers", "Bypass", "TLB", "Compare"];

/// Draws one whole frame, and records which areas of it can be clicked.
pub fn draw(frame: &mut Frame, screen: &mut Screen) {
    let area = frame.area();
    screen.click_areas.clear();
    if area.width < MIN_WIDTH || area.height < MIN_HEIGHT {
        let text = format!("Too small: top needs {MIN_WIDTH}x{MIN_HEIGHT}. q quits.");
        return paragraphs(frame, area, &[text]);
    }
    let heights =
        [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(2), Constraint::Length(1)];
    let [top, body, strip, bottom] = Layout::vertical(heights).areas(area);
    tabs(frame, top, screen);
    match screen.period.clone() {
        Some(period) => views::draw(frame, body, screen, &period),
        None => paragraphs(frame, body, &["Taking the first sample."]),
    }
    timeline(frame, strip, screen);
    last_line(frame, bottom, screen);
    dialog::draw(frame, screen);
}

fn tabs(frame: &mut Frame, area: Rect, screen: &mut Screen) {
    let gap = if area.width < 80 { "" } else { " " };
    let mut rest = area;
    for ((view, name), number) in View::ALL.into_iter().zip(NAMES).zip(1..) {
        let tab = Line::from(vec![
            gap.into(),
            number.to_string().bold(),
            gap.into(),
            name.into(),
            gap.into(),
        ]);
        let place = Rect { width: tab.width() as u16, ..rest }.intersection(area);
        frame.render_widget(if view == screen.view { tab.reversed() } else { tab }, place);
        screen.click_areas.push((place, Action::Show(view)));
        rest.x = place.right() + u16::from(gap.is_empty());
    }
    let machine = format!("{}; Linux {}", screen.metadata.machine, screen.metadata.kernel);
    let room = rest.intersection(area);
    if room.width > 30 {
        frame.render_widget(Line::from(fitted(&machine, room.width - 2)).right_aligned(), room);
    }
}

/// Draws the total lock waiting since the start, over an axis that marks each change.
fn timeline(frame: &mut Frame, area: Rect, screen: &mut Screen) {
    let widths =
        [Constraint::Length(LABEL_WIDTH), Constraint::Fill(1), Constraint::Length(LABEL_WIDTH)];
    let [left, middle, right] = Layout::horizontal(widths).spacing(1).areas(area);
    let (width, periods) = (usize::from(middle.width), screen.timeline.periods());
    // A live time line gains a column with each period, until it fills the width.
    let points =
        screen.timeline.columns(if screen.playback.is_some() { width } else { width.min(periods) });
    let [upper, lower] = Layout::vertical([Constraint::Length(1); 2]).areas(middle);
    chart::bars(frame, upper, &points, &ALL_WAITING, screen.theme);
    let peak = or_dash(chart::peak(&points, &ALL_WAITING), |peak| {
        format!("≤ {}", (ALL_WAITING.show)(peak))
    });
    paragraphs(frame, left, &["waiting", "0:00"]);
    paragraphs(frame, right, &[peak, clock(screen.timeline.end_s())]);

    let cursor = screen.playback.map(|at| (at.shown * width).saturating_sub(1) / periods.max(1));
    let axis = points.iter().enumerate().map(|(column, point)| {
        let mark = if point.is_marked {
            Span::styled("▲", screen.theme.series(1))
        } else {
            "─".into()
        };
        match (Some(column) == cursor, point.is_marked) {
            (true, true) => mark.reversed(),
            (true, false) => "┃".bold(),
            _ => mark,
        }
    });
    frame.render_widget(Line::from_iter(axis), lower);
    if screen.playback.is_some() {
        let seek = |(area, column): (Rect, usize)| (area, Action::SeekTo(column * periods / width));
        screen.click_areas.extend(middle.columns().zip(0..).map(seek));
    }
}

fn mode_label(screen: &Screen) -> String {
    let mode = match screen.playback {
        _ if screen.is_paused => "PAUSED".into(),
        Some(at) if at.shown >= screen.timeline.periods() => "END".into(),
        Some(at) => format!("replay {}x", at.speed),
        None => "live".into(),
    };
    let parts = [
        Some(mode),
        screen.period.as_ref().map(|period| clock(period.end_s)),
        screen.recording.map(|runs| if runs { "REC" } else { "REC STOPPED" }.into()),
        screen.metadata.pid.map(|pid| format!("pid {pid}")),
        screen.metadata.selected.as_ref().map(|what| fitted(what, 30)),
        (screen.metadata.origin != Origin::Measured).then(|| screen.metadata.origin.to_string()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn hints(screen: &Screen) -> &'static str {
    match (screen.playback, &screen.detail) {
        (Some(_), _) => "p pause  [ ] seek  + - speed  b baseline",
        (_, Some(_)) => "Enter stacks  c group  Esc back  s switch  b baseline",
        _ if screen.view.lists_locks() => "Enter details  / filter  o sort  s switch  b baseline",
        _ => "b baseline  p pause",
    }
}

fn last_line(frame: &mut Frame, area: Rect, screen: &mut Screen) {
    /// The seconds for which a change's description replaces the key hints.
    const NEWS_S: f64 = 10.0;
    let mode_label = format!(" {} ", mode_label(screen)).reversed();
    let widths =
        [Constraint::Length(mode_label.width() as u16), Constraint::Fill(1), Constraint::Length(6)];
    let [left, middle, right] = Layout::horizontal(widths).spacing(1).areas(area);
    let now_s = screen.period.as_ref().map_or(0.0, |period| period.end_s);
    let mark =
        screen.timeline.marks.iter().rfind(|(at_s, _)| (0.0..NEWS_S).contains(&(now_s - at_s)));
    let deadline = screen
        .confirm_within_s
        .map(|left| format!("y keeps the plan, or it is undone in {}", clock(left)));
    let text = match (&screen.dialog, screen.notice.as_ref().or(deadline.as_ref()), mark) {
        (Some(Dialog::Filter), ..) => format!("/{}▏ Enter keeps, Esc clears", screen.list.filter),
        (_, Some(notice), _) => notice.clone(),
        (.., Some((at_s, mark))) => format!("▲ {} {mark}", clock(*at_s)),
        _ => {
            let hints = hints(screen);
            let ends = hints.match_indices("  ").map(|(end, _)| end).chain([hints.len()]);
            hints[..ends.filter(|&end| end <= middle.width.into()).max().unwrap_or(0)].into()
        }
    };
    frame.render_widget(mode_label, left);
    frame.render_widget(fitted(&text, middle.width), middle);
    frame.render_widget("? help", right);
    screen.click_areas.extend([(left, Action::Pause), (right, Action::Help)]);
}
