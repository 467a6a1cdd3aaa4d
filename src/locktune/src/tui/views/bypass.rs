// SPDX-License-Identifier: MIT
//! The Bypass view: the binary translation cache by process and site, and the drop in IPC after a
//! system call that it avoids.

use locktune_core::format::{bytes, count, fine_percent, or_dash, rate};
use locktune_core::sample::bypass::{Bypass, Tally};
use locktune_core::sample::{Period, Source};
use locktune_system::components::bypass::counters::explain;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};

use super::{NEEDS_PROFILE, listed};
use crate::monitor::figures::HIT_RATE;
use crate::tui::chart::{self, Curves};
use crate::tui::screen::Screen;
use crate::tui::table::{Table, absent, framed, height_of, paragraphs};

const TITLE: &str = "Bypass cache (BTC)";

/// Formats the row of a process or a site. A `note` such as "retired" says more than the exits do,
/// so it comes before them.
fn row(name: String, tally: &Tally, note: Option<String>, period: &Period) -> [String; 6] {
    let last = [note.unwrap_or_default(), listed(&tally.exits, period)].join(", ");
    [
        name,
        rate(period.per_s(tally.hits)),
        rate(period.per_s(tally.misses)),
        or_dash(tally.hit_rate(), fine_percent),
        or_dash(tally.chain_length(), count),
        last.trim_matches([',', ' ']).to_owned(),
    ]
}

fn table(frame: &mut Frame, area: Rect, screen: &mut Screen, now: &Bypass, period: &Period) {
    let [used, limit] = [now.cache_bytes, now.cache_limit_bytes].map(|size| bytes(size as f64));
    let inside = framed(frame, area, &format!("{TITLE}, per second; {used} of {limit}"));
    let mut rows = vec![row("all".into(), &now.total, None, period)];
    for process in &now.processes {
        let pid = or_dash(process.pid, |pid| pid.to_string());
        let name = format!("{pid} {}", process.name.as_deref().unwrap_or("-"));
        let native = process.native.as_ref().map(|reason| format!("native: {reason}"));
        rows.push(row(
            name,
            &process.tally,
            process.exited.then(|| "exited".into()).or(native),
            period,
        ));
        rows.extend(process.sites.iter().map(|site| {
            row(
                format!(" {}", site.name),
                &site.tally,
                site.retired.then(|| "retired".into()),
                period,
            )
        }));
    }
    let exits = inside.width.saturating_sub(25) / 2;
    let columns = [
        ("PROCESS AND SITE", 16),
        (">HITS", 5),
        (">MISSES", 6),
        (">RATE", 5),
        (">CHAIN", 5),
        ("EXITS", exits),
    ];
    Table::of(inside, &columns).draw_scrolled(frame, rows.into_iter(), &mut screen.scroll);
}

fn hit_rate(frame: &mut Frame, area: Rect, screen: &Screen, now: &Bypass, period: &Period) {
    let inside = framed(frame, area, "Hit rate");
    let mut notes =
        vec![format!("{} of crossings avoided", or_dash(now.crossings_avoided(), fine_percent))];
    notes.extend(
        Some(listed(&now.total.exits, period))
            .filter(|all| !all.is_empty())
            .map(|all| format!("Exits/s: {all}")),
    );
    notes.extend(now.processes.iter().find_map(|process| {
        Some(format!("{} is native: {}", process.pid?, explain(process.native.as_ref()?)))
    }));
    let height = height_of(&notes, inside.width).min(inside.height.saturating_sub(2));
    let [top, rest] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(height)]).areas(inside);
    chart::recent(frame, top, screen, &HIT_RATE, &HIT_RATE.text(period));
    paragraphs(frame, rest, &notes);
}

fn decay(frame: &mut Frame, area: Rect, screen: &Screen) {
    let Some(decay) = &screen.metadata.decay else {
        return absent(
            frame,
            area,
            "IPC after a system call",
            &format!("No curve was given. {NEEDS_PROFILE}"),
        );
    };
    let inside = framed(frame, area, &format!("IPC after a call ({})", decay.origin));
    let instructions = [decay.points.first(), decay.points.last()]
        .map(|at| at.map_or(1, |at| at.instructions.max(1)) as f64);
    let [first, last] = instructions.map(|at| (at.log2(), count(at)));
    let ends = [first, (last.0, format!("{} instr.", last.1))];
    Curves { series: &decay.curves(), ends, show: |ipc| format!("{ipc:.1}") }.draw(
        frame,
        inside,
        screen.theme,
    );
}

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period) {
    let Some(now) = &period.bypass else {
        let [top, rest] =
            Layout::vertical([Constraint::Length(5), Constraint::Fill(1)]).areas(area);
        absent(frame, top, TITLE, period.why_unavailable(Source::Bypass));
        return decay(frame, rest, screen);
    };
    let [top, rest] = Layout::vertical([Constraint::Fill(4), Constraint::Fill(5)]).areas(area);
    let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(rest);
    table(frame, top, screen, now, period);
    hit_rate(frame, left, screen, now, period);
    decay(frame, right, screen);
}
