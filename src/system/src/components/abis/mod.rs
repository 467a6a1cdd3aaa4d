// SPDX-License-Identifier: MIT
//! The client of ABIS, which avoids TLB shootdowns: its switches, its counters and its kernel
//! packages. ABIS cannot be a module, so a kernel either has it built in or lacks it.

mod config;
pub mod counters;
pub mod insertion;
pub mod package;

use std::io::ErrorKind;

use anyhow::{Result, bail, ensure};
use locktune_core::plan::abis::HOW_TO_GET;

pub use self::config::{in_force, set};
use crate::check::Check;
use crate::machine::{Machine, Sysroot, processes};

const FOLDER: &str = "sys/kernel/mm/abis";
const INSERTION_SWITCH: &str = "sys/kernel/mm/abis/insertion_enabled";
pub const ABSENT: &str = "this kernel has no ABIS, which cannot be a module";
pub const UNFIT: &str = "a CPU failed ABIS's self-test, so it might cache a page unseen";
pub const OUTDATED: &str = "this kernel's ABIS is outdated: it cannot switch direct insertion off, \
                            and may skip an mprotect that a program uses as a barrier";

/// A per-process override of the plan's ABIS setting. Children that the process starts later
/// inherit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    On,
    Off,
    /// The process follows the plan.
    Default,
}

impl Choice {
    /// Returns the word that stands for this choice in `/proc/PID/abis`.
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

/// Whether the kernel has the first version of the ABIS patches, in which direct insertion has no
/// switch of its own and comes on with ABIS.
pub fn is_outdated(root: &Sysroot) -> bool {
    is_in_kernel(root) && !root.exists(INSERTION_SWITCH)
}

/// Whether a CPU has failed the self-test that all of ABIS depends on. Each CPU runs it when ABIS
/// is first switched on, and when it comes online.
pub fn is_unfit(root: &Sysroot) -> bool {
    insertion::state(root).is_ok_and(|state| state == "unsupported")
}

/// Returns the warnings about ABIS that `locktune status` shows.
pub fn warnings(root: &Sysroot) -> Vec<String> {
    let mut warnings = Vec::new();
    if is_outdated(root) && matches!(in_force(root), Ok(Some(_))) {
        warnings.push(format!("{OUTDATED}; run locktune revert, then {HOW_TO_GET}"));
    }
    match insertion::state(root).as_deref() {
        Ok("unsupported") => warnings.push(format!("every flush is sent: {UNFIT}")),
        Ok("unsafe") => warnings.push(
            "direct insertion is off on every CPU until the next boot: one failed its self-test"
                .into(),
        ),
        _ => {}
    }
    warnings
}

/// Sets `choice` for process `pid` and its descendants, and returns how many processes accepted it.
pub fn choose(machine: &Machine, pid: u32, choice: Choice) -> Result<usize> {
    let root = &machine.root;
    ensure!(is_in_kernel(root), "{ABSENT} (fix: {HOW_TO_GET})");
    let mut changed = 0;
    for member in processes::family(root, pid) {
        let file = root.path(format!("proc/{member}/abis"));
        match machine.control.write_setting(&file, choice.word()) {
            Ok(_) => changed += 1,
            // The process has ended, or is a kernel thread.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(error) => bail!("cannot switch process {member}, after {changed} others: {error}"),
        }
    }
    ensure!(changed > 0, "process {pid} has no memory of its own");
    Ok(changed)
}

/// Checks that the kernel has an up-to-date ABIS, and that no CPU has failed its self-test.
pub fn requirement(root: &Sysroot) -> Check {
    Check::new("ABIS", "avoiding TLB shootdowns")
        .fails_if(!is_in_kernel(root), ABSENT, HOW_TO_GET)
        .fails_if(is_outdated(root), OUTDATED, HOW_TO_GET)
        .fails_if(is_unfit(root), UNFIT, "none on this machine; remove [abis]")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    #[test]
    fn status_is_told_what_each_kernel_really_does() {
        for (has_switch, mode, word, state, warning) in [
            (true, "always", "off", "off", None),
            (true, "always", "not_kept", "not_kept", None),
            (true, "always", "unsafe", "unsafe", Some("off on every CPU")),
            (true, "never", "unsupported", "unsupported", Some("every flush is sent")),
            (false, "never", "untested", "untested", None),
            (false, "always", "on", "on", Some("outdated")),
            (false, "always", "unsafe", "partly", Some("outdated")),
        ] {
            let (_folder, root) = fake(&[
                ("sys/kernel/mm/abis/enabled", mode),
                ("sys/kernel/mm/abis/insertion", word),
                (if has_switch { INSERTION_SWITCH } else { "unrelated" }, "0"),
            ]);
            assert_eq!(insertion::state(&root).unwrap(), state);
            match (&warnings(&root)[..], warning) {
                ([], None) => {}
                ([found], Some(wanted)) if found.contains(wanted) => {}
                (found, _) => panic!("{mode} and {word} gave {found:?}"),
            }
            assert_eq!(requirement(&root).ok, has_switch && word != "unsupported");
        }
    }
}
