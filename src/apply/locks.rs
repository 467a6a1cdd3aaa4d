// SPDX-License-Identifier: MIT
//! The locks component: a module that is set by writing its configuration.

use std::cell::OnceCell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::component::{Change, Part};
use super::config;
use super::counters::Counters;
use super::request::Request;
use super::resolve::{self, Target};
use crate::lock::{Kind, Policy};
use crate::machine::Sysroot;
use crate::machine::kallsyms::Symbols;
use crate::machine::kernel::Kernel;
use crate::machine::topology::Topology;
use crate::plan::Plan;
use crate::{clearance, doctor};

/// Puts plans in the terms of the running kernel. It reads the symbols once, if at all.
pub struct Resolver<'a> {
    pub kernel: &'a Kernel,
    symbols: OnceCell<Symbols>,
}

impl<'a> Resolver<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self { kernel, symbols: OnceCell::new() }
    }

    pub fn target(&self, plan: &Plan, locks: &[Request]) -> Result<Target> {
        doctor::require(doctor::loading(self.kernel))?;
        if locks.iter().any(|lock| lock.kind == Kind::Spinlock) {
            doctor::require([doctor::queued_spinlocks(self.kernel)])?;
        }
        if locks.iter().any(|lock| lock.policy != Policy::Ron) {
            doctor::require([doctor::cst_and_tclocks(self.kernel)])?;
        }
        let delegated = locks.iter().find(|lock| lock.delegation.is_some());
        if let Some((lock, reason)) = delegated.zip(clearance::refusal(self.kernel)) {
            return Err(lock.refuse_delegation(&reason).context(lock.name.to_owned()));
        }
        resolve::target(plan, locks, &Topology::read(&Sysroot::live())?, || self.symbols())
    }

    fn symbols(&self) -> Result<&Symbols> {
        if let Some(symbols) = self.symbols.get() {
            return Ok(symbols);
        }
        doctor::require([doctor::addresses(self.kernel)])?;
        let symbols = Symbols::read(&Sysroot::live())?;
        Ok(self.symbols.get_or_init(|| symbols))
    }
}

/// What it takes to give the loaded module the configuration `wanted`.
pub fn change(root: &Sysroot, wanted: &str) -> Result<Change> {
    let same = config::read(root)? == wanted && lapsed(root)?.is_empty();
    Ok(if same { Change::Keep } else { Change::Reconfigure })
}

/// The locks that have gone back to stock by themselves.
fn lapsed(root: &Sysroot) -> Result<Vec<String>> {
    let locks = Counters::read(root)?.unwrap_or_default().locks;
    Ok(locks.into_iter().filter(|lock| lock.lapse().is_some()).map(|lock| lock.name).collect())
}

/// The configuration without its lapsed locks, which writing it again must not revive.
pub fn in_force(root: &Sysroot) -> Result<Option<String>> {
    let lapsed = lapsed(root)?;
    Ok(config::without(&config::read(root)?, |name| lapsed.iter().any(|lapsed| lapsed == name)))
}

/// After `length` the module returns every lock to stock.
pub fn lease(root: &Sysroot, length: Duration) -> Result<()> {
    config::write(root, &format!("lease {}", length.as_secs_f64().ceil()))
}

pub fn end_lease(root: &Sysroot) -> Result<()> {
    if Part::LOCKS.is_loaded() { lease(root, Duration::ZERO) } else { Ok(()) }
}

/// Returns every lock to stock.
pub fn switch_off(root: &Sysroot) -> Result<()> {
    let written = config::write(root, config::OFF);
    // A module that takes no write at all must still go, if it has no plan.
    if !config::read(root)?.is_empty() {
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
