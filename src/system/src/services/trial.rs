// SPDX-License-Identifier: MIT
//! Restarts a service with the library and stock locks, so that `tune` can try policies on it.

use std::time::Duration;

use anyhow::{Result, bail};
use locktune_core::plan::Plan;

use super::{Unit, drop_in, start};
use crate::components::pthread::registry::Registry;
use crate::components::pthread::service_environment as environment;
use crate::machine::Machine;
use crate::persist;
use crate::transaction::journal::Journal;

const POLL: Duration = Duration::from_millis(100);
const MAX_POLLS: u32 = 100;

pub fn has_library(machine: &Machine, unit: &Unit) -> bool {
    Registry::of_own_folder(machine).of_service(&unit.name).is_some()
}

/// Restarts the service, which keeps the library until it next stops. If it does not start with
/// that, it is started without.
pub fn restart_with_library(machine: &Machine, unit: &Unit) -> Result<()> {
    let (root, name, _journal) = (&machine.root, &*unit.name, Journal::lock(machine)?);
    let restart = || {
        machine.control.systemctl(&["restart", name])?;
        // systemd does not wait for a simple service to run its program.
        for _ in 0..MAX_POLLS {
            if has_library(machine, unit) {
                return Ok(());
            }
            machine.control.sleep(POLL);
        }
        bail!("{name} was restarted, but has not loaded the library; see journalctl -u {name}")
    };
    if drop_in::is_lasting(root, name) {
        return restart();
    }

    let restarted = start::give_library(machine, unit, &Plan::default(), &[]).and_then(|_| {
        drop_in::write_for_trial(root, name)?;
        persist::unit::reload(machine)?;
        Ok(restart())
    });
    environment::remove(root, name)?;
    environment::remove_folder(root);
    drop_in::remove(root, name)?;
    persist::unit::reload(machine)?;
    restarted?.or_else(|error| machine.control.systemctl(&["start", name]).and(Err(error)))
}
