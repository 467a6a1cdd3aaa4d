// SPDX-License-Identifier: MIT
//! Reads a list with a row for each pair: two CPUs, and the latency between them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::blocks::{Block, Layout};
use super::cells::{self, Cell, Row, extent};
use super::other_tables::{self, words};
use super::rows;
use super::table::Table;
use crate::cpu::{CpuId, CpuSet, MAX_CPUS};

/// The number of rows that decide whether a block is a list. It is more than a list has columns.
const ROWS_JUDGED: usize = 24;
const ID_WORDS: [&str; 12] =
    ["i", "j", "a", "b", "from", "to", "src", "dst", "source", "target", "sender", "receiver"];
/// The words that mark a column of latencies. If there are several such columns, the one with the
/// earliest of these words in its heading is used.
const LATENCY_WORDS: [&str; 6] = ["median", "p50", "mean", "av", "lat", "ns"];

#[derive(Clone, Copy)]
struct Columns {
    ids: [usize; 2],
    latency: usize,
    count: usize,
}

impl Columns {
    /// Returns the layout of two ids and a latency, after `margin` empty columns.
    fn plain(margin: usize) -> Self {
        Self { ids: [margin, margin + 1], latency: margin + 2, count: margin + 3 }
    }

    fn named(headings: &[String]) -> Option<Self> {
        let is_latency =
            |heading: &str, start: &str| words(heading).any(|of| of.starts_with(start));
        let is_id = |heading: &str| {
            !LATENCY_WORDS.iter().any(|start| is_latency(heading, start))
                && (heading.contains("cpu")
                    || heading.contains("core")
                    || ID_WORDS.contains(&heading))
        };
        let mut ids = (0..headings.len()).filter(|&column| is_id(&headings[column]));
        let ids = [ids.next()?, ids.next()?];
        let latency = (LATENCY_WORDS.iter())
            .find_map(|start| headings.iter().position(|heading| is_latency(heading, start)))?;
        // A header such as `latency,CPU0,CPU1` belongs to a matrix, and not to a list.
        let heads_matrix = latency < ids[0] && Cell::parse(&headings[ids[0]]).as_id().is_some();
        (!heads_matrix).then_some(Self { ids, latency, count: headings.len() })
    }

    fn pair(&self, row: &Row) -> Option<[CpuId; 2]> {
        let [a, b] = self.ids.map(|column| row.cell(column).as_id());
        Some([a?, b?]).filter(|_| extent(&row.cells) <= self.count)
    }
}

/// A line that names the columns, in lower case.
struct Header {
    line: usize,
    headings: Vec<String>,
}

impl Header {
    /// Finds a block's header. It is the first row if that has no numbers, or else a title with a
    /// field for each column.
    fn of(block: &Block, first: &Row) -> Result<Option<Self>> {
        let has = |kind: fn(&Cell) -> bool| first.cells.iter().any(kind);
        let is_header = has(|cell| matches!(cell, Cell::Text(_)))
            && !has(|cell| matches!(cell, Cell::Number(_)));
        let found = match is_header {
            true => block.lines().find(|(line, _)| *line == first.line),
            false => block.title.as_ref().map(|(line, text)| (*line, text.into())),
        };
        let Some((line, text)) = found else { return Ok(None) };
        let headings: Vec<_> =
            rows::fields(block, &text)?.iter().map(|field| field.trim().to_lowercase()).collect();
        Ok((headings.len() == first.cells.len()).then_some(Self { line, headings }))
    }

    fn check(&self, columns: Columns) -> Result<()> {
        let heading = |column: usize| self.headings.get(column).map_or("", String::as_str);
        let names_nodes = |&column: &usize| words(heading(column)).any(other_tables::names_nodes);
        ensure!(!columns.ids.iter().all(names_nodes), other_tables::of_nodes(self.line));
        other_tables::check_column(self.line, heading(columns.latency))
    }
}

