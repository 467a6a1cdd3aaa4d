// SPDX-License-Identifier: MIT
//! Resolves plans against a machine's running kernel, after checking that the kernel supports them.

use std::cell::OnceCell;

use anyhow::Result;
use locktune_core::lock::Kind;
use locktune_core::plan::Plan;
use locktune_core::plan::request::Request;

use super::requirements::{addresses, cst_and_tclocks, delegation_refusal, queued_spinlocks};
use super::resolve::{self, Target};
use crate::check::require;
use crate::machine::Machine;
use crate::machine::kallsyms::Symbols;
use crate::modules::requirements::loading;

/// A resolver of plans for one machine. It reads the kernel's symbols at most once, and only if a
/// plan needs them.
pub struct Resolver<'a> {
    machine: &'a Machine,
    symbols: OnceCell<Symbols>,
}

impl<'a> Resolver<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, symbols: OnceCell::new() }
    }

    /// Checks that the kernel supports the requested policies, and resolves `plan` against it.
    /// `locks` are the plan's kernel lock requests.
    pub fn target(&self, plan: &Plan, locks: &[Request]) -> Result<Target> {
        let kernel = &self.machine.kernel();
        require(loading(kernel))?;
        if locks.iter().any(|lock| lock.kind == Kind::Spinlock) {
            require([queued_spinlocks(kernel)])?;
        }
        if locks.iter().any(|lock| lock.policy.diverts_waits()) {
            require([cst_and_tclocks(self.machine)])?;
        }
        let delegated = locks.iter().find(|lock| lock.delegation.is_some());
        if let Some((lock, reason)) = delegated.zip(delegation_refusal(self.machine)) {
            return Err(lock.refuse_delegation(&reason).context(lock.name.to_owned()));
        }
        resolve::target(plan, locks, &self.machine.topology()?, || self.symbols())
    }

    fn symbols(&self) -> Result<&Symbols> {
        if let Some(symbols) = self.symbols.get() {
            return Ok(symbols);
        }
        require([addresses(&self.machine.kernel())])?;
        let symbols = Symbols::read(&self.machine.root)?;
        Ok(self.symbols.get_or_init(|| symbols))
    }
}
