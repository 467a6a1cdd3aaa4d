// SPDX-License-Identifier: MIT
//! The client of the pthread library in `preload/`. It starts programs with the library, and
//! talks to it through their [`segment`]s.

pub mod class;
pub mod code;
mod containers;
pub mod coverage;
pub mod executable;
pub mod layout;
pub mod library;
mod names;
pub mod places;
pub mod programs;
pub mod registry;
pub mod review;
pub mod rules;
pub mod segment;
pub(crate) mod service_environment;
pub mod service_segment;
mod sigpipe;
pub mod switch;
mod tick;

use std::convert::Infallible;
use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use self::registry::Registry;
use self::segment::{Segment, Setup};
use crate::machine::{Machine, open_files};

/// The library and a new segment, ready for a command. Dropping it removes the segment.
pub struct Preload {
    pub library: PathBuf,
    pub segment: Segment,
}

impl Preload {
    /// Unpacks the library and creates a segment from `setup`.
    pub fn prepare(machine: &Machine, setup: &Setup) -> Result<Self> {
        let library = library::unpack(&machine.cache)?;
        Ok(Self { library, segment: Segment::create(machine, setup)? })
    }
}

/// Builds the command that runs `words` with `preload`, or with stock locks if that is `None`. The
/// library and segment of any outer locktune are removed from its environment.
pub fn command(words: &[OsString], preload: Option<&Preload>) -> Result<Command> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).env_remove(library::VARIABLE).env_remove(layout::VARIABLE);
    let inherited = env::var_os(library::VARIABLE).unwrap_or_default();
    let list = library::preload_list(&inherited, preload.map(|preload| &*preload.library));
    command.envs((!list.is_empty()).then_some((library::VARIABLE, list)));
    command.envs(preload.map(|preload| (layout::VARIABLE, &preload.segment.path)));
    sigpipe::pass_on(&mut command);
    open_files::restore_limit_in(&mut command);
    Ok(command)
}

/// Joins a command's words into one line for display.
pub fn describe(words: &[OsString]) -> String {
    words.join(" ".as_ref()).to_string_lossy().into_owned()
}

/// Replaces this process with the command, so that its pid, signals and exit status need no
/// forwarding. Without a `preload`, the command runs with stock locks.
pub fn exec(
    machine: &Machine,
    words: &[OsString],
    preload: Option<&Preload>,
) -> Result<Infallible> {
    for outer in Registry::of_own_folder(machine).live {
        // An outer `run` created its segment for this very process, which is about to stop using
        // it.
        let is_outer = preload.is_none_or(|preload| preload.segment.path != outer.path);
        if is_outer && outer.pid == std::process::id() && outer.is_creator_running(&machine.root) {
            let _ = Segment::open(&outer.path, true).map(|outer| outer.disown());
        }
    }
    let mut command = command(words, preload)?;
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}
