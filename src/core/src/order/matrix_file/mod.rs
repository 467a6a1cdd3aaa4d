// SPDX-License-Identifier: MIT
//! Reads latency matrices as other tools print them and as spreadsheets save them.
//!
//! [`blocks`] finds the tables in a text, and [`rows`] splits their lines. Each table is then read
//! as a [`pair_list`] or as a [`grid`], and this file makes one matrix of them all. What could be
//! read in two ways is refused, and whatever is converted or left out gets a note.

mod blocks;
mod cells;
mod grid;
mod other_tables;
mod pair_list;
mod rows;
mod table;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};

use self::blocks::{Block, Layout};
use self::table::Table;
use super::Matrix;

/// The result of reading a matrix file.
pub struct Reading {
    pub matrix: Matrix,
    /// What the user should know about how the text was read.
    pub notes: Vec<String>,
}

/// Reads a latency matrix from a text in any of the supported layouts.
pub fn read(text: &str) -> Result<Reading> {
    let mut notes = Vec::new();
    let blocks = wanted(blocks::find(text)?, &mut notes);
    let runs = runs(&blocks);
    let first = runs[0].table;
    for Run { table, .. } in &runs[1..] {
        ensure!(table.is_named_repeat() || table.is_titled_like(first), table.stray_text());
    }

    let mut sum = runs[0].read(&mut notes)?;
    for run in &runs[1..] {
        let table = run.read(&mut notes)?;
        // Without ids, tables under "socket 0" and "socket 1" could describe different CPUs.
        ensure!(run.table.is_named_repeat() || table.has_ids, run.table.stray_text());
        ensure!(
            table.cpus == sum.cpus,
            "line {}: a second matrix, of other CPUs than the first; keep only one in the file",
            run.table.first_line()
        );
        sum.add_all(&table);
    }
    if runs.len() > 1 {
        notes.push(format!(
            "the file has {} matrices of the same CPUs; their mean is used",
            runs.len()
        ));
    }
    notes.dedup();
    Ok(Reading { matrix: sum.into_matrix()?, notes })
}

/// Leaves out the blocks that repeat the matrix in another form, or measure something else.
fn wanted<'a>(mut blocks: Vec<Block<'a>>, notes: &mut Vec<String>) -> Vec<Block<'a>> {
    if blocks.iter().any(|block| block.layout != Layout::RoundTrips) {
        blocks.retain(|block| block.layout != Layout::RoundTrips);
    }
    // core-to-core-latency's first benchmark is the one that is like a lock's handover.
    let lowest = blocks.iter().filter_map(|block| block.benchmark).min();
    let count = blocks.len();
    blocks.retain(|block| block.benchmark.is_none() || block.benchmark == lowest);
    if let Some(number) = lowest.filter(|_| blocks.len() < count) {
        notes.push(format!("the file has several benchmarks; only number {number} is used"));
    }
    blocks
}

/// One measurement of all the pairs.
struct Run<'a> {
    table: &'a Block<'a>,
    /// The CSV that `core-to-core-latency --csv` prints below its table. It has more digits, but no
    /// CPU ids.
    csv: Option<&'a Block<'a>>,
}

fn runs<'a>(blocks: &'a [Block<'a>]) -> Vec<Run<'a>> {
    let mut runs = Vec::<Run>::new();
    for block in blocks {
        match runs.last_mut() {
            Some(Run { table, csv: csv @ None })
                if table.layout == Layout::WithErrors && block.is_plain_csv() =>
            {
                *csv = Some(block);
            }
            _ => runs.push(Run { table: block, csv: None }),
        }
    }
    runs
}

impl Run<'_> {
    fn read(&self, notes: &mut Vec<String>) -> Result<Table> {
        let table = read_block(self.table, notes)?;
        let Some(block) = self.csv else { return Ok(table) };
        let csv = read_block(block, notes)?;
        if csv.rounds_to(&table) {
            return Ok(csv.with_cpus_of(table));
        }
        let line = block.first_line();
        notes.push(format!(
            "line {line}: this CSV differs from the table above it, and is not used"
        ));
        Ok(table)
    }
}

fn read_block(block: &Block, notes: &mut Vec<String>) -> Result<Table> {
    match pair_list::read(block, notes)? {
        Some(table) => Ok(table),
        None => grid::read(block, notes),
    }
}
