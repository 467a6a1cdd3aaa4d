// SPDX-License-Identifier: MIT
//! Tests of the whole program, outside any virtual machine. They trace only what they start, and
//! load no module.

mod abis;
mod benchmarking;
mod commands;
mod containers;
mod contention;
mod first_steps;
mod forecasts;
mod formats;
mod fuzzing;
mod hot_syscalls;
mod latency_schedule;
mod layers;
mod lone_binary;
mod manual;
mod monitoring;
mod naming;
mod planted;
mod probing;
mod public_data;
mod reporting;
mod running;
mod sandbox;
mod segments;
mod staying_up;
mod streaming;
mod terminal;
mod translation;
mod tuning;
mod watching;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use assert_cmd::Command;
use locktune_core::order::{Matrix, matrix_file};
use locktune_fixtures::skip;
use locktune_system::cache::STATE_VARIABLE;
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_locktune");

/// A recording that `tests/guest/top.sh` made. It is in the first version of the format, and must
/// never be regenerated.
const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/it/recording-1.jsonl");

/// Returns a command for the binary, which remembers no profile and finds none.
fn locktune() -> Command {
    let mut command = Command::new(BINARY);
    command.env(STATE_VARIABLE, "");
    command
}

/// Runs a command that must succeed, and parses the JSON that it prints.
fn json(command: &mut Command) -> Value {
    serde_json::from_slice(&command.assert().success().get_output().stdout).unwrap()
}

/// Waits until no other test is measuring, since each measurement needs the CPUs to itself.
fn reserve_cpus() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Builds a C program or library, and returns its path.
fn compile(source: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-pthread"]).args(flags).arg(source).arg("-o").arg(&output).assert().success();
    output
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

/// Asserts that the generated file at `path` equals `fresh`. With `UPDATE_GENERATED` set, it first
/// rewrites the file.
#[track_caller]
fn assert_fresh(path: &str, fresh: &str) {
    let file = in_checkout(path);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&file, fresh).unwrap();
    }
    let is_fresh = std::fs::read_to_string(file).is_ok_and(|stored| stored == fresh);
    assert!(is_fresh, "{path} is stale: run the tests with UPDATE_GENERATED=1");
}

/// Parses a latency matrix.
fn matrix_in(text: &str) -> anyhow::Result<Matrix> {
    Ok(matrix_file::read(text)?.matrix)
}

/// Returns a path in the public data that may sit beside the checkout, or notes a skip if it is
/// absent.
fn public_data(path: &str) -> Option<PathBuf> {
    let found = Some(in_checkout("../shared/data").join(path)).filter(|path| path.exists());
    if found.is_none() {
        skip("../shared/data is absent");
    }
    found
}
