// SPDX-License-Identifier: MIT
//! The systemd unit that runs `locktune boot`: the package's, or else one for this binary.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{document, trust};

const NAME: &str = "locktune.service";
const TEXT: &str = include_str!("../../packaging/locktune.service");
const PACKAGED_PROGRAM: &str = "/usr/bin/locktune";
const PACKAGED: &str = "/lib/systemd/system/locktune.service";
const OWN: &str = "/etc/systemd/system/locktune.service";
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants/locktune.service";
/// An administrator's own unit of this name has no such line, and is left alone.
const STAMP: &str = "# Written by locktune, which replaces or removes it.\n";

pub struct Unit {
    /// `None` where the package's will do.
    own_text: Option<String>,
}

fn has_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
}

pub fn is_enabled() -> bool {
    Path::new(WANTED).is_symlink() || is_written()
}

/// Whether systemd is the init system, and would not start the unit.
pub fn is_left_out() -> bool {
    has_systemd() && !Path::new(WANTED).is_symlink()
}

fn is_written() -> bool {
    fs::read_to_string(OWN).is_ok_and(|text| text.starts_with(STAMP))
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let output =
        Command::new("systemctl").args(arguments).output().context("cannot run systemctl")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "systemctl {} failed: {}", arguments.join(" "), said.trim());
    Ok(())
}

fn text_for(program: &Path) -> Result<String> {
    let is_plain = |c: char| c.is_alphanumeric() || "/._+-".contains(c);
    let program = program.to_str().filter(|path| path.chars().all(is_plain));
    let program = program.context("its path has characters that systemd would interpret")?;
    Ok(STAMP.to_owned() + &TEXT.replace(PACKAGED_PROGRAM, program))
}

impl Unit {
    /// Fails if root could not safely run this binary at boot. Nothing is changed.
    pub fn prepare() -> Result<Self> {
        let own_text = || {
            let program = trust::resolve_for_root(&env::current_exe()?)?;
            let is_packaged =
                program == Path::new(PACKAGED_PROGRAM) && Path::new(PACKAGED).exists();
            (!is_packaged).then(|| text_for(&program)).transpose()
        };
        let own_text = own_text()
            .context("this locktune cannot be run at boot (fix: install it in /usr/local/bin)")?;
        Ok(Self { own_text })
    }

    /// It is also started, or systemd would not stop it at this boot's end. False without systemd.
    pub(super) fn enable(&self) -> Result<bool> {
        if !has_systemd() {
            return Ok(false);
        }
        let is_free = is_written() || Path::new(OWN).symlink_metadata().is_err();
        match &self.own_text {
            Some(text) if is_free => document::write(Path::new(OWN), text.as_bytes())?,
            _ => remove_own()?,
        }
        systemctl(&["reenable", NAME])?;
        systemctl(&["start", NAME]).map(|()| true)
    }
}

fn remove_own() -> Result<()> {
    if is_written() {
        fs::remove_file(OWN).with_context(|| format!("cannot remove {OWN}"))?;
    }
    Ok(())
}

pub(super) fn disable() -> Result<()> {
    if !is_enabled() {
        return Ok(());
    }
    if has_systemd() {
        systemctl(&["stop", NAME])?;
    }
    systemctl(&["disable", NAME])?;
    remove_own()?;
    if has_systemd() { systemctl(&["daemon-reload"]) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_runs_this_binary_and_its_path_stays_a_path() {
        let text = text_for(Path::new("/opt/lock-tune_1.0/locktune")).unwrap();
        assert!(text.contains("\nExecStop=/opt/lock-tune_1.0/locktune boot stop\n"));
        assert!(!text.contains(PACKAGED_PROGRAM));
        for path in ["/a b/locktune", "/%h/locktune", "/$HOME/locktune", "/a\nExecStart=/b"] {
            assert!(text_for(Path::new(path)).is_err(), "{path}");
        }
    }
}
