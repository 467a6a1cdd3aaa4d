// SPDX-License-Identifier: MIT
//! Manages the systemd unit that runs `locktune boot`. It is the package's unit, or else one that
//! is written for this binary.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::machine::{Machine, Sysroot};
use crate::{files, trust};

const NAME: &str = "locktune.service";
const TEXT: &str = checkout_file!("packaging/locktune.service");
const PACKAGED_PROGRAM: &str = "/usr/bin/locktune";
const PACKAGED: &str = "lib/systemd/system/locktune.service";
const OWN: &str = "etc/systemd/system/locktune.service";
const WANTED: &str = "etc/systemd/system/multi-user.target.wants/locktune.service";
/// The first line of a unit that locktune wrote. An administrator's own unit of the same name has
/// no such line, and is left alone.
pub(crate) const STAMP: &str = "# Written by locktune, which replaces or removes it.\n";

/// The unit to enable. The default is the unit that the package installs.
#[derive(Default)]
pub struct Unit {
    /// The text of the unit to write for this binary, or `None` if the package's unit will do.
    own_text: Option<String>,
}

pub(crate) fn has_systemd(root: &Sysroot) -> bool {
    root.path("run/systemd/system").exists()
}

/// Whether the unit is enabled, or a unit file that locktune wrote is still present.
pub fn is_enabled(root: &Sysroot) -> bool {
    root.path(WANTED).is_symlink() || is_written(root)
}

/// Whether systemd is the init system, and would not start the unit.
pub fn is_left_out(root: &Sysroot) -> bool {
    has_systemd(root) && !root.path(WANTED).is_symlink()
}

fn is_written(root: &Sysroot) -> bool {
    fs::read_to_string(root.path(OWN)).is_ok_and(|text| text.starts_with(STAMP))
}

/// Returns the text of a packaged unit, changed to run `program`.
fn text_for(packaged: &str, program: &Path) -> Result<String> {
    let is_plain = |c: char| c.is_alphanumeric() || "/._+-".contains(c);
    let program = program.to_str().filter(|path| path.chars().all(is_plain));
    let program = program.context("its path has characters that systemd would interpret")?;
    Ok(STAMP.to_owned() + &packaged.replace(PACKAGED_PROGRAM, program))
}

/// Returns the text of a packaged unit, changed to run this binary. Fails if root could not safely
/// run that at boot.
pub(crate) fn text_for_this_binary(packaged: &str) -> Result<String> {
    let text = || text_for(packaged, &trust::resolve_for_root(&env::current_exe()?)?);
    text().context("this locktune cannot be run at boot (fix: install it in /usr/local/bin)")
}

impl Unit {
    /// Chooses the unit for this binary, without changing anything. Fails if root could not safely
    /// run this binary at boot.
    pub fn prepare(root: &Sysroot) -> Result<Self> {
        let text = text_for_this_binary(TEXT)?;
        let is_packaged = text.ends_with(TEXT) && root.path(PACKAGED).exists();
        Ok(Self { own_text: (!is_packaged).then_some(text) })
    }

    /// Installs, enables and starts the unit. It must be started, or systemd would not stop it at
    /// the end of this boot. Returns false if there is no systemd.
    pub(super) fn enable(&self, machine: &Machine) -> Result<bool> {
        let root = &machine.root;
        if !has_systemd(root) {
            return Ok(false);
        }
        let is_free = is_written(root) || root.path(OWN).symlink_metadata().is_err();
        match &self.own_text {
            Some(text) if is_free => files::write(&root.path(OWN), text.as_bytes())?,
            _ => remove_own(root)?,
        }
        machine.control.systemctl(&["reenable", NAME])?;
        machine.control.systemctl(&["start", NAME]).map(|_| true)
    }
}

fn remove_own(root: &Sysroot) -> Result<()> {
    if is_written(root) {
        files::remove(&root.path(OWN))?;
    }
    Ok(())
}

pub(super) fn disable(machine: &Machine) -> Result<()> {
    let root = &machine.root;
    if !is_enabled(root) {
        return Ok(());
    }
    if has_systemd(root) {
        machine.control.systemctl(&["stop", NAME])?;
    }
    machine.control.systemctl(&["disable", NAME])?;
    remove_own(root)?;
    reload(machine)
}

/// Has systemd read its units again, if it is running. That restarts nothing.
pub(crate) fn reload(machine: &Machine) -> Result<()> {
    if has_systemd(&machine.root) {
        machine.control.systemctl(&["daemon-reload"])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_runs_this_binary_and_its_path_stays_a_path() {
        let text = text_for(TEXT, Path::new("/opt/lock-tune_1.0/locktune")).unwrap();
        assert!(text.contains("\nExecStop=/opt/lock-tune_1.0/locktune boot stop\n"));
        assert!(!text.contains(PACKAGED_PROGRAM));
        for path in ["/a b/locktune", "/%h/locktune", "/$HOME/locktune", "/a\nExecStart=/b"] {
            assert!(text_for(TEXT, Path::new(path)).is_err(), "{path}");
        }
    }
}
