// SPDX-License-Identifier: MIT
//! Finds the table in a text and splits it into cells.

use anyhow::{Result, bail, ensure};

use crate::machine::cpu::{CpuId, MAX_CPUS};

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Missing,
    Number(f64),
    /// Such as `CPU3`.
    Label(u32),
    Text(Box<str>),
}

impl Cell {
    fn parse(text: &str) -> Self {
        // core-to-core-latency prints `576±6`.
        let value = text.split('±').next().unwrap_or_default().trim();
        let word = value.to_ascii_lowercase();
        if matches!(&*word, "" | "-" | "nan" | "na" | "n/a" | "#n/a" | "null") {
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
}

pub struct Row {
    pub line: usize,
    pub cells: Vec<Cell>,
}

pub fn read(text: &str) -> Result<Vec<Row>> {
    split_cells(&table_lines(text)?)
}

/// The numbered lines of the one table in `text`, without titles, notes and blank lines.
fn table_lines(text: &str) -> Result<Vec<(usize, &str)>> {
    let mut table = Vec::new();
    let (mut started, mut note_below) = (false, None);
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        if line.trim_matches(' ').is_empty() || line.starts_with("# ") {
            continue;
        }
        let words = line.split([',', ';', '\t', ' ', '"']).filter(|word| !word.is_empty());
        let are_prose: Vec<_> = words.take(64).map(is_prose).collect();
        let (all, prose) = (are_prose.len(), are_prose.iter().filter(|&&prose| prose).count());
        // Within the table, a row that starts like one is kept, so that its typos are reported.
        if prose > 0 && 2 * prose >= all && (are_prose[0] || !started) {
            note_below = note_below.or(started.then_some(number));
            continue;
        }
        if let Some(note) = note_below.filter(|_| all > 0) {
            bail!("line {note}: text in the middle of the matrix");
        }
        started |= all > 0;
        table.push((number, line));
        ensure!(table.len() <= MAX_CPUS + 1, "the matrix is beyond the limit of {MAX_CPUS} CPUs");
    }
    ensure!(started, "no latency matrix was found: expected rows of numbers");
    Ok(table)
}

fn is_prose(word: &str) -> bool {
    let is_heading = word.eq_ignore_ascii_case("cpu") || word.eq_ignore_ascii_case("core");
    !is_heading
        && !word.starts_with(|c: char| c.is_ascii_digit())
        && matches!(Cell::parse(word), Cell::Text(_))
}

fn split_cells(lines: &[(usize, &str)]) -> Result<Vec<Row>> {
    let uses = |c: u8| lines.iter().any(|(_, line)| line.as_bytes().contains(&c));
    let delimiter = [b';', b'\t', b','].into_iter().find(|&c| uses(c));

    let mut rows = Vec::new();
    let (mut comma_number, mut comma_is_decimal) = (None, false);
    for &(line, text) in lines {
        let record = match delimiter {
            None => text.split_whitespace().collect(),
            Some(delimiter) => csv::ReaderBuilder::new()
                .has_headers(false)
                .delimiter(delimiter)
                .from_reader(text.as_bytes())
                .into_records()
                .next()
                .transpose()?
                .unwrap_or_default(),
        };
        ensure!(record.len() <= MAX_CPUS + 1, "line {line}: beyond the limit of {MAX_CPUS} CPUs");
        for (field, (whole, fraction)) in
            record.iter().filter_map(|f| Some((f, f.split_once(',')?)))
        {
            comma_is_decimal |= fraction.trim().len() != 3 || whole.trim() == "0";
            comma_number.get_or_insert((line, field.to_owned()));
        }
        rows.push(Row { line, cells: record.iter().map(Cell::parse).collect() });
    }
    // Semicolons are what spreadsheets use where the comma is the decimal mark.
    comma_is_decimal |= delimiter == Some(b';');
    match comma_number {
        Some((line, number)) if !comma_is_decimal || uses(b'.') => bail!(
            "line {line}: the comma in '{number}' could mark decimals or thousands; \
             save the numbers without thousands separators and with a decimal point"
        ),
        _ => Ok(rows),
    }
}
