// SPDX-License-Identifier: MIT
//! Recognises and refuses tables that look like latencies between CPUs in nanoseconds, but hold
//! something else.

use anyhow::{Result, bail, ensure};

const ADVICE: &str =
    "a ring needs the latency between each pair of CPUs, which locktune probe measures";
const NODE_WORDS: [&str; 4] = ["numa", "node", "nodes", "socket"];
const OTHER_UNITS: [&str; 10] =
    ["cycles", "clocks", "ticks", "ps", "us", "µs", "usec", "microseconds", "ms", "milliseconds"];

/// Returns the error for a table of latencies between NUMA nodes or sockets.
pub fn of_nodes(line: usize) -> anyhow::Error {
    anyhow::anyhow!("line {line}: this table is of NUMA nodes or sockets, not of CPUs; {ADVICE}")
}

/// Returns the error for a table of NUMA node distances.
pub fn of_distances(line: usize) -> anyhow::Error {
    anyhow::anyhow!(
        "line {line}: these are NUMA node distances, which are relative and not nanoseconds; {ADVICE}"
    )
}

pub fn names_nodes(word: &str) -> bool {
    NODE_WORDS.contains(&word.trim_end_matches(|c: char| c.is_ascii_digit()))
}

/// Splits a line that is already in lower case into words. Digits stay with the letters before
/// them.
pub fn words(lower_case: &str) -> impl Iterator<Item = &str> {
    lower_case.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Refuses a title or a header that shows a table of NUMA nodes, as Intel's `mlc`, `numactl` and
/// `lstopo` print. A title such as "on NUMA node 0" is accepted.
pub fn check_heading(line: usize, text: &str) -> Result<()> {
    let text = format!("{text:.200}").to_lowercase();
    let words: Vec<_> = words(&text).collect();
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let numbers = words.iter().filter(|word| word.ends_with(|c: char| c.is_ascii_digit())).count();
    let is_header = numbers > 1
        && words.iter().any(|word| names_nodes(word))
        && words.iter().all(|word| {
            names_nodes(word) || is_number(word) || ["writer", "from", "to"].contains(word)
        });
    if text.contains("node distances") || text.contains("numalatency") {
        bail!(of_distances(line));
    }
    ensure!(!is_header && words != ["numa", "node"], of_nodes(line));
    Ok(())
}

/// Refuses a title that gives another unit, as in "Latency (cycles)" or "in microseconds".
pub fn check_title(line: usize, title: &str) -> Result<()> {
    let title = format!("{title:.200}").to_lowercase();
    let words: Vec<_> = words(&title).collect();
    let is_given = |unit: &&&str| {
        title.contains(&format!("({unit})"))
            || unit.len() > 3 && words.windows(2).any(|pair| pair == ["in", **unit])
    };
    check_unit(line, OTHER_UNITS.iter().find(is_given).copied())
}

/// Refuses the heading of a column of latencies in another unit, or of round trips.
pub fn check_column(line: usize, heading: &str) -> Result<()> {
    ensure!(
        !heading.contains("round") && !heading.contains("rtt"),
        "line {line}: these are round trips; halve them to get one-way latencies"
    );
    let is_given = |unit: &&&str| match unit.len() {
        ..=3 => words(heading).any(|word| word == **unit),
        _ => heading.contains(**unit),
    };
    check_unit(line, OTHER_UNITS.iter().find(is_given).copied())
}

fn check_unit(line: usize, other_unit: Option<&str>) -> Result<()> {
    match other_unit {
        Some(unit) => {
            bail!("line {line}: the latencies are in {unit}; convert them to nanoseconds")
        }
        None => Ok(()),
    }
}
