// SPDX-License-Identifier: MIT
//! The arguments that several commands take.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use locktune_system::machine::{Machine, processes};

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Makes a parser for a whole number from `least` to `most`, inclusive.
pub fn within(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    (least..=most).into()
}

/// Parses a time from 10 ms to a week. A number without a unit is in seconds.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 0.001), ("s", 1.0), ("min", 60.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let read = |(unit, size)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * size);
    let number = units.into_iter().find_map(read);
    let seconds = number.filter(|seconds| (0.01..=604_800.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected seconds, from 0.01 to 604800, or a time such as 5m")
}

/// Returns the id of the running process that the process or thread `pid` belongs to.
pub fn process(machine: &Machine, pid: u32) -> Result<u32> {
    processes::running(&machine.root, pid).with_context(|| format!("there is no process {pid}"))
}
