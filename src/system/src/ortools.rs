// SPDX-License-Identifier: MIT
//! Improves a ring of CPUs with the OR-Tools solver, which runs in a Python subprocess.

use std::env;
use std::io::{BufWriter, Seek};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use locktune_core::order::costs::Costs;
use locktune_core::order::{Search, Solver};
use serde::{Deserialize, Serialize};

const SCRIPT: &str = checkout_file!("scripts/solve_order.py");

pub const INSTALL_HINT: &str = "python3 -m venv ~/.local/share/locktune/venv && \
    ~/.local/share/locktune/venv/bin/pip install ortools (or set LOCKTUNE_PYTHON)";

#[derive(Serialize)]
struct Request<'a> {
    costs: Vec<&'a [u32]>,
    start: &'a [usize],
    seconds: f64,
}

#[derive(Deserialize)]
struct Reply {
    tour: Vec<usize>,
}

fn interpreter() -> PathBuf {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let data = data.or_else(|| Some(env::home_dir()?.join(".local/share")));
    let venv = data.map(|dir| dir.join("locktune/venv/bin/python")).filter(|path| path.exists());
    env::var_os("LOCKTUNE_PYTHON").map(PathBuf::from).or(venv).unwrap_or_else(|| "python3".into())
}

fn python(script: &str, input: impl Into<std::process::Stdio>) -> Result<Vec<u8>> {
    let interpreter = interpreter();
    // Python would import from the working folder, which may be someone else's.
    let script = format!("import sys; sys.path = [dir for dir in sys.path if dir]\n{script}");
    let output = (Command::new(&interpreter).args(["-c", &script]).stdin(input).output())
        .with_context(|| format!("cannot run {}", interpreter.display()))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let last_line = errors.lines().last().map_or_else(|| output.status.to_string(), str::to_owned);
    ensure!(output.status.success(), "{}: {last_line}", interpreter.display());
    Ok(output.stdout)
}

/// Fails unless the Python interpreter can import OR-Tools.
pub fn check() -> Result<()> {
    python("import ortools.constraint_solver.pywrapcp", std::process::Stdio::null()).map(drop)
}

/// Runs OR-Tools for `time`, starting from the best ring so far, which it can only improve. The
/// default `time` grows with the number of CPUs, up to a second.
pub fn refine(search: &mut Search, time: Option<Duration>) -> Result<()> {
    search.refine(Solver::Ortools, |costs, tour| {
        let by_size = Duration::from_millis((10 * tour.len() as u64).min(1000));
        improve(costs, tour, time.unwrap_or(by_size))
    })
}

/// Searches for a cheaper tour for `time`, and returns the result. It starts from the tour `start`,
/// which begins at index 0.
fn improve(costs: &Costs, start: &[usize], time: Duration) -> Result<Vec<usize>> {
    let rows = (0..costs.size()).map(|from| costs.row(from)).collect();
    let mut request = tempfile::tempfile()?;
    let seconds = time.as_secs_f64();
    serde_json::to_writer(BufWriter::new(&mut request), &Request { costs: rows, start, seconds })?;
    request.rewind()?;

    let Reply { tour } = serde_json::from_slice(&python(SCRIPT, request)?).context("bad reply")?;
    let mut visited = tour.clone();
    visited.sort_unstable();
    ensure!(visited.into_iter().eq(0..costs.size()), "the reply is not a ring of these CPUs");
    Ok(tour)
}
