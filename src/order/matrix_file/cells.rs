// SPDX-License-Identifier: MIT
//! Splits a block's lines into cells.

use anyhow::{Result, bail, ensure};

use super::blocks::{Block, Layout};
use crate::machine::cpu::{CpuId, MAX_CPUS};

/// What stands between a latency and its error, as in `576±6`.
pub const ERROR_MARKS: [&str; 3] = ["±", "+-", "+/-"];
/// What stands between and around cells, in any of the layouts.
pub const SEPARATORS: [char; 5] = [',', ';', '\t', ' ', '"'];
/// More than a second between two CPUs means that the numbers are something else.
const MAX_LATENCY_NS: f64 = 1e9;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Missing,
    Number(f64),
    /// Such as `CPU3`.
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

    /// Zero if it is missing. The error is for a cell at this line and column.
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

/// The three numbers in `0 to 1: 83.0 ns`.
pub fn round_trip(line: &str) -> Option<[&str; 3]> {
    let (from, rest) = line.trim().strip_suffix(" ns")?.split_once(" to ")?;
    let (to, ns) = rest.split_once(": ")?;
    [from, to].iter().all(|id| id.parse::<u32>().is_ok()).then_some([from, to, ns])
}

/// Splits one of the block's lines, or its title. It stops one field past the limit on CPUs.
pub fn fields(block: &Block, line: &str) -> Result<csv::StringRecord> {
    const MAX_FIELDS: usize = MAX_CPUS + 2;
    if let Some(numbers) = round_trip(line) {
        return Ok(numbers.iter().collect());
    }
    Ok(match block.delimiter {
        None if block.layout == Layout::WithErrors => {
            let join = |line: String, mark: &&str| {
                line.replace(&format!(" {mark}"), mark).replace(&format!("{mark} "), mark)
            };
            let line = ERROR_MARKS.iter().fold(line.to_owned(), join);
            line.split_whitespace().take(MAX_FIELDS).collect()
        }
        None => line.split_whitespace().take(MAX_FIELDS).collect(),
        // Setting up a CSV reader takes far longer than splitting a short line.
        Some(delimiter) if !line.contains('"') => line.split(delimiter).take(MAX_FIELDS).collect(),
        Some(delimiter) => csv::ReaderBuilder::new()
            .has_headers(false)
            .delimiter(delimiter as u8)
            .from_reader(line.as_bytes())
            .into_records()
            .next()
            .transpose()?
            .unwrap_or_default(),
    })
}

fn parse_row(line: usize, fields: &csv::StringRecord) -> Result<Row> {
    ensure!(fields.len() <= MAX_CPUS + 1, "line {line}: beyond the limit of {MAX_CPUS} CPUs");
    Ok(Row { line, cells: fields.iter().map(Cell::parse).collect() })
}

/// The first `count` rows that are not empty.
pub fn first_rows(block: &Block, count: usize) -> Result<Vec<Row>> {
    let rows = block.lines().map(|(line, text)| parse_row(line, &fields(block, &text)?));
    rows.filter(|row| !row.as_ref().is_ok_and(|row| extent(&row.cells) == 0)).take(count).collect()
}

/// Gives `visit` each row in turn.
pub fn each_row(block: &Block, mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
    // Semicolons are what spreadsheets use where the comma is the decimal mark.
    let (mut comma_number, mut comma_is_decimal) = (None, block.delimiter == Some(';'));
    for (line, text) in block.lines() {
        let fields = fields(block, &text)?;
        for (field, (whole, fraction)) in
            fields.iter().filter_map(|f| Some((f, f.split_once(',')?)))
        {
            comma_is_decimal |= fraction.trim().len() != 3 || whole.trim() == "0";
            comma_number.get_or_insert_with(|| (line, format!("{field:.40}")));
        }
        visit(parse_row(line, &fields)?)?;
    }
    match comma_number {
        Some((line, number)) if !comma_is_decimal || block.has_decimal_points => bail!(
            "line {line}: the comma in '{number}' could mark decimals or thousands; \
             save the numbers without thousands separators and with a decimal point"
        ),
        _ => Ok(()),
    }
}
