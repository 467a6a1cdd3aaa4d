// SPDX-License-Identifier: MIT
//! Formats the output of `topology` and `doctor`.

use locktune_core::format::{or_dash, printable, table};
use locktune_core::topology::Topology;
use locktune_system::check::Check;

pub fn topology(topology: &Topology) -> String {
    let rows = topology.cpus.iter().map(|cpu| {
        [Some(cpu.id.0), Some(cpu.core), cpu.llc, cpu.node, cpu.package]
            .map(|id| or_dash(id, |id| id.to_string()))
    });
    format!(
        "{}\n{}",
        topology.describe(),
        table([">CPU", ">CORE", ">LLC", ">NODE", ">PACKAGE"], rows)
    )
}

pub fn checks(checks: &[Check]) -> String {
    let line = |check: &Check| match check.problem.as_ref().zip(check.fix.as_ref()) {
        None => format!("ok       {}\n", check.name),
        Some((problem, fix)) => {
            format!(
                "MISSING  {}, for {}\n         {}\n         fix: {}\n",
                check.name,
                check.needed_for,
                printable(problem),
                printable(fix)
            )
        }
    };
    let note = |check: &Check| check.note.map(|note| format!("         note: {note}\n"));
    checks.iter().map(|check| line(check) + &note(check).unwrap_or_default()).collect()
}
