// SPDX-License-Identifier: MIT
//! The pages of a lock's details that list its waiters and its holders.

use locktune_core::attribution::{HolderState, Holds, Parties, Party};
use locktune_core::format::{duration, or_dash, percent};
use locktune_core::sample::{Lock, Period, Source};
use locktune_core::statistics::mean;
use ratatui::Frame;
use ratatui::layout::Rect;

use crate::tui::action::Page;
use crate::tui::screen::Screen;
use crate::tui::table::{Table, absent, framed};

/// Says who a party is and, for a holder that was not running, what it was doing.
fn heading(party: &Party) -> String {
    let state = party.state.filter(|&state| state != HolderState::Running);
    let state = state.map(|state| format!(", {state}")).unwrap_or_default();
    let call = party.call.as_ref().map(|call| format!(" in {call}")).unwrap_or_default();
    let rest = if party.stack.is_empty() { ", other stacks" } else { "" };
    format!("{}{state}{call}{rest}", party.owner())
}

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, lock: &Lock, period: &Period) {
    let are_holders = screen.page == Page::Holders;
    let (side, parties): (_, &Parties) =
        if are_holders { ("Holders", &lock.holders) } else { ("Waiters", &lock.waiters) };
    let title = format!("{side} by {}", screen.grouping.map_or("stack", |by| by.name()));
    if parties.is_empty() {
        let why = match period.has(Source::Futexes) {
            true => "None was sampled in this period. Only the busiest locks keep their stacks.",
            false => period.why_unavailable(Source::Futexes),
        };
        return absent(frame, area, &title, why);
    }

    let row = |name: String, ns, holds: Option<Holds>| {
        let share = or_dash(mean(ns, lock.wait_ns()), percent);
        let hold = are_holders.then(|| or_dash(holds.and_then(Holds::mean_ns), duration));
        [name, share, format!("{:.2}", period.waiting(ns)), hold.unwrap_or_default()]
    };
    let with_frames = |party: &Party| {
        let frames =
            party.stack.iter().map(|frame| [format!("  {frame}"), "".into(), "".into(), "".into()]);
        Vec::from_iter([row(heading(party), party.ns, party.holds)].into_iter().chain(frames))
    };
    let rows: Vec<_> = match screen.grouping {
        Some(by) => {
            let groups = parties.grouped(|party| Some(by.of(party)));
            groups.into_iter().map(|(name, ns, holds)| row(name, ns, holds)).collect()
        }
        None => parties.iter().flat_map(with_frames).collect(),
    };
    let columns = [
        (if are_holders { "HOLDER" } else { "WAITER" }, 16),
        (">SHARE", 5),
        (">WAITING", 7),
        (">HOLD", 7),
    ];
    let table = Table::of(framed(frame, area, &title), &columns[..3 + usize::from(are_holders)]);
    table.draw_scrolled(frame, rows.into_iter(), &mut screen.scroll);
}
