// SPDX-License-Identifier: MIT
//! Reads a table with a row and a column for each CPU: full or triangular, with or without ids.

use anyhow::{Result, bail, ensure};

use super::blocks::Block;
use super::cells::{self, Cell, Row};
use super::table::Table;
use super::{other_tables, rows};
use crate::cpu::{self, CpuId, MAX_CPUS};
use crate::order::matrix::pairs;

/// How many more rows than columns a table may have, or the reverse. It allows for the ids, and for
/// the empty row or column of a triangle.
const MAX_OVERHANG: usize = 3;
/// What firmware gives as the distance from a NUMA node to itself.
const LOCAL_DISTANCE: f64 = 10.0;

/// The part of a row that holds latencies.
#[derive(Clone, Copy, Default)]
struct Values<'a> {
    line: usize,
    cells: &'a [Cell],
}

impl<'a> Values<'a> {
    fn of(row: &'a Row, skipped: usize) -> Self {
        Self { line: row.line, cells: row.cells.get(skipped..).unwrap_or_default() }
    }

    fn extent(&self) -> usize {
        cells::extent(self.cells)
    }

    fn is_blank(&self, column: usize) -> bool {
        matches!(self.cells.get(column), None | Some(Cell::Missing | Cell::Number(0.0)))
    }
}

/// Reads a block as a grid, and adds to `notes` what the user should know about it.
pub fn read(block: &Block, notes: &mut Vec<String>) -> Result<Table> {
    if let Some((line, title)) = &block.title {
        other_tables::check_title(*line, title)?;
    }
    let mut rows = rows_of(block)?;
    while has_margin(&rows) {
        rows.iter_mut().for_each(|row| drop(row.cells.drain(..row.cells.len().min(1))));
    }
    if block.delimiter.is_none() {
        restore_blank_diagonal(&mut rows);
    }
    let labelled = if starts_with_diagonal_mark(block, &rows) { None } else { with_ids(&rows)? };
    let has_ids = labelled.is_some();
    let (cpus, body) = match labelled {
        Some(found) => found,
        None => {
            let body = square(rows.iter().map(|row| Values::of(row, 0)).collect(), None)?;
            ((0..body.len() as u32).map(CpuId).collect(), body)
        }
    };

    let mut table = Table::new(cpus, has_ids);
    for (i, row) in body.iter().enumerate() {
        for (j, cell) in row.cells.iter().enumerate() {
            table.add(i, j, cell.as_latency(row.line, j)?);
        }
    }
    ensure!(!are_node_distances(&body), other_tables::of_distances(block.first_line()));
    if body.iter().enumerate().any(|(i, row)| !row.is_blank(i)) {
        notes.push(
            "the diagonal is not empty, and is ignored; check that the rows are CPUs, and not NUMA \
             nodes"
                .into(),
        );
    }
    Ok(table)
}

