// SPDX-License-Identifier: MIT
//! Loads a module only for as long as a benchmark runs.

use std::marker::PhantomData;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::journal::{Journal, Phase};
use super::undo;
use crate::check::require;
use crate::components::bypass::counters::Counters as BypassCounters;
use crate::components::bypass::coverage::Planned;
use crate::components::component::Component;
use crate::components::locks::config;
use crate::components::locks::counters::Counters;
use crate::components::locks::resolve::Target;
use crate::components::{Change, bypass};
use crate::machine::{Machine, real_time};
use crate::modules::build;
use crate::modules::module::Module;
use crate::modules::requirements::module_file;

/// The interface through which a benchmark controls a module while it is loaded.
pub trait Handle {
    const MODULE: Module;
    fn new(machine: Machine) -> Self;
}

/// The exclusive right to load a module for a while. It holds the journal's lock, so `apply` and
/// `revert` wait until it is dropped.
pub struct Reservation<'a, H> {
    journal: Journal<'a>,
    handle: PhantomData<H>,
}

impl<'a, H: Handle> Reservation<'a, H> {
    /// Takes the reservation, without changing the kernel. Fails if the module cannot be loaded, or
    /// if any component is loaded already.
    pub fn new(machine: &'a Machine) -> Result<Self> {
        require(Component::Module(H::MODULE).requirements(machine))?;
        require([real_time::requirement(machine)])?;
        let journal = Journal::lock(machine)?;
        ensure!(
            Component::loaded(&machine.root).is_empty(),
            "a plan is applied, and the trials would replace it; run locktune revert first"
        );
        require(module_file(machine, H::MODULE))?;
        Ok(Self { journal, handle: PhantomData })
    }

    /// Loads the module, calls `work`, and unloads the module even if `work` fails or panics.
    pub fn with_module<T>(self, work: impl FnOnce(&H) -> Result<T>) -> Result<T> {
        let (machine, component) = (self.journal.machine, Component::Module(H::MODULE));
        let file = build::module_for(machine, H::MODULE)?;
        // The entry never becomes `Applied`, so `status` warns if this process is killed.
        self.journal.write(Phase::Applying, &[component])?;
        let run = || H::MODULE.load(machine, &file).and_then(|()| work(&H::new(machine.clone())));
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        undo::run(&self.journal, &[component.into()])?;
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// A benchmark's handle on the lock module.
pub struct Locks(Machine);

impl Handle for Locks {
    const MODULE: Module = Module::Locks;

    fn new(machine: Machine) -> Self {
        Self(machine)
    }
}

impl Locks {
    /// Configures the module for `target`, which resets its counters. Without a target nothing is
    /// hooked, so the kernel is stock.
    pub fn set(&self, target: Option<&Target>) -> Result<()> {
        config::write(&self.0, &target.map_or(config::OFF.into(), config::text))
    }

    pub fn counters(&self) -> Result<Option<Counters>> {
        Counters::read(&self.0.root)
    }
}

/// A benchmark's handle on the bypass module.
pub struct Bypass(Machine);

impl Handle for Bypass {
    const MODULE: Module = Module::Bypass;

    fn new(machine: Machine) -> Self {
        Self(machine)
    }
}

impl Bypass {
    /// Bypasses root's processes of `executable`. A change drops every translation, but does not
    /// reset the counters. Without an executable nothing is hooked, so the kernel is stock.
    pub fn set(&self, executable: Option<&Path>) -> Result<()> {
        let wanted = Vec::from_iter(executable.map(Planned::for_root));
        match bypass::change(&self.0.root, &wanted)? {
            Change::Keep => Ok(()),
            _ => bypass::set(&self.0, &wanted),
        }
    }

    pub fn counters(&self) -> Result<BypassCounters> {
        BypassCounters::read(&self.0.root)?.context("the bypass module has been unloaded")
    }
}
