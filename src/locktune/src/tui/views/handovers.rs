// SPDX-License-Identifier: MIT
//! The Handovers view: the cost of RON's handovers over time against the model's, the busiest pairs
//! of CPUs, and the ring.

use locktune_core::format::{clock, count, duration, or_dash, percent, rate};
use locktune_core::sample::handovers::Handovers;
use locktune_core::sample::{Period, Source};
use locktune_core::statistics::mean;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use super::heat_map;
use crate::monitor::figures::{HANDOVER, MODELLED_HANDOVER, Overall};
use crate::tui::chart::{self, Curves};
use crate::tui::screen::Screen;
use crate::tui::table::{Table, absent, framed, height_of, paragraphs};

const TITLE: &str = "RON's handover cost";

fn cost(frame: &mut Frame, area: Rect, screen: &Screen, now: &Handovers, period: &Period) {
    let inside = framed(frame, area, TITLE);
    let ordered = or_dash(mean(now.ordered, now.count), |share| percent(share.min(1.0)));
    let modelled = match now.in_arrival_order.mean_ns() {
        Some(arrival) => format!(
            "{} modelled; {} in arrival order",
            MODELLED_HANDOVER.text(period),
            duration(arrival)
        ),
        None if screen.metadata.latency.is_none() => "The model needs --profile.".into(),
        None => "The model needs traced waits.".into(),
    };
    let timed = format!(
        "{} timed; {}/s, {ordered} by the ring",
        HANDOVER.text(period),
        rate(period.per_s(now.count))
    );
    let texts = [timed, modelled];
    let heights = [Constraint::Length(height_of(&texts, inside.width)), Constraint::Fill(1)];
    let [top, rest] = Layout::vertical(heights).areas(inside);
    paragraphs(frame, top, &texts);

    let points = chart::latest(screen, rest.width);
    let curve =
        |of: &Overall| points.iter().filter_map(|at| Some((at.end_s, at.value(of)?))).collect();
    let series = [("timed", curve(&HANDOVER)), ("modelled", curve(&MODELLED_HANDOVER))];
    let start_s =
        points.first().map_or(0.0, |first| first.end_s).min(period.end_s - period.seconds);
    let ends = [start_s, period.end_s].map(|at_s| (at_s, clock(at_s)));
    Curves { series: &series, ends, show: duration }.draw(frame, rest, screen.theme);
}

fn pairs(frame: &mut Frame, area: Rect, screen: &mut Screen, now: &Handovers) {
    let inside = framed(frame, area, "Busiest pairs");
    let rows = now.pairs.iter().map(|pair| {
        [
            format!("{} → {}", pair.from, pair.to),
            or_dash(pair.timed.mean_ns(), duration),
            or_dash(pair.latency_ns, duration),
            count(pair.timed.samples as f64),
        ]
    });
    let columns = [("CPUS", 9), (">TIMED", 7), (">LATENCY", 7), (">SAMPLES", 7)];
    Table::of(inside, &columns).draw_scrolled(frame, rows, &mut screen.scroll);
}

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period) {
    let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(area);
    heat_map::draw(frame, right, screen, period);
    let Some(now) = &period.handovers else {
        return absent(frame, left, TITLE, period.why_unavailable(Source::Handovers));
    };
    let below = if left.height >= 18 { left.height * 3 / 10 } else { 0 };
    let [top, bottom] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(below)]).areas(left);
    cost(frame, top, screen, now, period);
    if below > 0 {
        pairs(frame, bottom, screen, now);
    }
}
