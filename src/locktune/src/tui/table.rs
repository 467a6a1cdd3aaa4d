// SPDX-License-Identifier: MIT
//! Draws panels, paragraphs and tables. Untrusted text is escaped here, and only visible rows are
//! formatted.

use locktune_core::format::printable;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, Paragraph, Wrap};

/// Draws a panel's frame, and returns its inside.
pub fn framed(frame: &mut Frame, area: Rect, title: &str) -> Rect {
    let block = Block::bordered().title(format!(" {} ", printable(title)));
    let inside = block.inner(area);
    frame.render_widget(block, area);
    inside
}

/// Draws each text as a wrapped paragraph, with `…` in the corner if they do not all fit.
pub fn paragraphs(frame: &mut Frame, area: Rect, texts: &[impl AsRef<str>]) {
    let text = Text::from_iter(texts.iter().map(|text| printable(text.as_ref())));
    frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), area);
    if height_of(texts, area.width) > area.height {
        let last = area.rows().next_back().unwrap_or_default();
        frame.render_widget(Line::from("…").right_aligned(), last);
    }
}

/// Estimates how many rows [`paragraphs`] takes at this width, given that words are kept whole.
pub fn height_of(texts: &[impl AsRef<str>], width: u16) -> u16 {
    let rows = |text: &str| {
        let (mut rows, mut used) = (1, 0);
        for word in printable(text).split(' ') {
            let length = Line::from(word).width();
            if used > 0 && used + length > width.into() {
                (rows, used) = (rows + 1, 0);
            }
            used += length + 1;
            while used > usize::from(width.max(1)) + 1 {
                (rows, used) = (rows + 1, used - usize::from(width.max(1)));
            }
        }
        rows
    };
    texts.iter().map(|text| rows(text.as_ref())).sum::<usize>().try_into().unwrap_or(u16::MAX)
}

/// Draws a panel that only says why it has no figures.
pub fn absent(frame: &mut Frame, area: Rect, title: &str, why: &str) {
    let inside = framed(frame, area, title);
    paragraphs(frame, inside, &[why]);
}

/// Escapes `text`, and cuts it to `width` columns. It ends with `…` if it was cut, since half a
/// name or figure would mislead.
pub fn fitted(text: &str, width: u16) -> String {
    let mut text = printable(text);
    if Line::from(&*text).width() > width.into() {
        text = text.chars().take(width.into()).collect();
        while Line::from(&*text).width() >= width.into() && text.pop().is_some() {}
        text.push('…');
    }
    text
}

/// The layout of a table's columns. A heading that starts with `>` aligns its column right, and the
/// first column takes any spare width.
pub struct Table {
    columns: Vec<(String, Rect)>,
    area: Rect,
}

impl Table {
    /// Lays out columns, given as headings and widths. They are dropped from the right until the
    /// rest fit.
    pub fn new(area: Rect, mut columns: Vec<(String, u16)>) -> Self {
        while columns.len() > 1
            && columns.iter().map(|(_, width)| width + 1).sum::<u16>() > area.width + 1
        {
            columns.pop();
        }
        let widths = columns.iter().enumerate().map(|(index, &(_, width))| match index {
            0 => Constraint::Fill(1),
            _ => Constraint::Length(width),
        });
        let areas = Layout::horizontal(widths).spacing(1).split(area);
        Self {
            columns: columns.into_iter().map(|(name, _)| name).zip(areas.iter().copied()).collect(),
            area,
        }
    }

    pub fn of(area: Rect, columns: &[(&str, u16)]) -> Self {
        Self::new(area, columns.iter().map(|&(name, width)| (name.into(), width)).collect())
    }

    /// Returns how many rows fit below the headings.
    pub fn capacity(&self) -> usize {
        self.area.height.saturating_sub(1).into()
    }

    pub fn heading_area(&self, column: usize) -> Option<Rect> {
        self.columns.get(column).map(|&(_, area)| Rect { height: area.height.min(1), ..area })
    }

    /// Returns the area of a visible row. Row 0 is the first below the headings.
    pub fn row_area(&self, row: usize) -> Rect {
        self.area.rows().nth(row + 1).unwrap_or_default()
    }

    /// Draws one row. A lone cell is a subheading, and takes the whole line.
    fn put(&self, frame: &mut Frame, line: Rect, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let cells = Vec::from_iter(cells);
        if let [subheading] = &cells[..] {
            return frame.render_widget(fitted(subheading.as_ref(), line.width).bold(), line);
        }
        for (cell, (heading, column)) in cells.iter().zip(&self.columns) {
            let text = Line::from(fitted(cell.as_ref(), column.width));
            let text = if heading.starts_with('>') { text.right_aligned() } else { text };
            frame.render_widget(text, line.intersection(*column));
        }
    }

    /// Draws the headings, and as many rows as fit.
    pub fn draw<R: IntoIterator<Item = String>>(
        &self,
        frame: &mut Frame,
        rows: impl IntoIterator<Item = R>,
    ) {
        let top = self.area.rows().next().unwrap_or_default();
        self.put(frame, top, self.columns.iter().map(|(name, _)| name.trim_start_matches('>')));
        frame.buffer_mut().set_style(top, Style::new().bold());
        for (line, cells) in self.area.rows().skip(1).zip(rows) {
            self.put(frame, line, cells);
        }
    }

    /// Draws the rows from `scroll` on, after clamping `scroll` so that the last page is full.
    pub fn draw_scrolled<R: IntoIterator<Item = String>>(
        &self,
        frame: &mut Frame,
        rows: impl ExactSizeIterator<Item = R>,
        scroll: &mut usize,
    ) {
        let hidden = rows.len().saturating_sub(self.capacity());
        *scroll = hidden.min(*scroll);
        self.draw(frame, rows.skip(*scroll));
        if *scroll < hidden {
            let edge = Rect { y: self.area.bottom(), height: 1, ..self.area };
            frame.render_widget(
                Line::from(format!(" {} more ↓ ", hidden - *scroll).bold()).right_aligned(),
                edge,
            );
        }
    }
}
