// SPDX-License-Identifier: MIT
//! Where a command's output goes: data to stdout or a file, and progress and warnings to stderr.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use locktune_core::format;
use locktune_system::files;
use rustix::fs::FileType;
use rustix::io::Errno;
use serde::Serialize;

use super::args::Format;

/// Whether a write to stdout failed only because the pipe, socket or terminal has no other end.
fn reader_has_gone(error: &io::Error) -> bool {
    match Errno::from_io_error(error) {
        Some(Errno::PIPE | Errno::CONNRESET) => true,
        // A terminal that has hung up gives EIO. From a file, the same error means that the output
        // was lost.
        Some(Errno::IO) => rustix::fs::fstat(io::stdout())
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice),
        _ => false,
    }
}

/// Writes to stdout. Returns false if it has no reader any more, as after `| head` or when the
/// terminal has gone.
pub fn try_print(text: &str) -> Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if reader_has_gone(&error) => Ok(false),
        result => result.map(|()| true).context("cannot write to stdout"),
    }
}

/// Writes to stdout. A reader that has gone is not an error.
pub fn print(text: &str) -> Result<()> {
    try_print(text).map(drop)
}

/// Writes a message to stderr, with its control characters escaped.
pub fn note(message: &str) {
    let _ = writeln!(io::stderr(), "{}", format::printable_lines(message));
}

pub fn warn(message: &str) {
    note(&format!("warning: {message}"));
}

/// Prints `data` as JSON if `--json` was given, and otherwise prints `as_text`.
pub fn show(
    format: &Format,
    data: &impl Serialize,
    as_text: impl FnOnce() -> String,
) -> Result<()> {
    print(&if format.json { serde_json::to_string_pretty(data)? + "\n" } else { as_text() })
}

/// Writes `document` to `output` and `summary` to stdout. Without an `output`, the document goes to
/// stdout and the summary to stderr.
pub fn deliver(output: Option<&Path>, document: &str, summary: &str) -> Result<()> {
    match output {
        Some(path) => files::write(path, document.as_bytes()).and_then(|()| print(summary)),
        None => {
            note(summary);
            print(document)
        }
    }
}

/// Fails now, before any long work, if `output` cannot be written or would replace an input.
pub fn check_output<'a>(
    output: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let Some(output) = output else { return Ok(()) };
    let real = output.canonicalize().ok().filter(|real| real.is_file());
    ensure!(
        real.is_none() || inputs.into_iter().all(|input| input.canonicalize().ok() != real),
        "{} is an input; choose another file to write",
        output.display()
    );
    files::check_writable(output)
}
