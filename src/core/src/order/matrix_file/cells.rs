// SPDX-License-Identifier: MIT
//! The cells of a table, and what stands between them.

use anyhow::{Result, bail};

use crate::cpu::CpuId;

/// The marks that stand between a latency and its error, as in `576±6`.
pub const ERROR_MARKS: [&str; 3] = ["±", "+-", "+/-"];
/// The characters that stand between and around cells, in any of the layouts.
pub const SEPARATORS: [char; 5] = [',', ';', '\t', ' ', '"'];
/// The largest believable latency. More than a second between two CPUs means that the numbers are
/// something else.
const MAX_LATENCY_NS: f64 = 1e9;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Missing,
    Number(f64),
    /// A CPU's id with a prefix, such as `CPU3`.
    Label(u32),
    Text(Box<str>),
}

impl Cell {
    pub fn parse(text: &str) -> Self {
        if let Some(number) = text.parse().ok().filter(|number: &f64| !number.is_nan()) {
            return Self::Number(number);
        }
        let end = ERROR_MARKS.iter().filter_map(|mark| text.find(mark)).min();
        let value = text[..end.unwrap_or(text.len())].trim();
        let word = value.to_ascii_lowercase();
        if matches!(&*word, "" | "-" | "x" | "nan" | "-nan" | "na" | "n/a" | "#n/a" | "null") {
            return Self::Missing;
        }
        let id = ["cpu", "core"]
            .iter()
            .find_map(|prefix| word.strip_prefix(prefix)?.trim().parse().ok());
        match (id, word.trim_end_matches("ns").trim_end().replace(',', ".").parse()) {
            (Some(id), _) => Self::Label(id),
            (None, Ok(number)) => Self::Number(number),
            (None, Err(_)) => Self::Text(value.into()),
        }
    }

    pub fn as_id(&self) -> Option<CpuId> {
        match *self {
            Self::Label(id) => Some(CpuId(id)),
            Self::Number(id) if id >= 0.0 && id.fract() == 0.0 => Some(CpuId(id as u32)),
            _ => None,
        }
    }

    /// Returns the cell's latency in nanoseconds, or zero if it is missing. `line` and `column`
    /// locate the cell in the error message.
    pub fn as_latency(&self, line: usize, column: usize) -> Result<f64> {
        let found = match self {
            Self::Missing => return Ok(0.0),
            Self::Number(ns) if (0.0..=MAX_LATENCY_NS).contains(ns) => return Ok(*ns),
            Self::Number(ns) => format!("{ns:?}"),
            Self::Label(id) => format!("CPU{id}"),
            Self::Text(text) => format!("{text:.40}"),
        };
        bail!("line {line}, value {}: '{found}' is not a latency in nanoseconds", column + 1)
    }
}

pub struct Row {
    pub line: usize,
    pub cells: Vec<Cell>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &Cell {
        self.cells.get(column).unwrap_or(&Cell::Missing)
    }
}

/// The number of cells up to the last that is filled.
pub fn extent(cells: &[Cell]) -> usize {
    cells.iter().rposition(|cell| *cell != Cell::Missing).map_or(0, |last| last + 1)
}

/// Returns the two CPU ids and the time in a line such as `0 to 1: 83.0 ns`.
pub fn round_trip(line: &str) -> Option<[&str; 3]> {
    let (from, rest) = line.trim().strip_suffix(" ns")?.split_once(" to ")?;
    let (to, ns) = rest.split_once(": ")?;
    [from, to].iter().all(|id| id.parse::<u32>().is_ok()).then_some([from, to, ns])
}
