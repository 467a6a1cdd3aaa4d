// SPDX-License-Identifier: MIT
//! Finds the tables in a text, between its titles and notes. Nothing is kept for each line, so a
//! text of any size can be looked through in little memory.

use std::borrow::Cow;

use anstream::adapter::strip_str;
use anyhow::{Result, ensure};

use super::cells::{self, Cell};
use super::other_tables;

const MAX_BLOCKS: usize = 1024;
/// The number of a line's first words that decide whether it is text or numbers.
const WORDS_JUDGED: usize = 64;
/// The titles that tools put above each of several measurements of the same CPUs.
const REPEAT_TITLES: [&str; 4] = ["cache line offset", "memory domain", "run ", "pass "];
/// The character that aligns a table that was copied from a web page.
const NO_BREAK_SPACE: char = '\u{a0}';

/// An iterator over a text's numbered lines, without colour codes, blank lines and comments.
#[derive(Clone)]
struct Lines<'a> {
    rest: &'a str,
    number: usize,
}

impl<'a> Iterator for Lines<'a> {
    type Item = (usize, Cow<'a, str>);

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            let length = self.rest.bytes().position(|byte| matches!(byte, b'\n' | b'\r'));
            let (line, end) = self.rest.split_at(length.unwrap_or(self.rest.len()));
            self.rest = end.strip_prefix("\r\n").or(end.get(1..)).unwrap_or_default();
            self.number += 1;
            let line = match line.contains('\x1b') || line.contains(NO_BREAK_SPACE) {
                true => Cow::Owned(strip_str(line).to_string().replace(NO_BREAK_SPACE, " ")),
                false => Cow::Borrowed(line),
            };
            if !line.trim_start_matches(' ').is_empty() && !line.starts_with("# ") {
                return Some((self.number, line));
            }
        }
        None
    }
}

/// The way in which a block writes its latencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Plain,
    /// Cells such as `576±6`, as core-to-core-latency prints them.
    WithErrors,
    /// Lines such as `0 to 1: 83.0 ns`, which clamchowder's CoherencyLatency prints while it runs.
    RoundTrips,
}

/// A run of consecutive lines of numbers, which may be a table.
pub struct Block<'a> {
    start: Lines<'a>,
    last_line: usize,
    /// The last line of text above the block, with its line number.
    pub title: Option<(usize, String)>,
    /// The number in the latest core-to-core-latency heading above the block, such as
    /// `1) CAS latency`.
    pub benchmark: Option<u8>,
    pub layout: Layout,
    /// The character between cells, or `None` for white space.
    pub delimiter: Option<char>,
    pub has_decimal_points: bool,
    /// The number of lines that hold more than separators.
    pub filled_lines: usize,
    /// An upper bound on the number of cells in a line.
    pub max_cells: usize,
    /// The block's first line, if that is evidently a header. A repeat of it starts another table.
    header: Option<String>,
}

impl<'a> Block<'a> {
    fn new(start: Lines<'a>, title: Option<(usize, String)>, benchmark: Option<u8>) -> Self {
        Self {
            start,
            last_line: 0,
            title,
            benchmark,
            layout: Layout::Plain,
            delimiter: None,
            has_decimal_points: false,
            filled_lines: 0,
            max_cells: 0,
            header: None,
        }
    }

    pub fn lines(&self) -> impl Iterator<Item = (usize, Cow<'a, str>)> {
        self.start.clone().take_while(|(number, _)| *number <= self.last_line)
    }

    pub fn first_line(&self) -> usize {
        self.lines().next().map_or(0, |(number, _)| number)
    }

    pub fn is_plain_csv(&self) -> bool {
        self.layout == Layout::Plain && self.delimiter == Some(',') && !self.has_repeat_title()
    }

    fn title_text(&self) -> &str {
        self.title.as_ref().map_or("", |(_, text)| text.trim_matches(cells::SEPARATORS))
    }

    fn has_repeat_title(&self) -> bool {
        let title = self.title_text().to_lowercase();
        REPEAT_TITLES.iter().any(|start| title.starts_with(start))
    }

    /// Whether the text above the block says that it measures the same CPUs again.
    pub fn is_named_repeat(&self) -> bool {
        self.benchmark.is_some() || self.has_repeat_title()
    }

    /// Whether the block has no title, or one that differs from `first`'s only in its numbers.
    pub fn is_titled_like(&self, first: &Self) -> bool {
        let letters = |block: &Self| block.title_text().replace(|c: char| c.is_ascii_digit(), "");
        self.title.is_none() || letters(self) == letters(first)
    }

    /// The error for a block that follows another, and is not known to repeat it.
    pub fn stray_text(&self) -> String {
        format!(
            "line {}: text in the middle of the matrix; if another matrix starts here, keep only \
             one in the file",
            self.title.as_ref().map_or(self.first_line(), |(line, _)| *line)
        )
    }

