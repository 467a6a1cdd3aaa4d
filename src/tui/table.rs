// SPDX-License-Identifier: MIT
//! What the panels' tables have in common.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};
use ratatui::widgets::{Row, Table};

use crate::text::printable;

/// A panel's frame and a table's header.
const TRIMMINGS: usize = 3;

/// A row's cells, and a note for below the table.
pub type Entry<const N: usize> = ([String; N], Option<String>);

/// Headings with their widths. The first column also takes what is left over, and a heading that
/// starts with `>` aligns its column right.
pub struct Columns<const N: usize>(pub [(&'static str, u16); N]);

/// The height of a panel that shows every entry.
pub fn height<const N: usize>(entries: &[Entry<N>]) -> usize {
    TRIMMINGS + entries.len().max(1) + entries.iter().filter(|(_, note)| note.is_some()).count()
}

impl<const N: usize> Columns<N> {
    fn row(&self, cells: [&str; N]) -> Row<'static> {
        Row::new(cells.into_iter().zip(self.0).map(|(cell, (heading, _))| {
            let line = Line::from(printable(cell));
            if heading.starts_with('>') { line.right_aligned() } else { line }
        }))
    }

    /// Draws the entries that fit, starting at `first` or else at the last.
    pub fn draw(&self, frame: &mut Frame, area: Rect, entries: &[Entry<N>], first: usize) {
        let (mut rows, mut notes) = (Vec::new(), Vec::new());
        for (cells, note) in &entries[first.min(entries.len().saturating_sub(1))..] {
            if rows.len() + notes.len() + 1 >= area.height.into() {
                break;
            }
            rows.push(self.row(cells.each_ref().map(String::as_str)));
            notes.extend(note.as_deref().map(printable));
        }
        let [above, below] =
            Layout::vertical([Constraint::Length(rows.len() as u16 + 1), Constraint::Fill(1)])
                .areas(area);
        let header = self.row(self.0.map(|(heading, _)| heading.trim_start_matches('>')));
        let widths = self.0.iter().enumerate().map(|(column, &(_, width))| match column {
            0 => Constraint::Min(width),
            _ => Constraint::Length(width),
        });
        frame.render_widget(Table::new(rows, widths).header(header.bold()), above);
        frame.render_widget(Text::from_iter(notes), below);
    }
}
