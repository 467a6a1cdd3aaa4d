// SPDX-License-Identifier: MIT
//! The client of the pthread library in `preload/`. It starts programs with the library, and
//! talks to it through their [`segment`]s.

pub mod code;
pub mod coverage;
pub mod executable;
pub mod layout;
pub mod library;

pub mod places;
pub mod programs;
pub mod registry;
pub mod review;
pub mod rules;
pub mod segment;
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
use crate::machine::Machine;

/// The library and a new segment, ready for a command. Dropping it removes the segment.
pub struct Preload {
    pub library: PathBuf,
    pub segment: Segment,
}

impl Preload {
    pub fn prepare(machine: &Machine, setup: &Setup) -> Result<Self> {
        let library = library::unpack(&machine.cache)?;
        Ok(Self { library, segment: Segment::create(machine, setup)? })
    }
}

/// A command that runs with `preload` or with stock locks, in place of any outer locktune's.
pub fn command(words: &[OsString], preload: Option<&Preload>) -> Result<Command> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).env_remove(library::VARIABLE).env_remove(layout::VARIABLE);
    let inherited = env::var_os(library::VARIABLE).unwrap_or_default();
    let list = library::preload_list(&inherited, preload.map(|preload| &*preload.library));
    command.envs((!list.is_empty()).then_some((library::VARIABLE, list)));
    command.envs(preload.map(|preload| (layout::VARIABLE, &preload.segment.path)));
    sigpipe::pass_on(&mut command);
    Ok(command)
}

pub fn describe(words: &[OsString]) -> String {
    words.join(" ".as_ref()).to_string_lossy().into_owned()
}

/// Becomes the command, so that its pid, signals and exit status need no passing on.
pub fn exec(machine: &Machine, words: &[OsString], setup: Option<&Setup>) -> Result<Infallible> {
    for outer in Registry::scan(machine).live {
        // An outer `run` made this very process, which is about to leave its segment.
        if outer.settings.pid == std::process::id() && outer.has_founder(&machine.root) {
            let _ = Segment::open(&outer.path, true).map(|outer| outer.disown());
        }
    }
    let preload = setup.map(|setup| Preload::prepare(machine, setup)).transpose()?;
    let mut command = command(words, preload.as_ref())?;
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}
