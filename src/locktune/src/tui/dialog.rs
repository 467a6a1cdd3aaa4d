// SPDX-License-Identifier: MIT
//! Draws the dialog boxes that lie over a view.

use locktune_core::lock::Scope;
use locktune_core::sample::LockId;
use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::widgets::Clear;

use super::action::Action;
use super::input::HELP;
use super::screen::{Dialog, Screen};
use super::table::{Table, framed, height_of, paragraphs};

const WIDTH: u16 = 64;

fn open(frame: &mut Frame, title: &str, rows: u16) -> Rect {
    let area = frame
        .area()
        .centered(Constraint::Length(WIDTH), Constraint::Length(rows.saturating_add(2)));
    frame.render_widget(Clear, area);
    framed(frame, area, title)
}

fn message(frame: &mut Frame, title: &str, texts: &[String]) {
    let inside = open(frame, title, height_of(texts, WIDTH.min(frame.area().width) - 2));
    paragraphs(frame, inside, texts);
}

fn consequence(lock: &LockId) -> &'static str {
    match lock.scope {
        Scope::Kernel => {
            "This changes the running kernel, for every process. It is journalled like apply and \
             outlasts top; locktune revert undoes it."
        }
        Scope::User => {
            "This changes the program and its descendants until they end, or until it is switched \
             back here or with locktune switch."
        }
    }
}

pub fn draw(frame: &mut Frame, screen: &mut Screen) {
    let Some(dialog) = &screen.dialog else { return };
    // A click outside a box closes it.
    screen.click_areas = vec![(frame.area(), Action::Back)];
    match dialog {
        Dialog::Filter => screen.click_areas.clear(),
        Dialog::Help => {
            let inside = open(frame, "Help", HELP.len() as u16 + 1);
            let rows = HELP.iter().map(|&(keys, does)| [keys, does].map(String::from));
            Table::of(inside, &[("KEYS", 18), ("", 39)]).draw_scrolled(
                frame,
                rows,
                &mut screen.scroll,
            );
        }
        Dialog::Alert(text) => message(frame, "Any key closes this", std::slice::from_ref(text)),
        Dialog::Choose { lock, policies, cursor } => {
            let inside = open(frame, &format!("Switch {lock}"), policies.len() as u16 + 1);
            let table =
                Table::of(inside, &[("POLICY", 10), ("↑ ↓ and Enter choose; Esc cancels", 46)]);
            table.draw(
                frame,
                policies
                    .iter()
                    .map(|&policy| [policy.to_string(), policy.descriptor().summary.into()]),
            );
            frame.buffer_mut().set_style(table.row_area(*cursor), Style::new().reversed());
            screen
                .click_areas
                .extend((0..policies.len()).map(|row| (table.row_area(row), Action::Select(row))));
        }
        Dialog::Confirm { lock, policy } => {
            let question = format!("Switch {lock} to {policy}?");
            let texts =
                [&question, "", consequence(lock), "", "y switches; any other key cancels."];
            message(frame, "Confirm", &texts.map(String::from));
        }
    }
}
