// SPDX-License-Identifier: MIT
//! ABIS, which is part of the kernel or absent: its switches, its counters and its packages.

pub mod counters;
pub mod package;

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::machine::{Sysroot, processes};

const FOLDER: &str = "sys/kernel/mm/abis";
pub const ABSENT: &str = "this kernel has no ABIS, which cannot be a module";
pub const HOW_TO_GET: &str = "run locktune build --abis, install its packages and boot that kernel";
pub const UNFIT: &str = "a CPU failed ABIS's self-test, so it might cache a page unseen";

/// Which processes have ABIS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Processes {
    /// Except those that `switch --abis off` names.
    #[default]
    All,
    /// Only those that `switch --abis on` names.
    Chosen,
}

/// Everything that a plan asks of ABIS while it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Config {
    pub processes: Processes,
}

/// The kernel's word for each mode.
const MODES: [(Option<Processes>, &str); 3] =
    [(None, "never"), (Some(Processes::Chosen), "chosen"), (Some(Processes::All), "always")];

/// One process's exception to the plan. Its later children inherit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Choice {
    On,
    Off,
    /// As the plan says
    Default,
}

impl Choice {
    pub fn word(self) -> &'static str {
        match self {
            Self::On => "on",
            Self::Off => "off",
            Self::Default => "default",
        }
    }
}

pub fn is_in_kernel(root: &Sysroot) -> bool {
    root.exists(FOLDER)
}

/// Whether a self-test has failed. They run when ABIS is first switched on.
pub fn is_unfit(root: &Sysroot) -> bool {
    root.read(format!("{FOLDER}/insertion")).is_ok_and(|word| word == "unsupported")
}

/// `None` if ABIS is off or absent.
pub fn in_force(root: &Sysroot) -> Result<Option<Config>> {
    if !is_in_kernel(root) {
        return Ok(None);
    }
    let word = root.read(format!("{FOLDER}/enabled"))?;
    let mode = MODES.into_iter().find(|(_, known)| *known == word);
    let (processes, _) = mode.with_context(|| format!("ABIS is in the unknown mode {word:?}"))?;
    Ok(processes.map(|processes| Config { processes }))
}

pub fn set(root: &Sysroot, wanted: Option<Config>) -> Result<()> {
    let wanted = wanted.map(|config| config.processes);
    let word = MODES.into_iter().find(|(mode, _)| *mode == wanted).map_or("", |(_, word)| word);
    match fs::write(root.path(format!("{FOLDER}/enabled")), word) {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => bail!(UNFIT),
        result => result.context("cannot switch ABIS"),
    }
}

/// Gives a process and its descendants a choice, and returns how many took it.
pub fn choose(root: &Sysroot, pid: u32, choice: Choice) -> Result<usize> {
    ensure!(is_in_kernel(root), "{ABSENT} (fix: {HOW_TO_GET})");
    let mut changed = 0;
    for member in processes::family(root, pid) {
        match fs::write(root.path(format!("proc/{member}/abis")), choice.word()) {
            Ok(()) => changed += 1,
            // It has ended, or is a kernel thread.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(error) => bail!("cannot switch process {member}, after {changed} others: {error}"),
        }
    }
    ensure!(changed > 0, "process {pid} has no memory of its own");
    Ok(changed)
}
