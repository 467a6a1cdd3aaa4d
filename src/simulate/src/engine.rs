// SPDX-License-Identifier: MIT
//! Runs the engine in `tests/simulator`, whose `main.c` describes the input.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::machine::Machine;
use crate::options::{Costs, Options, Workload};

// These are the cost rules. docs/simulator.md says where each comes from.
const INSTRUCTION_NS: f64 = 0.2;
const ATOMIC_NS: f64 = 6.0;
const PAUSE_NS: f64 = 20.0;
const STACK_SWITCH_NS: f64 = 47.0;
const WAKER_NS: f64 = 1000.0;
const WAKE_UP_NS: f64 = 5000.0;
const KEPT_SHARE: f64 = 0.5;
const MISSES: u32 = 16;

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub ops_per_s: f64,
    /// Jain's index of the CPUs' counts of sections.
    pub fairness: f64,
    pub mean_wait_ns: f64,
    /// The longest time from asking for the lock to the start of the section, including the waits
    /// that the end of the run cut short.
    pub max_wait_ns: f64,
    pub hot_lines: Vec<HotLine>,
    pub holder_stalls: Vec<Stall>,
    /// A policy's counters, which include the warm-up.
    pub counters: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct HotLine {
    /// What the memory is, or the function that allocated it.
    pub memory: String,
    pub offset: usize,
    /// The code that asks for the line most often.
    pub code: String,
    pub transfers_per_section: f64,
    /// The share of the time during which the line is on its way between CPUs.
    pub busy_share: f64,
}

/// Code at which the lock's holder waits for memory.
#[derive(Serialize, Deserialize)]
pub struct Stall {
    pub code: String,
    pub ns_per_section: f64,
}

fn words(values: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(values.into_iter().map(|value| value.to_string())).join(" ")
}

fn input(options: &Options, machine: &Machine, cpus: usize, parameters: &[String]) -> String {
    let Workload { lines, overlap, work_ns, think_ns, identities, sections, seed } =
        options.workload;
    let Costs { scale_cpu, steal, .. } = options.costs;
    let size = machine.matrix.size();
    let ps = |cell: usize| (1000.0 * machine.matrix.ns(cell / size, cell % size)).round();
    let times = [INSTRUCTION_NS, ATOMIC_NS, PAUSE_NS, STACK_SWITCH_NS, WAKER_NS, WAKE_UP_NS];
    let lock = format!("{:?}", options.lock).to_lowercase();
    [
        words([size, machine.nodes].iter().chain(&machine.tour).chain(&machine.node_of)),
        words((0..size * size).map(ps)),
        words(times.map(|ns| ns * scale_cpu)),
        format!("{} {MISSES}", if steal { 0.0 } else { KEPT_SHARE }),
        format!("{cpus} {lines} {overlap} {work_ns} {think_ns} {identities} {sections} {seed}"),
        format!("{lock} {}", options.kind()),
        parameters.join("\n"),
        if options.guest && !options.is_pthread() { "host shared" } else { "" }.into(),
    ]
    .join("\n")
}

/// Replaces each address in the engine by its function and its place in the source.
fn name_code(engine: &Path, addresses: Vec<&mut String>) -> Result<()> {
    let output = Command::new("addr2line")
        .args(["--functions", "--pretty-print", "--basenames", "--exe"])
        .arg(engine)
        .args(&addresses)
        .stdin(Stdio::null())
        .output()
        .context("cannot run addr2line")?;
    for (address, name) in addresses.into_iter().zip(str::from_utf8(&output.stdout)?.lines()) {
        *address = name.split(" (").next().unwrap_or(name).into();
    }
    Ok(())
}

/// Simulates the first `cpus` CPUs. `parameters` are lines for the module's configuration.
pub fn run(
    options: &Options,
    machine: &Machine,
    cpus: usize,
    parameters: &[String],
) -> Result<Outcome> {
    let path = options.engine();
    let mut engine = Command::new(&path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {}", path.display()))?;
    let text = input(options, machine, cpus, parameters);
    engine.stdin.take().expect("it was piped").write_all(text.as_bytes())?;
    let output = engine.wait_with_output()?;
    ensure!(output.status.success(), "the simulation failed ({})", output.status);

    let mut outcome: Outcome = serde_json::from_slice(&output.stdout)?;
    let lines = outcome.hot_lines.iter_mut().map(|line| &mut line.code);
    let stalls = outcome.holder_stalls.iter_mut().map(|stall| &mut stall.code);
    name_code(&path, lines.chain(stalls).collect())?;
    Ok(outcome)
}
