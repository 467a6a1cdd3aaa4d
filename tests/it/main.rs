// SPDX-License-Identifier: MIT
//! Tests of the whole program on the host. They trace only what they start, and load nothing.

mod commands;
mod formats;
mod latency_schedule;
mod probing;
mod public_data;

use std::path::{Path, PathBuf};

use assert_cmd::Command;
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_locktune");

fn locktune() -> Command {
    Command::new(BINARY)
}

/// The JSON that a successful command prints.
fn json(command: &mut Command) -> Value {
    serde_json::from_slice(&command.assert().success().get_output().stdout).unwrap()
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Says why a test cannot run here, past the test harness's capture.
fn skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap());
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}

/// A path in the public data that may sit beside the checkout.
fn public_data(path: &str) -> Option<PathBuf> {
    let found = Some(in_checkout("../shared/data").join(path)).filter(|path| path.exists());
    if found.is_none() {
        skip("../shared/data is absent");
    }
    found
}
