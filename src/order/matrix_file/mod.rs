// SPDX-License-Identifier: MIT
//! Reads latency matrices as other tools print them and as spreadsheets save them: full or
//! triangular, with or without CPU ids, with text above and below.

mod cells;

use anyhow::{Result, bail, ensure};

use self::cells::{Cell, Row};
use super::Matrix;
use crate::machine::cpu::{self, CpuId};

/// More than a second between two CPUs means that the numbers are something else.
const MAX_LATENCY_NS: f64 = 1e9;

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

    /// The number of cells up to the last that is filled.
    fn extent(&self) -> usize {
        self.cells.iter().rposition(|cell| *cell != Cell::Missing).map_or(0, |last| last + 1)
    }

    fn is_blank(&self, column: usize) -> bool {
        matches!(self.cells.get(column), None | Some(Cell::Missing | Cell::Number(0.0)))
    }
}

pub fn parse(text: &str) -> Result<Matrix> {
    let mut rows = cells::read(text)?;
    while has_margin(&rows) {
        rows.iter_mut().for_each(|row| drop(row.cells.drain(..row.cells.len().min(1))));
    }
    let (cpus, body) = match with_ids(&rows)? {
        Some(found) => found,
        None => {
            let body = square(rows.iter().map(|row| Values::of(row, 0)).collect(), None)?;
            ((0..body.len() as u32).map(CpuId).collect(), body)
        }
    };
    body.iter().try_for_each(check_values)?;
    Matrix::new(cpus, |i, j| match body[i].cells.get(j) {
        Some(&Cell::Number(ns)) => Some(ns),
        _ => None,
    })
}

/// Whether the table starts in a later column. An upper triangle's first column is empty too.
fn has_margin(rows: &[Row]) -> bool {
    let starts =
        rows.iter().filter_map(|row| row.cells.iter().position(|cell| *cell != Cell::Missing));
    starts.clone().all(|start| start > 0) && starts.enumerate().any(|(i, start)| start <= i)
}

fn check_values(row: &Values) -> Result<()> {
    for (cell, column) in row.cells.iter().zip(1..) {
        let found = match cell {
            Cell::Missing => continue,
            Cell::Number(ns) if (0.0..=MAX_LATENCY_NS).contains(ns) => continue,
            Cell::Number(ns) => format!("{ns:?}"),
            Cell::Label(id) => format!("CPU{id}"),
            Cell::Text(text) => format!("{text:.40}"),
        };
        bail!("line {}, value {column}: '{found}' is not a latency in nanoseconds", row.line);
    }
    Ok(())
}

/// The ids and the latencies, if there are ids in a header, in the first column, or in both.
fn with_ids(rows: &[Row]) -> Result<Option<(Vec<CpuId>, Vec<Values<'_>>)>> {
    let filled: Vec<_> = rows.iter().filter(|row| Values::of(row, 0).extent() > 0).collect();
    let Some((&top, below)) = filled.split_first() else { return Ok(None) };
    let corner = &top.cells[0];
    let ids = |cells: &mut dyn Iterator<Item = &Cell>| {
        let ids: Vec<_> = cells.map(Cell::as_id).collect::<Option<_>>()?;
        (!ids.is_empty() && cpu::distinct(&ids).is_ok()).then_some(ids)
    };
    let first_column = |rows: &[&Row]| ids(&mut rows.iter().map(|row| &row.cells[0]));
    let headings = &top.cells[usize::from(corner.as_id().is_none())..Values::of(top, 0).extent()];
    let header = ids(&mut headings.iter());

    if let Some(header) = &header
        && first_column(below).as_ref() == Some(header)
    {
        ensure!(
            header.contains(&CpuId(0)) || !is_symmetric_with_empty_diagonal(&filled),
            "line {} could hold CPU ids or latencies: \
                 write CPU in its first cell for ids, or 0 for latencies",
            top.line
        );
        let body = below.iter().map(|row| Values::of(row, 1)).collect();
        return Ok(Some((header.clone(), square(body, Some(header.len()))?)));
    }
    ensure!(
        !matches!(corner, Cell::Text(_)),
        "line {}: the header and the first column must list the same CPU ids",
        top.line
    );

    // Bare numbers on one side only are ids if they ascend and the rest is a matrix.
    let under_header = rows.iter().filter(|row| row.line > top.line).map(|row| Values::of(row, 0));
    let beside_column = filled.iter().map(|row| Values::of(row, 1));
    let one_sided = [
        (header.filter(|_| corner.as_id().is_some()), under_header.collect()),
        (
            first_column(&filled)
                .filter(|ids| ids[0] == CpuId(0) || matches!(corner, Cell::Label(_))),
            beside_column.collect(),
        ),
    ];
    let is_plain = rows.iter().all(|row| row.cells.len() == rows.len())
        && rows.iter().enumerate().all(|(i, row)| Values::of(row, 0).is_blank(i))
        || rows.iter().zip(1..).all(|(row, length)| {
            row.cells.len() == length && Values::of(row, 0).is_blank(length - 1)
        });
    Ok(one_sided.into_iter().find_map(|(ids, body)| {
        let ids =
            ids.filter(|ids| matches!(corner, Cell::Label(_)) || ids.is_sorted() && !is_plain)?;
        let body = square(body, Some(ids.len())).ok()?;
        Some((ids, body))
    }))
}

