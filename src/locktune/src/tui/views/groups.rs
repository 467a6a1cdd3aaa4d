// SPDX-License-Identifier: MIT
//! The table of locks, grouped by the process or the cgroup that waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use locktune_core::counters::merge::sum;
use locktune_core::sample::{Period, Source};
use ratatui::Frame;
use ratatui::layout::Rect;

use crate::tui::action::Grouping;
use crate::tui::screen::Screen;
use crate::tui::table::{Table, absent, framed};

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period, by: Grouping) {
    let title = format!("Locks by waiting {}", by.name());
    if !period.has(Source::Futexes) {
        return absent(frame, area, &title, period.why_unavailable(Source::Futexes));
    }
    let mut groups = BTreeMap::<String, Vec<_>>::new();
    for lock in screen.list.rows.iter().map(|&index| &period.locks[index]) {
        let unknown = (lock.waiters.is_empty() && lock.wait_ns() > 0)
            .then(|| ("-".into(), lock.wait_ns(), None));
        for (group, ns, _) in
            lock.waiters.grouped(|party| Some(by.of(party))).into_iter().chain(unknown)
        {
            groups.entry(group).or_default().push((&lock.id.name, ns));
        }
    }
    let total = |locks: &[(&String, u64)]| sum(locks.iter().map(|&(_, ns)| ns));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, locks)| Reverse(total(locks)));

    let (row, mut rows) =
        (|name: String, ns| [name, format!("{:.2}", period.waiting(ns))], Vec::new());
    for (group, locks) in groups {
        rows.push(row(group, total(&locks)));
        rows.extend(locks.into_iter().map(|(name, ns)| row(format!("  {name}"), ns)));
    }
    let table =
        Table::of(framed(frame, area, &title), &[(&by.name().to_uppercase(), 16), (">WAITING", 8)]);
    table.draw_scrolled(frame, rows.into_iter(), &mut screen.scroll);
}
