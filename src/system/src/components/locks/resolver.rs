// SPDX-License-Identifier: MIT
//! Resolves plans against a machine's running kernel, after checking that the kernel supports them.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::Result;
use locktune_core::catalogue::{self, Delegation, clearance};
use locktune_core::lock::Kind;
use locktune_core::plan::Plan;
use locktune_core::plan::request::Request;
use locktune_core::profile::SpinlockMode;

use super::code_check::{self, Doubt, Image};
use super::requirements::{addresses, cst_and_tclocks, delegation_obstacle};
use super::resolve::{self, RunningKernel, Target};
use super::sections::{Function, Sections};
use crate::check::{Check, require};
use crate::machine::Machine;
use crate::machine::kallsyms::Symbols;
use crate::modules::requirements::loading;
use crate::trace::shapes::{self, Proof, Shape};

/// A resolver of plans for one machine. It reads the kernel's symbols, types and code at most once,
/// and only if a plan needs them.
pub struct Resolver<'a> {
    machine: &'a Machine,
    symbols: OnceCell<Symbols>,
    shapes: OnceCell<Vec<Shape>>,
    image: OnceCell<Result<Image>>,
}

impl<'a> Resolver<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, symbols: OnceCell::new(), shapes: OnceCell::new(), image: OnceCell::new() }
    }

    /// Checks that the kernel supports the requested policies, and resolves `plan` against it.
    /// `locks` are the plan's kernel lock requests.
    pub fn target(&self, plan: &Plan, locks: &[Request]) -> Result<Target> {
        let kernel = &self.machine.kernel();
        require(loading(kernel))?;
        if locks.iter().any(|lock| lock.policy.diverts_waits()) {
            require([cst_and_tclocks(self.machine)])?;
        }
        let delegated = locks.iter().find(|lock| lock.policy.delegates());
        if let Some((lock, reason)) = delegated.zip(delegation_obstacle(self.machine)) {
            return Err(lock.refuse_delegation(&reason).context(lock.name.to_owned()));
        }
        Ok(Target {
            order: plan.ring(&self.machine.topology()?)?,
            in_guest: kernel.spinlock == SpinlockMode::Paravirtual,
            locks: resolve::locks(locks, self)?,
        })
    }

    /// Says that an audit has not read this kernel's source, unless it has.
    fn unread_source(&self, audit: &Delegation) -> Option<String> {
        let kernel = self.machine.kernel();
        clearance::refusal_of_source(audit, &kernel.release, &kernel.version)
    }

    /// Whether every audit has read this kernel's source, so that none depends on its machine code.
    pub fn has_read_source(&self) -> bool {
        catalogue::delegated().all(|(_, audit)| self.unread_source(audit).is_none())
    }

    /// Returns the sections of each of the catalogue's locks that allow delegation.
    fn all_sections(&self) -> Result<Vec<(&'static str, Sections)>> {
        let find = |(entry, audit): (&'static catalogue::Entry, _)| {
            Ok((entry.name(), resolve::sections(entry.kind, audit, self)?))
        };
        catalogue::delegated().map(find).collect()
    }

    /// Returns the functions that may be delegated on this kernel, for each lock that has any.
    pub fn cleared_functions(&self) -> BTreeMap<String, Vec<String>> {
        let all = self.all_sections().unwrap_or_default().into_iter();
        let names = |sections: Sections| sections.found.into_iter().map(|it| it.name).collect();
        all.filter(|(_, it)| !it.found.is_empty())
            .map(|(lock, it)| (lock.into(), names(it)))
            .collect()
    }

    /// Checks that some critical section may be delegated on this kernel.
    pub fn check_delegation(&self) -> Check {
        let refusal = delegation_obstacle(self.machine).or_else(|| {
            (!self.has_read_source()).then_some(())?;
            match self.all_sections() {
                Ok(all) if all.iter().any(|(_, sections)| !sections.found.is_empty()) => None,
                Ok(all) => {
                    Some(format!("no section is cleared: {}", all.first()?.1.skipped.first()?))
                }
                Err(error) => Some(format!("{error:#}")),
            }
        });
        Check::new("kernel delegation", "tclock in the kernel").fails_if(
            refusal.is_some(),
            refusal.unwrap_or_default(),
            "use RON for spinlocks and CST for mutexes and rwsems",
        )
    }

    fn check_code(&self, kind: Kind, audit: &Delegation, function: &Function) -> Result<(), Doubt> {
        if let Some(why) = &audit.unchecked {
            return Err(Doubt::Undecided(why.clone()));
        }
        let undecided = |error: &anyhow::Error| Doubt::Undecided(format!("{error:#}"));
        let symbols = self.symbols().map_err(|error| undecided(&error))?;
        let image = self.image.get_or_init(|| Image::read(&self.machine.root, symbols));
        code_check::check(
            image.as_ref().map_err(undecided)?,
            symbols,
            kind,
            &audit.shares,
            &function.code,
        )
    }
}

impl RunningKernel for Resolver<'_> {
    fn symbols(&self) -> Result<&Symbols> {
        if let Some(symbols) = self.symbols.get() {
            return Ok(symbols);
        }
        require([addresses(&self.machine.kernel())])?;
        let symbols = Symbols::read(&self.machine.root)?;
        Ok(self.symbols.get_or_init(|| symbols))
    }

    fn shape(&self, name: &str) -> Option<(Kind, Proof)> {
        let shapes = self.shapes.get_or_init(|| shapes::read(&self.machine.root));
        shapes.iter().find(|shape| shape.name == name).map(|shape| (shape.kind, shape.proof()))
    }

    fn refusal(&self, kind: Kind, audit: &Delegation, function: &Function) -> Option<String> {
        match self.check_code(kind, audit, function).err()? {
            Doubt::Unsafe(why) => Some(why),
            // A test module is built from the source that its reading describes.
            Doubt::Undecided(_) if audit.module.is_some() && audit.unchecked.is_some() => None,
            Doubt::Undecided(why) if audit.module.is_some() => Some(why),
            Doubt::Undecided(why) => Some(format!("{why}, and {}", self.unread_source(audit)?)),
        }
    }
}
