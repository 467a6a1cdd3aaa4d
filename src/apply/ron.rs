// SPDX-License-Identifier: MIT
//! Talks to the RON module through its files in `/proc`. `kernel/ron/config.c` and `stats.c` are
//! the other end.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::resolve::{Selector, Target};
use crate::machine::Sysroot;
use crate::machine::cpu::{self, CpuId};

pub const MODULE: &str = "locktune_ron";

// The limits in kernel/ron/internal.h.
pub const MAX_LOCKS: usize = 64;
pub const MAX_RANGES: usize = 256;
pub const MAX_NAME_BYTES: usize = 127;

pub fn config_text(target: &Target) -> String {
    let mut lines = vec![format!("order {}", cpu::format_ring(&target.order))];
    for (name, selector) in &target.locks {
        lines.push(format!("lock {name}"));
        match selector {
            Selector::Task => lines.push(format!("task {name}")),
            Selector::Address(at) => lines.push(format!("address {:x} {:x}", at.start, at.end)),
            Selector::Callers(all) => {
                lines.extend(all.iter().map(|at| format!("caller {:x} {:x}", at.start, at.end)))
            }
        }
    }
    lines.join("\n")
}

/// The configuration in force, as it was written; empty if there is none.
pub fn read_config(root: &Sysroot) -> Result<String> {
    root.read(format!("proc/{MODULE}/config"))
}

/// Whether a lock has fallen back to stock because its kernel module was unloaded.
pub fn has_lapsed(root: &Sysroot) -> Result<bool> {
    Ok(Counters::read(root)?.is_some_and(|counters| counters.locks.iter().any(|lock| lock.gone)))
}

pub fn write_config(root: &Sysroot, text: &str) -> Result<()> {
    // The module takes one write as one whole configuration.
    let file = File::options().write(true).open(root.path(format!("proc/{MODULE}/config")));
    let written = file
        .and_then(|mut file| file.write(text.as_bytes()))
        .context("the module refused the plan")?;
    ensure!(written == text.len(), "the module took only part of the plan");
    Ok(())
}

/// Timed grants from one CPU to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub samples: u64,
    pub total_ns: u64,
}

impl Cost {
    pub fn mean_ns(self) -> Option<f64> {
        crate::stats::mean(self.total_ns, self.samples).map(crate::stats::rounded)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LockCounters {
    pub name: String,
    /// The kernel module that held the lock was unloaded.
    pub gone: bool,
    pub handovers: u64,
    pub ordered: u64,
    pub collisions: u64,
    pub cost: Cost,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PairCounters {
    pub from: CpuId,
    pub to: CpuId,
    pub cost: Cost,
}

/// Totals since the configuration was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub order: Vec<CpuId>,
    pub nested: u64,
    pub locks: Vec<LockCounters>,
    pub pairs: Vec<PairCounters>,
}

struct Record<'a>(HashMap<&'a str, &'a str>);

impl Record<'_> {
    fn get<T: FromStr>(&self, key: &str) -> Result<T> {
        self.0
            .get(key)
            .and_then(|value| value.parse().ok())
            .with_context(|| format!("the module reports no {key}"))
    }

    fn cost(&self) -> Result<Cost> {
        Ok(Cost { samples: self.get("samples")?, total_ns: self.get("total_ns")? })
    }
}

impl Counters {
    /// `None` unless the module is loaded.
    pub fn read(root: &Sysroot) -> Result<Option<Self>> {
        let mut text = String::new();
        for file in ["stats", "pairs"] {
            match std::fs::read_to_string(root.path(format!("proc/{MODULE}/{file}"))) {
                Ok(part) => text += &part,
                // A file that is removed while open gives EIO.
                Err(error)
                    if error.kind() == ErrorKind::NotFound
                        || error.raw_os_error() == Some(libc::EIO) =>
                {
                    return Ok(None);
                }
                Err(error) => return Err(error).context("cannot read the module's counters"),
            }
        }
        Self::parse(&text).map(Some)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut counters = Self::default();
        for (kind, fields) in text.lines().filter_map(|line| line.split_once(' ')) {
            let record =
                Record(fields.split(' ').filter_map(|field| field.split_once('=')).collect());
            match kind {
                "ring" => {
                    let order: String = record.get("order")?;
                    counters.order = order
                        .split(',')
                        .map(|id| id.parse().map(CpuId))
                        .collect::<Result<_, _>>()?;
                    counters.nested = record.get("nested")?;
                }
                "lock" => counters.locks.push(LockCounters {
                    name: record.get("name")?,
                    gone: record.get::<u8>("gone")? != 0,
                    handovers: record.get("handovers")?,
                    ordered: record.get("ordered")?,
                    collisions: record.get("collisions")?,
                    cost: record.cost()?,
                }),
                "pair" => counters.pairs.push(PairCounters {
                    from: CpuId(record.get("from")?),
                    to: CpuId(record.get("to")?),
                    cost: record.cost()?,
                }),
                _ => {}
            }
        }
        Ok(counters)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limits_are_the_modules() {
        let header = include_str!("../../kernel/ron/internal.h");
        let defined = |name| {
            header
                .lines()
                .find_map(|line| line.strip_prefix(&format!("#define {name}"))?.trim().parse().ok())
        };
        assert_eq!(
            ["RON_MAX_LOCKS", "RON_MAX_RANGES", "RON_MAX_NAME"].map(defined),
            [MAX_LOCKS, MAX_RANGES, MAX_NAME_BYTES].map(Some)
        );
    }
}
