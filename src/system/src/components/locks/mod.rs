// SPDX-License-Identifier: MIT
//! The client of the lock module, which is set by writing its configuration.

pub mod config;
pub mod counters;
pub mod requirements;
pub mod resolve;
mod resolver;
pub mod sections;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::counters::Counters;
pub use self::resolver::Resolver;
use super::Change;
use crate::machine::{Machine, Sysroot};
use crate::modules::module::Module;

/// What it takes to give the loaded module the configuration `wanted`.
pub fn change(root: &Sysroot, wanted: &str) -> Result<Change> {
    let same = config::read(root)? == wanted && fallen_back(root)?.is_empty();
    Ok(if same { Change::Keep } else { Change::Reconfigure })
}

/// The locks that have gone back to stock by themselves.
fn fallen_back(root: &Sysroot) -> Result<Vec<String>> {
    let locks = Counters::read(root)?.unwrap_or_default().locks;
    Ok(locks
        .into_iter()
        .filter(|lock| lock.fallback_reason().is_some())
        .map(|lock| lock.name)
        .collect())
}

/// The configuration without the locks that have fallen back, which writing it again must not revive.
pub fn in_force(root: &Sysroot) -> Result<Option<String>> {
    let fallen_back = fallen_back(root)?;
    Ok(config::without(&config::read(root)?, |name| {
        fallen_back.iter().any(|fallen_back| fallen_back == name)
    }))
}

/// After `length` the module returns every lock to stock.
pub fn lease(machine: &Machine, length: Duration) -> Result<()> {
    config::write(machine, &format!("lease {}", length.as_secs_f64().ceil()))
}

pub fn end_lease(machine: &Machine) -> Result<()> {
    if Module::Locks.is_loaded(&machine.root) { lease(machine, Duration::ZERO) } else { Ok(()) }
}

/// Returns every lock to stock.
pub fn switch_off(machine: &Machine) -> Result<()> {
    let written = config::write(machine, config::OFF);
    // A module that takes no write at all must still go, if it has no plan.
    if !config::read(&machine.root)?.is_empty() {
        written.context("cannot return the locks to stock")?;
    }
    Ok(())
}

/// Unloading would wait without limit for a task that sleeps in the module.
pub fn check_empty(root: &Sysroot) -> Result<()> {
    let waiters = Counters::read(root)?.unwrap_or_default().draining;
    ensure!(
        waiters == 0,
        "every lock is stock already, but the module cannot go while tasks sleep in it behind a \
         lock that is held ({waiters} now)"
    );
    Ok(())
}