/// Whether the rows are a list. A few rows of three numbers could also be a matrix.
fn is_list(rows: &[Row], columns: Columns) -> bool {
    let Some(pairs) = rows.iter().map(|row| columns.pair(row)).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let latency = |row: &Row| match *row.cell(columns.latency) {
        Cell::Number(ns) => ns,
        _ => 0.0,
    };
    let margin = columns.ids[0].min(columns.latency);
    if rows.iter().all(|row| latency(row) == 0.0) {
        return false;
    } else if rows.len() > columns.count - margin + 1 {
        return true;
    }

    let cell = |i: usize, j: usize| rows[i].cell(margin + j);
    let is_square = rows.len() == columns.count - margin;
    let is_symmetric =
        crate::order::matrix::pairs(rows.len()).all(|(i, j)| cell(i, j) == cell(j, i));
    let has_blank_diagonal =
        (0..rows.len()).all(|i| matches!(cell(i, i), Cell::Missing | Cell::Number(0.0)));
    if is_square && (is_symmetric || has_blank_diagonal) {
        return false;
    }
    let cpus = CpuSet::from_iter(pairs.iter().flatten().copied()).len();
    let distinct: BTreeSet<_> =
        pairs.iter().filter(|[a, b]| a != b).map(|[a, b]| (a.min(b), a.max(b))).collect();
    let has_every_pair = cpus > 1 && distinct.len() == cpus * (cpus - 1) / 2;
    // The last cell of a matrix is on its diagonal, and so is not the largest of its row.
    let ends_high = rows.last().zip(pairs.last()).is_some_and(|(row, ids)| {
        columns.count - margin == 3 && ids.iter().all(|id| f64::from(id.0) < latency(row))
    });
    has_every_pair || ends_high
}

/// Whether a line has several error marks, as in `9±0 20±1`. Such a line belongs to a grid, because
/// a list has one latency on each line.
fn has_several_errors(line: &str) -> bool {
    cells::ERROR_MARKS.iter().flat_map(|mark| line.matches(mark)).nth(1).is_some()
}

/// Reads a block as a list of pairs, or returns `None` if it is not one.
pub fn read(block: &Block, notes: &mut Vec<String>) -> Result<Option<Table>> {
    let mut rows = rows::first_rows(block, ROWS_JUDGED)?;
    let Some(first) = rows.first() else { return Ok(None) };
    let header = Header::of(block, first)?;
    let header_line = header.as_ref().map(|header| header.line);
    rows.retain(|row| Some(row.line) != header_line);

    let starts = rows.iter().filter_map(|row| row.cells.iter().position(|of| *of != Cell::Missing));
    let named = header.as_ref().and_then(|header| Columns::named(&header.headings));
    let columns = named.unwrap_or(Columns::plain(starts.min().unwrap_or(0)));
    let is_round_trips = block.layout == Layout::RoundTrips;
    let is_grid = named.is_none()
        && block.lines().take(ROWS_JUDGED).any(|(_, line)| has_several_errors(&line));
    if is_grid || !is_round_trips && !is_list(&rows, columns) {
        return Ok(None);
    }

    match (&header, &block.title) {
        (Some(header), _) => header.check(columns)?,
        (None, Some((line, title))) => other_tables::check_title(*line, title)?,
        (None, None) => {}
    }
    if let Some(Header { headings, .. }) = header.filter(|_| named.is_some() && columns.count > 3) {
        notes
            .push(format!("the latencies are those in the column '{}'", headings[columns.latency]));
    }
    if is_round_trips {
        notes.push("lines such as '0 to 1: 80 ns' are round trips, and were halved".into());
    }
    gather(block, columns, header_line, if is_round_trips { 0.5 } else { 1.0 }).map(Some)
}

/// Collects the list's latencies, multiplied by `scale`. A pair that is listed several times, or in
/// both directions, gets its mean.
fn gather(
    block: &Block,
    columns: Columns,
    header_line: Option<usize>,
    scale: f64,
) -> Result<Table> {
    let each_pair = |visit: &mut dyn FnMut([CpuId; 2], f64)| {
        rows::each_row(block, |row| {
            let line = row.line;
            if extent(&row.cells) == 0 || Some(line) == header_line {
                return Ok(());
            }
            let pair = (columns.pair(&row))
                .with_context(|| format!("line {line}: expected two CPU ids and a latency"))?;
            if let Some(cpu) = pair.iter().find(|cpu| cpu.0 as usize >= MAX_CPUS) {
                bail!("line {line}: CPU {cpu} is beyond the limit of {MAX_CPUS} CPUs");
            }
            visit(pair, row.cell(columns.latency).as_latency(line, columns.latency)?);
            Ok(())
        })
    };

    let (mut cpus, mut listed) = (CpuSet::new(), BTreeSet::new());
    each_pair(&mut |[a, b], _| {
        cpus.extend([a, b]);
        listed.extend((a != b).then_some((a.min(b), a.max(b))));
    })?;
    let all = cpus.len() * (cpus.len() - 1) / 2;
    ensure!(
        2 * listed.len() > all,
        "line {}: this looks like a list of two CPUs and a latency on each line, but it has only {} \
         of the {all} pairs of its {} CPUs",
        block.first_line(),
        listed.len(),
        cpus.len()
    );

    let cpus = Vec::from_iter(cpus);
    let mut table = Table::new(cpus.clone(), true);
    let index = |cpu| cpus.binary_search(&cpu).expect("the first pass saw every CPU");
    each_pair(&mut |[a, b], ns| table.add(index(a), index(b), scale * ns))?;
    Ok(table)
}
