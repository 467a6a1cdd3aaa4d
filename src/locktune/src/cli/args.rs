// SPDX-License-Identifier: MIT
//! The arguments that several commands take.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use locktune_system::machine::selection::{Cgroup, Selection};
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

/// The running processes to watch. The options add up.
#[derive(Args)]
#[group(id = "selected", multiple = true)]
pub struct Selected {
    /// Watch this process and its descendants; repeat it, or separate several by commas
    #[arg(long, value_name = "PID", value_delimiter = ',', value_parser = pids)]
    pid: Vec<Vec<u32>>,
    /// Watch the processes in this cgroup and below it, such as a container's
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
    /// Watch the processes of this systemd unit
    #[arg(long, value_name = "NAME")]
    unit: Vec<String>,
}

/// Parses process ids with white space between them, as `pidof` and `pgrep` print them.
fn pids(text: &str) -> Result<Vec<u32>, &'static str> {
    let pids: Result<Vec<_>, _> = text.split_whitespace().map(str::parse).collect();
    pids.ok().filter(|pids| !pids.is_empty()).ok_or("expected a process id")
}

impl Selected {
    /// Returns the selection, or `None` if no option was given.
    pub fn find(&self, machine: &Machine) -> Result<Option<Selection>> {
        let root = &machine.root;
        let pids = self.pid.iter().flatten().map(|&pid| process(machine, pid));
        let cgroups = self.cgroup.iter().map(|path| Cgroup::find(root, path));
        let units = self.unit.iter().map(|name| Cgroup::of_unit(root, name));
        let selection = Selection {
            pids: Vec::from_iter(pids.collect::<Result<BTreeSet<_>>>()?),
            cgroups: cgroups.chain(units).collect::<Result<_>>()?,
        };
        selection.require_members(root)?;
        Ok(Some(selection).filter(|selection| *selection != Selection::default()))
    }
}