/// Parses a block's rows. A table that is far from square is refused before its cells take any
/// memory.
fn rows_of(block: &Block) -> Result<Vec<Row>> {
    let (height, mut rows) = (block.filled_lines, Vec::new());
    ensure!(height <= MAX_CPUS + 1, "the matrix is beyond the limit of {MAX_CPUS} CPUs");
    ensure!(
        height <= block.max_cells + MAX_OVERHANG,
        "line {}: the matrix has {height} rows but fewer columns; if the file has several \
         matrices, keep only one",
        block.first_line()
    );
    rows::each_row(block, |row| {
        let filled = row.cells.iter().filter(|cell| **cell != Cell::Missing).count();
        ensure!(
            filled <= height + MAX_OVERHANG,
            "line {}: the matrix has {filled} columns but {height} rows; are rows missing?",
            row.line
        );
        ensure!(rows.len() <= MAX_CPUS, "the matrix is beyond the limit of {MAX_CPUS} CPUs");
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

/// Puts back the blank diagonal of a table whose cells are separated by spaces, where a blank cell
/// leaves no trace. core-to-core-latency prints such a diagonal when it measures both directions:
/// each row then has its id, and one value fewer than there are CPUs.
fn restore_blank_diagonal(rows: &mut [Row]) {
    let Some((header, below)) = rows.split_first_mut() else { return };
    let ids =
        &header.cells[usize::from(header.cell(0).as_id().is_none()).min(header.cells.len())..];
    let lacks_one = |(row, id): (&Row, &Cell)| row.cells.len() == ids.len() && row.cell(0) == id;
    if ids.len() > 1 && below.len() == ids.len() && below.iter().zip(ids).all(lacks_one) {
        below.iter_mut().zip(1..).for_each(|(row, column)| row.cells.insert(column, Cell::Missing));
        if header.cell(0).as_id().is_some() {
            header.cells.insert(0, Cell::Missing);
        }
    }
}

/// Whether the first cell is the `x` of a diagonal, as clamchowder's tools print it, and the rest
/// of its row is latencies. Such a row can look just like a header.
fn starts_with_diagonal_mark(block: &Block, rows: &[Row]) -> bool {
    let Some(top) = rows.iter().find(|row| cells::extent(&row.cells) > 0) else { return false };
    let is_marked = |(line, text): (usize, std::borrow::Cow<str>)| {
        line == top.line && text.trim_start_matches(cells::SEPARATORS).starts_with(['x', 'X'])
    };
    *top.cell(0) == Cell::Missing
        && top.cells[1..].iter().all(|cell| match cell {
            Cell::Number(ns) => *ns > 0.0,
            other => *other == Cell::Missing,
        })
        && block.lines().take_while(|(line, _)| *line <= top.line).any(is_marked)
}

/// Whether the numbers are like those in `/sys/devices/system/node/*/distance`.
fn are_node_distances(body: &[Values]) -> bool {
    let is_distance = |is_local: bool, cell: &Cell| match *cell {
        Cell::Number(distance) if is_local => distance == LOCAL_DISTANCE,
        Cell::Number(distance) => distance > LOCAL_DISTANCE && distance.fract() == 0.0,
        _ => false,
    };
    let has_distances = |(i, row): (usize, &Values)| {
        (0..body.len()).all(|j| row.cells.get(j).is_some_and(|cell| is_distance(i == j, cell)))
    };
    body.len() > 1 && body.iter().enumerate().all(has_distances)
}

/// Whether the table has an empty column on its left. The empty first column of an upper triangle
/// does not count.
fn has_margin(rows: &[Row]) -> bool {
    let starts =
        rows.iter().filter_map(|row| row.cells.iter().position(|cell| *cell != Cell::Missing));
    starts.clone().all(|start| start > 0) && starts.enumerate().any(|(i, start)| start <= i)
}

type Labelled<'a> = (Vec<CpuId>, Vec<Values<'a>>);

fn distinct_ids<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Option<Vec<CpuId>> {
    let ids: Vec<_> = cells.into_iter().map(Cell::as_id).collect::<Option<_>>()?;
    (!ids.is_empty() && cpu::distinct(&ids).is_ok()).then_some(ids)
}

fn first_column(rows: &[&Row]) -> Option<Vec<CpuId>> {
    distinct_ids(rows.iter().map(|row| &row.cells[0]))
}

/// Separates the CPU ids from the latencies. The ids can be in a header, in the first column, or in
/// both. Returns `None` if there are none.
fn with_ids(rows: &[Row]) -> Result<Option<Labelled<'_>>> {
    let filled: Vec<_> = rows.iter().filter(|row| Values::of(row, 0).extent() > 0).collect();
    let Some((&top, below)) = filled.split_first() else { return Ok(None) };
    let corner = &top.cells[0];
    let header = distinct_ids(
        &top.cells[usize::from(corner.as_id().is_none())..Values::of(top, 0).extent()],
    );
    // A lone number is a small matrix's first latency, not a list of ids.
    let header = header.filter(|ids| ids.len() > 1 || matches!(corner, Cell::Text(_)));

    if let Some(header) = header.as_ref().filter(|_| header == first_column(below)) {
        ensure!(
            header.contains(&CpuId(0)) || !is_symmetric_with_empty_diagonal(&filled),
            "line {} could hold CPU ids or latencies: \
             write CPU in its first cell for ids, or 0 for latencies",
            top.line
        );
        let body = below.iter().map(|row| Values::of(row, 1)).collect();
        return Ok(Some((header.clone(), square(body, Some(header.len()))?)));
    }

    // A table that was cut short must not pass for a smaller one without its first column.
    if let Some((header, column)) = header.as_ref().zip(first_column(below))
        && column.len() > 1
        && header.starts_with(&column)
    {
        bail!(
            "line {}: the header lists {} CPUs, but there are only {} rows; was it cut short?",
            top.line,
            header.len(),
            column.len()
        );
    }

    // Ids on one side only are believed if the rest is a matrix. Bare numbers must also ascend,
    // and must not be the edge of a matrix that is complete as it stands.
    let believable = |ids: &Vec<CpuId>| match corner {
        Cell::Label(_) => true,
        Cell::Number(_) => ids.is_sorted() && !is_complete(rows),
        Cell::Missing | Cell::Text(_) => false,
    };
    let under_header = rows.iter().filter(|row| row.line > top.line).map(|row| Values::of(row, 0));
    let beside_column = filled.iter().map(|row| Values::of(row, 1));
    let column =
        first_column(&filled).filter(|ids| ids[0] == CpuId(0) || matches!(corner, Cell::Label(_)));
    for (ids, body) in [(header, under_header.collect()), (column, beside_column.collect())] {
        if let Some(ids) = ids.filter(believable)
            && let Ok(body) = square(body, Some(ids.len()))
            && (ids[0] == CpuId(0) || matches!(corner, Cell::Label(_)) || body[0].is_blank(0))
        {
            return Ok(Some((ids, body)));
        }
    }
    if let Cell::Text(text) = corner {
        bail!(
            "line {}: '{text:.40}' is not a latency; if it starts a header, the header and the first \
             column must list the same CPU ids",
            top.line
        );
    }
    Ok(None)
}

/// Whether the rows are a square, or a lower triangle, with a blank diagonal.
fn is_complete(rows: &[Row]) -> bool {
    rows.iter().enumerate().all(|(i, row)| {
        [rows.len(), i + 1].contains(&row.cells.len()) && Values::of(row, 0).is_blank(i)
    })
}

fn is_symmetric_with_empty_diagonal(rows: &[&Row]) -> bool {
    let cell = |i: usize, j: usize| rows[i].cell(j);
    (0..rows.len()).all(|i| *cell(i, i) == Cell::Missing)
        && pairs(rows.len())
            .all(|(i, j)| matches!(cell(i, j), Cell::Number(_)) && cell(i, j) == cell(j, i))
}

/// Returns exactly one row for each CPU. An empty row is kept or added as the tip of a triangle,
/// and is otherwise dropped as a spreadsheet's padding.
fn square(mut rows: Vec<Values<'_>>, named_cpus: Option<usize>) -> Result<Vec<Values<'_>>> {
    let width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    let extent = rows.iter().map(Values::extent).max().unwrap_or(0);
    let blank_diagonal = |rows: &[Values]| rows.iter().enumerate().all(|(i, row)| row.is_blank(i));

    if rows.len() != named_cpus.unwrap_or(width) || !blank_diagonal(&rows) {
        rows.retain(|row| row.extent() > 0);
        let is_lower = rows.iter().enumerate().all(|(i, row)| row.extent() <= i + 1);
        let is_upper = rows.iter().enumerate().all(|(i, row)| row.is_blank(i) && row.is_blank(0));
        if is_lower && !blank_diagonal(&rows) {
            rows.insert(0, Values::default());
        } else if is_upper && rows.last().is_some_and(|last| !last.is_blank(rows.len())) {
            rows.push(Values::default());
        }
    }

    let size = rows.len();
    // Spare separators may follow a full matrix, and a lower triangle need not be padded.
    let fits = extent == size || width + 1 == size;
    let columns = named_cpus.unwrap_or(if fits { size } else { width });
    let hint = if columns > size {
        "; are rows missing, or do lines end in a spare separator?"
    } else {
        ""
    };
    ensure!(size == columns, "the matrix has {columns} columns but {size} rows{hint}");
    // Some tools time a CPU against itself, but then they fill every cell.
    let is_full = rows.iter().all(|row| row.extent() == size);
    for (i, row) in rows.iter().enumerate() {
        ensure!(row.extent() <= size, "line {}: {} values for {size} CPUs", row.line, row.extent());
        ensure!(
            is_full || row.is_blank(i),
            "line {}: value {} is on the diagonal and should be empty or 0",
            row.line,
            i + 1
        );
    }
    Ok(rows)
}
