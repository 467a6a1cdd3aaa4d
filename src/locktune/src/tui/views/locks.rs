// SPDX-License-Identifier: MIT
//! The Locks view: the kernel's and the programs' locks, in one table.

use locktune_core::lock::Scope;
use locktune_core::sample::{Lock, Period, Source};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;

use super::groups;
use crate::monitor::figures::OF_A_LOCK;
use crate::tui::action::Action;
use crate::tui::list::BY_NAME;
use crate::tui::screen::Screen;
use crate::tui::table::{Table, framed, height_of, paragraphs};

/// Draws the page that has the cursor, and makes its rows clickable.
pub fn rows(
    frame: &mut Frame,
    table: &Table,
    screen: &mut Screen,
    period: &Period,
    cells: impl Fn(&Lock) -> Vec<String>,
) {
    let list = &screen.list;
    let first = list.cursor - list.cursor % table.capacity().max(1);
    let page = || list.rows.iter().enumerate().skip(first).take(table.capacity());
    table.draw(frame, page().map(|(_, &index)| cells(&period.locks[index])));
    for (row, _) in page() {
        let area = table.row_area(row - first);
        if row == list.cursor {
            frame.buffer_mut().set_style(area, Style::new().reversed());
        }
        screen
            .click_areas
            .push((area, if row == list.cursor { Action::Open } else { Action::Select(row) }));
    }
}

pub fn title(name: &str, screen: &Screen) -> String {
    let list = &screen.list;
    let place =
        (!list.rows.is_empty()).then(|| format!(" {}/{}", list.cursor + 1, list.rows.len()));
    let filter = (!list.filter.is_empty()).then(|| format!(", matching \"{}\"", list.filter));
    format!("{name}{}{}", place.unwrap_or_default(), filter.unwrap_or_default())
}

/// Returns the name of the lock's policy, with a star if the lock has fallen back to stock, or else
/// with its mode.
pub fn policy(lock: &Lock) -> String {
    match (&lock.fallback_reason, &lock.adaptation) {
        (Some(_), _) => format!("{}*", lock.policy),
        (_, Some(adaptation)) => format!("{}:{}", lock.policy, adaptation.mode),
        _ => lock.policy.to_string(),
    }
}

pub fn policy_width(period: &Period) -> u16 {
    let is_long = |lock: &Lock| lock.policy.name().len() > "POLICY".len();
    // The width is that of the longest mode, so that the table keeps still when a mode changes.
    match () {
        () if period.locks.iter().any(|lock| lock.adaptation.is_some()) => 15,
        () if period.locks.iter().any(is_long) => 10,
        () => 6,
    }
}

/// Returns the notes below the table, which say what it lacks and how to get that.
fn notes(screen: &Screen, period: &Period) -> Vec<String> {
    let (is_empty, mut notes) = (screen.list.rows.is_empty(), Vec::new());
    if let folded @ 1.. = screen.list.folded {
        notes.push(format!("Idle locks: {folded}; view 2 lists them."));
    } else if is_empty && (period.watches(Scope::Kernel) || period.watches(Scope::User)) {
        let why = if period.locks.is_empty() {
            "has been contended in the last minute"
        } else {
            "matches"
        };
        notes.push(format!("No lock {why}."));
    }
    let untraced = period.unavailable.get(&Source::KernelLocks);
    notes.extend(untraced.map(|why| format!("No kernel waits: {why}")));
    let no_futexes = period.unavailable.get(&Source::Futexes).filter(|&why| Some(why) != untraced);
    notes.extend(no_futexes.map(|why| format!("No futex waits or stacks: {why}")));
    notes.extend(
        period.unavailable.get(&Source::Programs).filter(|_| !period.has(Source::Futexes)).cloned(),
    );
    notes.extend(
        period.blind_spots.iter().map(|gap| format!("Not seen: {}; {}", gap.what, gap.reason)),
    );
    let fallen = screen.list.selected(period).and_then(|lock| lock.fallback_reason.as_ref());
    notes.extend(fallen.map(|why| format!("* It fell back to stock: {why}")));
    let adaptation = screen.list.selected(period).and_then(|lock| lock.adaptation.as_ref());
    notes.extend(adaptation.map(|adaptation| format!("Mode {adaptation}")));
    notes
}

pub fn draw(frame: &mut Frame, area: Rect, screen: &mut Screen, period: &Period) {
    if let Some(by) = screen.grouping {
        return groups::draw(frame, area, screen, period, by);
    }
    let lost = period.lost_events().filter(|&lost| lost > 0);
    let lost = lost.map(|lost| format!("; {lost} events lost")).unwrap_or_default();
    let inside = framed(frame, area, &(title("Locks", screen) + &lost));
    let notes = notes(screen, period);
    if screen.list.rows.is_empty() {
        return paragraphs(frame, inside, &notes);
    }
    let height = height_of(&notes, inside.width).min(inside.height / 2);
    let [above, below] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(height)]).areas(inside);
    paragraphs(frame, below, &notes);

    let arrow =
        |column| match (screen.list.sort == column, screen.list.is_reversed == (column == BY_NAME))
        {
            (false, _) => "",
            (true, true) => "▼",
            (true, false) => "▲",
        };
    // The kind is also in the details, so a narrow screen drops it to leave room for names.
    let has_kind = inside.width >= 92;
    let mut columns = vec![(format!("LOCK{}", arrow(BY_NAME)), 16), ("OWNER".into(), 7)];
    columns.extend(has_kind.then(|| ("KIND".into(), 8)));
    columns.push(("POLICY".into(), policy_width(period)));
    let figures_start = columns.len();
    columns.extend(OF_A_LOCK.iter().enumerate().map(|(column, figure)| {
        let heading = format!(">{}{}", arrow(column), figure.heading);
        (heading, (figure.heading.len() as u16 + 1).max(if column + 1 < BY_NAME { 7 } else { 0 }))
    }));
    let table = Table::new(above, columns);
    for (sort, column) in (0..BY_NAME).zip(figures_start..).chain([(BY_NAME, 0)]) {
        screen
            .click_areas
            .extend(table.heading_area(column).map(|area| (area, Action::SortBy(sort))));
    }
    rows(frame, &table, screen, period, |lock| {
        let mut cells = vec![lock.id.name.clone(), lock.id.owner()];
        cells.extend(has_kind.then(|| lock.id.kind.to_string()));
        cells.push(policy(lock));
        cells.extend(OF_A_LOCK.map(|figure| figure.text(lock, period)));
        cells
    });
}
