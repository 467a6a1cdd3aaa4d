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

type Labelled<'a> = (Vec<CpuId>, Vec<Values<'a>>);

fn distinct_ids<'a>(cells: impl IntoIterator<Item = &'a Cell>) -> Option<Vec<CpuId>> {
    let ids: Vec<_> = cells.into_iter().map(Cell::as_id).collect::<Option<_>>()?;
    (!ids.is_empty() && cpu::distinct(&ids).is_ok()).then_some(ids)
}

fn first_column(rows: &[&Row]) -> Option<Vec<CpuId>> {
    distinct_ids(rows.iter().map(|row| &row.cells[0]))
}

/// The ids and the latencies, if there are ids in a header, in the first column, or in both.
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
        {
            return Ok(Some((ids, body)));
        }
    }
    ensure!(
        !matches!(corner, Cell::Text(_)),
        "line {}: the header and the first column must list the same CPU ids",
        top.line
    );
    Ok(None)
}

/// Whether the rows are a square, or a lower triangle, with a blank diagonal.
fn is_complete(rows: &[Row]) -> bool {
    rows.iter().enumerate().all(|(i, row)| {
        [rows.len(), i + 1].contains(&row.cells.len()) && Values::of(row, 0).is_blank(i)
    })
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
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..proptest::test_runner::Config::with_cases(10_000)
        })]

        /// Small whole numbers are the latencies most easily taken for ids.
        #[test]
        fn a_matrix_is_read_as_written_or_refused(
            size in 2..5usize,
            values in proptest::collection::vec(2..7u32, 16),
            (lower, upper) in proptest::sample::select(vec![(true, false), (false, true), (true, true)]),
            diagonal in "0?",
            (header, column) in (proptest::bool::ANY, proptest::bool::ANY),
        ) {
            let ns = |i: usize, j: usize| values[4 * i.max(j) + i.min(j)];
            let cell = |i: usize, j: usize| match i.cmp(&j) {
                std::cmp::Ordering::Equal => diagonal.clone(),
                side if side.is_gt() && lower || side.is_lt() && upper => ns(i, j).to_string(),
                _ => String::new(),
            };
            let line = |label: String, cells: Vec<String>| {
                column.then_some(label).into_iter().chain(cells).collect::<Vec<_>>().join(",") + "\n"
            };
            let ids = header.then(|| line(String::new(), (0..size).map(|id| id.to_string()).collect()));
            let rows = (0..size).map(|i| line(i.to_string(), (0..size).map(|j| cell(i, j)).collect()));
            let text: String = ids.into_iter().chain(rows).collect();

            match parse(&text) {
                Err(error) => assert!(error.to_string().contains("ids or latencies"), "{text}: {error}"),
                Ok(_) => {
                    let written = crate::order::matrix::pairs(size).map(|(i, j)| ns(i, j).into());
                    assert_eq!(lower_triangle(&text), ((0..size as u32).collect(), written.collect()), "{text}");
                }
            }
        }

        #[test]
        fn no_text_panics(text in "([0-3]|[,;\t \n\"]|\n|,|CPU|nan|x|-|±){0,24}") {
            if let Ok(matrix) = parse(&text) {
                assert!(matrix.size() == 1 || matrix.ns(1, 0) > 0.0);
            }
        }
    }
}