fn is_symmetric_with_empty_diagonal(rows: &[&Row]) -> bool {
    let cell = |i: usize, j: usize| rows[i].cells.get(j).unwrap_or(&Cell::Missing);
    (0..rows.len()).all(|i| *cell(i, i) == Cell::Missing)
        && super::matrix::pairs(rows.len())
            .all(|(i, j)| matches!(cell(i, j), Cell::Number(_)) && cell(i, j) == cell(j, i))
}

/// One row for each CPU. An empty row is a triangle's tip, or else a spreadsheet's litter.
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
    let columns = named_cpus.unwrap_or(if extent == size || width < size && extent + 1 == size {
        size
    } else {
        width
    });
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

#[cfg(test)]
mod tests {
    use super::*;

    fn lower_triangle(text: &str) -> (Vec<u32>, Vec<f64>) {
        let matrix = parse(text).unwrap_or_else(|error| panic!("{text:?}: {error:#}"));
        let ns = crate::order::matrix::pairs(matrix.size()).map(|(i, j)| matrix.ns(i, j));
        (matrix.cpus().iter().map(|cpu| cpu.0).collect(), ns.collect())
    }

    #[test]
    fn every_spelling_gives_the_same_matrix() {
        for text in [
            ",,\n10,,\n20,30.5,\n",
            "10\n20,30.5\n",
            "10,,\n20,30.5,\n",
            "0\n10 0\n20 30.5 0\n",
            ",10,20\n,,30.5\n,,\n",
            ",10,20\n,,30.5\n",
            "0,10,20\n,0,30.5\n,,0\n",
            "0,10,20\n10,0,30.5\n20,30.5,0\n",
            "0,10,20,\n10,0,30.5,\n20,30.5,0,\n",
            "1,9,20\n11,1,30.5\n20,30.5,1\n",
            "0\t10\t20\n10\t0\t30.5\n20\t30.5\t0\n",
            "Latency of host 2;;\r\n;;\r\n;;\r\n10;;\r\n\r\n20;30,5;\r\n;;\r\n",
            ",,\r10,,\r20,30.5,\r",
            "\"\",\"\",\"\"\n\"10\",,\n\"20\",\"30,5\",\n",
            ",0,1,2\n0,,,\n1,10,,\n2,20,30.5,\n",
            ",,,\n,0,10,20\n,10,0,30.5\n,20,30.5,0\n",
            "0,1,2\n,,\n10,,\n20,30.5,\n",
            "0,1,2\n0,10,20\n10,0,30.5\n20,30.5,0\n",
            "0,0,10,20\n1,10,0,30.5\n2,20,30.5,0\n",
            "from/to,CPU0,CPU1,CPU2\nCPU0,-,10,20\nCPU1,10,-,30.5\nCPU2,20,30.5,-\n",
            "Num cores: 3\n\n  0  1  2\n0\n1 10±1\n2 20±0 30.5±2\n\nMin latency: 10ns cores: (1,0)\n",
        ] {
            assert_eq!(lower_triangle(text), (vec![0, 1, 2], vec![10.0, 20.0, 30.5]), "{text:?}");
        }
    }

    #[test]
    fn ids_are_kept() {
        assert_eq!(lower_triangle("CPU 10 64\n10 0 52\n64 52 0\n"), (vec![10, 64], vec![52.0]));
    }

    #[test]
    fn a_failed_cell_costs_as_much_as_the_worst() {
        for text in
            [",,\n0,,\n20,30,\n", ",,\n,,\n20,30,\n", ",,\nNaN,,\n20,30,\n", "0\n0,0\n20,30,0\n"]
        {
            assert_eq!(lower_triangle(text).1, [30.0, 20.0, 30.0], "{text:?}");
            assert_eq!(parse(text).unwrap().failed_pairs(), 1);
        }
    }

    #[test]
    fn doubtful_files_are_refused_with_the_cause() {
        for (text, cause) in [
            ("", "no latency matrix"),
            (",\n0,\n", "no measured pair"),
            (",,\n10,,\n20,3O,\n", "line 3"),
            (",,\n10,,\n20,-3,\n", "line 3, value 2: '-3.0'"),
            (",,\n10,,\n20,inf,\n", "line 3, value 2"),
            (",,,,\n10,,,,\n20,30,,,\n", "5 columns but 3 rows"),
            ("0,1,2,3\n1,0,4,5\n", "4 columns but 2 rows"),
            ("10 20 30\n40 50\n60\n", "line 1: value 1 is on the diagonal"),
            (",,\n10,,\nsecond socket\n20,30,\n", "line 3: text in the middle"),
            (",92,66\n92,,50\n66,50,\n", "ids or latencies"),
            (",,\n\"1,234\",,\n20,30,\n", "decimals or thousands"),
            ("CPU 0 1\n0 0 5\n2 5 0\n", "the same CPU ids"),
            (&"1,".repeat(9000), "limit of 8192"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{text:.40?}: {error}");
        }
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(5000))]
        #[test]
        fn no_text_panics(text in "([0-3]|[,;\t \n\"]|\n|,|CPU|nan|x|-|±){0,24}") {
            if let Ok(matrix) = parse(&text) {
                assert!(matrix.size() == 1 || matrix.ns(1, 0) > 0.0);
            }
        }
    }
}
