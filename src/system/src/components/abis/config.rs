// SPDX-License-Identifier: MIT
//! Reads and writes ABIS's configuration through the kernel's switches in sysfs.

use std::io;

use anyhow::{Context, Result, anyhow, bail, ensure};
use locktune_core::plan::abis::{Config, HOW_TO_GET, Processes};

use super::{FOLDER, INSERTION_SWITCH, OUTDATED, UNFIT, insertion, is_in_kernel, is_outdated};
use crate::machine::{Machine, Sysroot};

/// Each mode of ABIS, with the word that stands for it in the kernel's `enabled` file.
const MODES: [(Option<Processes>, &str); 3] =
    [(None, "never"), (Some(Processes::Chosen), "chosen"), (Some(Processes::All), "always")];

/// Reads ABIS's current configuration. Returns `None` if ABIS is off or the kernel lacks it.
pub fn in_force(root: &Sysroot) -> Result<Option<Config>> {
    if !is_in_kernel(root) {
        return Ok(None);
    }
    let word = root.read(format!("{FOLDER}/enabled"))?;
    let mode = MODES.into_iter().find(|(_, known)| *known == word);
    let (processes, _) = mode.with_context(|| format!("ABIS is in the unknown mode {word:?}"))?;
    let insertion = is_outdated(root) || root.read(INSERTION_SWITCH)? == "1";
    Ok(processes.map(|processes| Config { processes, insertion }))
}

/// Gives ABIS the configuration `wanted`, or switches it off if that is `None`.
///
/// Direct insertion is switched off first and on last. It is therefore never on while ABIS is off,
/// a state in which `revert` would overlook it.
pub fn set(machine: &Machine, wanted: Option<Config>) -> Result<()> {
    let inserts = wanted.is_some_and(|config| config.insertion);
    let processes = wanted.map(|config| config.processes);
    if is_outdated(&machine.root) {
        // A plan is refused before this point, but a rollback may restore the earlier
        // configuration.
        ensure!(wanted.is_none() || inserts, "{OUTDATED} (fix: {HOW_TO_GET})");
        return set_mode(machine, processes);
    }
    if !inserts {
        set_insertion(machine, false)?;
    }
    set_mode(machine, processes)?;
    if inserts {
        set_insertion(machine, true)?;
    }
    Ok(())
}

fn is_refusal(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EOPNOTSUPP)
}

fn set_mode(machine: &Machine, wanted: Option<Processes>) -> Result<()> {
    let word = MODES.into_iter().find(|(mode, _)| *mode == wanted).map_or("", |(_, word)| word);
    match machine.control.write_setting(&machine.root.path(format!("{FOLDER}/enabled")), word) {
        Err(error) if is_refusal(&error) => bail!(UNFIT),
        result => result.map(drop).context("cannot switch ABIS"),
    }
}

fn set_insertion(machine: &Machine, on: bool) -> Result<()> {
    match machine
        .control
        .write_setting(&machine.root.path(INSERTION_SWITCH), if on { "1" } else { "0" })
    {
        Err(error) if is_refusal(&error) => Err(anyhow!(
            "the kernel refuses direct insertion: {} (fix: remove insertion from [abis])",
            insertion::cause(&insertion::state(&machine.root)?)
        )),
        result => result.map(drop).context("cannot switch direct insertion"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeMachine;

    const OFF: (&str, &str) = ("sys/kernel/mm/abis/enabled", "never\n");

    fn all(insertion: bool) -> Option<Config> {
        Some(Config { processes: Processes::All, insertion })
    }

    #[test]
    fn insertion_is_on_only_while_it_is_asked_for() {
        let machine = FakeMachine::with(&[OFF, (INSERTION_SWITCH, "1\n")]);
        for (wanted, switch) in [(all(false), "0"), (all(true), "1"), (None, "0")] {
            set(&machine, wanted).unwrap();
            assert_eq!(in_force(&machine.root).unwrap(), wanted);
            assert_eq!(machine.root.read(INSERTION_SWITCH).unwrap(), switch);
        }
    }

    #[test]
    fn a_kernel_without_the_switch_never_passes_for_one_with_insertion_off() {
        let machine = FakeMachine::with(&[OFF]);
        let error = set(&machine, all(false)).unwrap_err().to_string();
        assert!(error.contains("locktune build --abis"), "{error}");
        assert_eq!(in_force(&machine.root).unwrap(), None);
        for wanted in [all(true), None] {
            set(&machine, wanted).unwrap();
            assert_eq!(in_force(&machine.root).unwrap(), wanted);
        }
    }
}
