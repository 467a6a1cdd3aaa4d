// SPDX-License-Identifier: MIT
//! The Handovers view: what each lock's handovers cost under its policy, that of kernel RON over time
//! against the model's, the busiest pairs of CPUs, and the ring.

use locktune_core::format::{clock, count, duration, or_dash, percent, rate};
use locktune_core::sample::handovers::Handovers;
use locktune_core::sample::{Lock, Period};
use locktune_core::statistics::mean;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use super::{heat_map, locks};
use crate::monitor::figures::{COST, HANDOVER, MODELLED_HANDOVER, Overall, RON_HANDOVER};
use crate::tui::chart::{self, Curves};
use crate::tui::screen::Screen;
use crate::tui::table::{Table, absent, framed, height_of, paragraphs};

const NONE_TIMED: &str = "No handover was timed. Those of a kernel lock are timed while it has a policy, \
                          and those of a pthread lock while its program has the library. Pick a lock and press s.";

fn cost(frame: &mut Frame, area: Rect, screen: &Screen, now: &Handovers, period: &Period) {
    let inside = framed(frame, area, "Kernel RON");
    let ordered = or_dash(mean(now.ordered, now.count), |share| percent(share.min(1.0)));
    let modelled = match now.in_arrival_order.mean_ns() {
        Some(arrival) => format!(
            "{} modelled; {} in arrival order",
            MODELLED_HANDOVER.text(period),
            duration(arrival)
        ),
        None if screen.metadata.latency.is_none() => "The model needs a profile.".into(),
        None => "The model needs traced waits.".into(),
    };
    let timed = format!(
        "{} timed; {}/s, {ordered} by the ring",
        RON_HANDOVER.text(period),
        rate(period.per_s(now.count))
    );
    let texts = [timed, modelled];
    let heights = [Constraint::Length(height_of(&texts, inside.width)), Constraint::Fill(1)];
    let [top, rest] = Layout::vertical(heights).areas(inside);
    paragraphs(frame, top, &texts);

    let points = chart::latest(screen, rest.width);
    let curve =
        |of: &Overall| points.iter().filter_map(|at| Some((at.end_s, at.value(of)?))).collect();
    let series = [("timed", curve(&RON_HANDOVER)), ("modelled", curve(&MODELLED_HANDOVER))];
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

fn by_lock(frame: &mut Frame, area: Rect, timed: &[&Lock], period: &Period) {
    let inside = framed(frame, area, "Handover cost");
    let rows = timed.iter().map(|lock| {
        let samples = count(lock.timed_handovers().samples as f64);
        [lock.id.name.clone(), locks::policy(lock), COST.text(lock, period), samples]
    });
    let columns =
        [("LOCK", 10), ("POLICY", locks::policy_width(period)), (">COST", 7), (">SAMPLES", 7)];
    Table::of(inside, &columns).draw(frame, rows);
}

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period) {
    let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(area);
    heat_map::draw(frame, right, screen, period);
    let timed =
        Vec::from_iter(period.locks.iter().filter(|lock| lock.timed_handovers().samples > 0));
    if timed.is_empty() && period.handovers.is_none() {
        return absent(frame, left, "Handover cost", NONE_TIMED);
    }
    let listed = if left.height >= 18 || period.handovers.is_none() {
        (left.height * 2 / 5).max(6)
    } else {
        0
    };
    let paired = if left.height >= 28 && period.handovers.is_some() { left.height / 4 } else { 0 };
    let heights = [Constraint::Length(listed), Constraint::Fill(1), Constraint::Length(paired)];
    let [top, middle, bottom] = Layout::vertical(heights).areas(left);
    by_lock(frame, top, &timed, period);
    match &period.handovers {
        Some(now) => {
            cost(frame, middle, screen, now, period);
            if paired > 0 {
                pairs(frame, bottom, screen, now);
            }
        }
        None => {
            let inside = framed(frame, middle, "All locks");
            chart::recent(frame, inside, screen, &HANDOVER, &HANDOVER.text(period));
        }
    }
}
