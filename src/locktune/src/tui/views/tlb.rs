// SPDX-License-Identifier: MIT
//! The TLB view: how many shootdowns there are, who requests them, and which ABIS avoids.

use locktune_core::format::rate;
use locktune_core::sample::{Period, Source};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use crate::monitor::figures::SHOOTDOWNS;
use crate::tui::chart;
use crate::tui::screen::Screen;
use crate::tui::table::{Table, absent, framed, paragraphs};

fn received(frame: &mut Frame, area: Rect, screen: &Screen, period: &Period) {
    const TITLE: &str = "Shootdowns, whole machine";
    if period.shootdowns.is_none() {
        return absent(frame, area, TITLE, period.why_unavailable(Source::Shootdowns));
    }
    let inside = framed(frame, area, TITLE);
    chart::recent(
        frame,
        inside,
        screen,
        &SHOOTDOWNS,
        &format!("{}/s received", SHOOTDOWNS.text(period)),
    );
}

fn abis(frame: &mut Frame, area: Rect, period: &Period) {
    let Some(abis) = &period.abis else {
        return absent(frame, area, "ABIS", period.why_unavailable(Source::Abis));
    };
    let inside = framed(frame, area, "ABIS, flushes per second");
    let halves: [_; 2] = Layout::horizontal([Constraint::Fill(1); 2]).spacing(2).areas(inside);
    for ((heading, reasons), half) in
        [("AVOIDED", &abis.avoided), ("SENT", &abis.sent)].into_iter().zip(halves)
    {
        let total = format!(">{}", rate(period.per_s(reasons.total())));
        let rows =
            reasons.occurred().into_iter().map(|(why, n)| [why.into(), rate(period.per_s(n))]);
        Table::of(half, &[(heading, 7), (&total, 5)]).draw(frame, rows);
    }
}

fn senders(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period) {
    let inside = framed(frame, area, "Sent, by process; one request can reach many CPUs");
    match period.senders.as_deref() {
        None => paragraphs(frame, inside, &[period.why_unavailable(Source::Senders)]),
        Some([]) => paragraphs(frame, inside, &["None was requested in this sample."]),
        Some(senders) => {
            let rows = senders.iter().map(|sender| {
                let requests = rate(period.per_s(sender.requests));
                [sender.process.clone(), sender.pid.to_string(), sender.cause.clone(), requests]
            });
            let columns = [("PROCESS", 14), (">PID", 7), ("CAUSE", 24), (">REQUESTS/S", 10)];
            Table::of(inside, &columns).draw_scrolled(frame, rows, &mut screen.scroll);
        }
    }
}

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period) {
    let [top, rest] = Layout::vertical([Constraint::Fill(1); 2]).areas(area);
    let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(top);
    received(frame, left, screen, period);
    abis(frame, right, period);
    senders(frame, rest, screen, period);
}
