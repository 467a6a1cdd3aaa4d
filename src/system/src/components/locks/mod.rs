// SPDX-License-Identifier: MIT
//! The client of the lock module, which is controlled by writing a configuration to a file in
//! `/proc`.

mod code_check;
pub mod config;
pub mod counters;
pub mod requirements;
pub mod resolve;
mod resolver;
pub mod sections;
pub mod torture;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::counters::Counters;
pub use self::resolver::Resolver;
use super::Change;
use crate::machine::{Machine, Sysroot};
use crate::modules::module::Module;

/// Returns the change that is needed to give the loaded module the configuration `wanted`.
pub fn change(root: &Sysroot, wanted: &str) -> Result<Change> {
    let same = config::read(root)? == wanted && fallen_back(root)?.is_empty();
    Ok(if same { Change::Keep } else { Change::Reconfigure })
}

/// Returns the names of the locks that have fallen back to stock by themselves.
fn fallen_back(root: &Sysroot) -> Result<Vec<String>> {
    let locks = Counters::read(root)?.unwrap_or_default().locks;
    Ok(locks
        .into_iter()
        .filter(|lock| lock.fallback_reason().is_some())
        .map(|lock| lock.name)
        .collect())
}

/// Returns the current configuration, or `None` if it has no locks. Locks that have fallen back to
/// stock are left out, so that writing the result back does not tune them again.
pub fn in_force(root: &Sysroot) -> Result<Option<String>> {
    let fallen_back = fallen_back(root)?;
    Ok(config::without(&config::read(root)?, |name| fallen_back.iter().any(|lock| lock == name)))
}

/// Starts a lease: after `length`, the module returns every lock to stock by itself.
pub fn lease(machine: &Machine, length: Duration) -> Result<()> {
    config::write(machine, &format!("lease {}", length.as_secs_f64().ceil()))
}

/// Cancels the lease, if the module is loaded, so that the configuration no longer expires.
pub fn end_lease(machine: &Machine) -> Result<()> {
    if Module::Locks.is_loaded(&machine.root) { lease(machine, Duration::ZERO) } else { Ok(()) }
}

/// Returns every lock to stock.
pub fn switch_off(machine: &Machine) -> Result<()> {
    let written = config::write(machine, config::OFF);
    // A failed write is ignored if there is no configuration, so that a module that refuses every
    // write can still be unloaded.
    if !config::read(&machine.root)?.is_empty() {
        written.context("cannot return the locks to stock")?;
    }
    Ok(())
}

/// Fails if tasks still sleep in the module. Unloading would wait for them without limit.
pub fn check_empty(root: &Sysroot) -> Result<()> {
    let waiters = Counters::read(root)?.unwrap_or_default().draining;
    ensure!(
        waiters == 0,
        "every lock is stock already, but the module cannot go while tasks sleep in it behind a \
         lock that is held ({waiters} now)"
    );
    Ok(())
}
