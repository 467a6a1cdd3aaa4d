// SPDX-License-Identifier: MIT
//! Splits a block's lines into rows of cells.

use anyhow::{Result, bail, ensure};

use super::blocks::{Block, Layout};
use super::cells::{Cell, ERROR_MARKS, Row, extent, round_trip};
use crate::cpu::MAX_CPUS;

/// Splits one of the block's lines, or its title, into fields. It stops one field past the limit on
/// CPUs.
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