    /// Whether a line of numbers in this layout continues the block.
    fn continues_with(&self, line: &str, layout: Layout) -> bool {
        let layouts = [self.layout, layout];
        let is_csv_below_table = layouts == [Layout::WithErrors, Layout::Plain]
            && self.delimiter.is_none()
            && line.contains(',');
        self.filled_lines == 0
            || !is_csv_below_table
                && (self.layout == Layout::RoundTrips) == (layout == Layout::RoundTrips)
                && self.header.as_deref() != Some(line)
    }

    fn add(&mut self, number: usize, line: &str, layout: Layout, is_filled: bool) {
        if is_filled && self.filled_lines == 0 && is_header(line) {
            self.header = Some(line.into());
        }
        if layout != Layout::Plain {
            self.layout = layout;
        }
        let is_used = |c: &char| self.delimiter == Some(*c) || line.contains(*c);
        self.delimiter = [';', '\t', ','].into_iter().find(is_used);
        self.has_decimal_points |= line.contains('.');
        let separators = line.bytes().filter(|byte| matches!(byte, b',' | b';' | b'\t' | b' '));
        self.max_cells = self.max_cells.max(1 + separators.count());
        self.filled_lines += usize::from(is_filled);
        self.last_line = number;
    }
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(cells::SEPARATORS).filter(|word| !word.is_empty()).take(WORDS_JUDGED)
}

fn is_heading(word: &str) -> bool {
    word.eq_ignore_ascii_case("cpu") || word.eq_ignore_ascii_case("core")
}

/// Whether the line is consecutive ids, or starts with `CPU`, or names its columns.
fn is_header(line: &str) -> bool {
    let cells: Vec<_> = words(line).map(Cell::parse).collect();
    let ids: Option<Vec<_>> = cells.iter().map(Cell::as_id).collect();
    let counts_up = ids.is_some_and(|ids| ids.is_sorted_by(|a, b| a.0.checked_add(1) == Some(b.0)));
    cells.len() > 1 && (counts_up || cells.iter().any(|cell| matches!(cell, Cell::Text(_))))
}

fn is_prose(word: &str) -> bool {
    !word.starts_with(|c: char| c.is_ascii_digit())
        && !is_heading(word)
        && matches!(Cell::parse(word), Cell::Text(_))
}

/// Whether a line is a title or a note. Within a table, a row that starts like one is kept, so that
/// its typos are reported.
fn is_text(line: &str, in_table: bool) -> bool {
    let are_prose: Vec<_> = words(line).map(is_prose).collect();
    let (all, prose) = (are_prose.len(), are_prose.iter().filter(|&&prose| prose).count());
    let names_the_processor = line
        .strip_prefix("CPU: ")
        .is_some_and(|model| words(model).any(|word| word.parse::<u32>().is_err()));
    names_the_processor || prose > 0 && 2 * prose >= all && (are_prose[0] || !in_table)
}

/// The number of a heading such as `1) CAS latency on a single shared cache line`.
fn benchmark_of(line: &str) -> Option<u8> {
    let (number, name) = line.trim_start_matches([' ', '"']).split_once(") ")?;
    number.parse().ok().filter(|_| name.contains("cache line"))
}

fn layout_of(line: &str) -> Layout {
    if cells::round_trip(line).is_some() {
        Layout::RoundTrips
    } else if cells::ERROR_MARKS.iter().any(|mark| line.contains(mark)) {
        Layout::WithErrors
    } else {
        Layout::Plain
    }
}

/// Splits a text into blocks, each of which has some numbers. Fails if there is none.
pub fn find(text: &str) -> Result<Vec<Block<'_>>> {
    let mut lines = Lines { rest: text, number: 0 };
    let (mut blocks, mut current) = (Vec::new(), Block::new(lines.clone(), None, None));
    loop {
        let before = lines.clone();
        let Some((number, line)) = lines.next() else { break };
        let in_table = current.filled_lines > 0;
        let heading = benchmark_of(&line);
        let is_text = heading.is_some() || is_text(&line, in_table);
        if is_text || !in_table {
            other_tables::check_heading(number, &line)?;
        }

        let layout = layout_of(&line);
        if is_text || !current.continues_with(&line, layout) {
            let (start, title) = match is_text {
                true => (lines.clone(), Some((number, format!("{line:.1000}")))),
                false => (before, None),
            };
            let next = Block::new(start, title, heading.or(current.benchmark));
            blocks.extend(Some(std::mem::replace(&mut current, next)).filter(|_| in_table));
            ensure!(
                blocks.len() < MAX_BLOCKS,
                "line {number}: beyond the limit of {MAX_BLOCKS} tables"
            );
        }
        if !is_text {
            current.add(number, &line, layout, words(&line).next().is_some());
        }
    }
    blocks.extend(Some(current).filter(|last| last.filled_lines > 0));
    ensure!(!blocks.is_empty(), "no latency matrix was found: expected rows of numbers");
    Ok(blocks)
}
