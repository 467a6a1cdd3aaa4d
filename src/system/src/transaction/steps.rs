// SPDX-License-Identifier: MIT
//! Changes every component, or none.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::journal::{self, Journal, Phase};
use super::{UNCHANGED, undo};
use crate::check::require;
use crate::components::component::{self, Component, Setting, Settings};
use crate::components::{Change, locks};
use crate::machine::{Machine, Sysroot};
use crate::modules::module::Module;
use crate::modules::requirements::module_file;
use crate::modules::{self, build};

/// The change of one component from the setting that was found to the one that is wanted.
pub struct Step {
    pub component: Component,
    pub change: Change,
    wanted: Option<Setting>,
    found: Option<Setting>,
}

impl Step {
    /// Returns the step for each of [`Component::ALL`] that leads to these settings.
    pub fn all(root: &Sysroot, [locks, bypass, abis]: Settings) -> Result<[Self; 3]> {
        Ok([
            Self::new(root, Component::LOCKS, locks)?,
            Self::new(root, Component::BYPASS, bypass)?,
            Self::new(root, Component::Abis, abis)?,
        ])
    }

    /// Returns steps that give the lock module `wanted`, and leave the other components exactly as
    /// they are.
    pub fn locks_alone(root: &Sysroot, wanted: Option<Setting>) -> Result<[Self; 3]> {
        let keep = |component| -> Result<Self> {
            let found = Setting::in_force(root, component)?;
            let change = if found.is_some() { Change::Keep } else { Change::None };
            Ok(Self { component, change, wanted: found.clone(), found })
        };
        Ok([
            Self::new(root, Component::LOCKS, wanted)?,
            keep(Component::BYPASS)?,
            keep(Component::Abis)?,
        ])
    }

    fn new(root: &Sysroot, component: Component, wanted: Option<Setting>) -> Result<Self> {
        let loaded = component.is_loaded(root);
        let change = match (&wanted, loaded) {
            (None, false) => Change::None,
            (None, true) => Change::Unload,
            (Some(_), false) => Change::Load,
            (Some(wanted), true) => wanted.change(root)?,
        };
        Ok(Self { component, change, wanted, found: Setting::in_force(root, component)? })
    }

    /// Runs the checks that depend on what is loaded now.
    pub fn check(&self, machine: &Machine) -> Result<()> {
        match (self.component, self.change) {
            (Component::Module(module), Change::Load) => require(module_file(machine, module)),
            // The service and the module share a private binary interface.
            (Component::BYPASS, Change::Reconfigure | Change::Restart(_)) => {
                let sources = journal::read(machine).ok().flatten().and_then(|entry| entry.sources);
                ensure!(
                    sources.is_none_or(|sources| sources == modules::fingerprint()),
                    "another version of locktune loaded the bypass module; run locktune revert first"
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Carries out the step. A module that is no longer wanted is only switched off here, because
    /// that can be undone.
    fn run(
        &self,
        machine: &Machine,
        file: Option<&(Module, PathBuf)>,
        lease: Option<Duration>,
    ) -> Result<()> {
        if let Some((module, file)) = file {
            module.load(machine, file)?;
        }
        if let (Some(Setting::Locks(_)), Some(lease)) = (&self.wanted, lease) {
            locks::lease(machine, lease)?;
        }
        match &self.wanted {
            Some(wanted) => wanted.enforce(machine),
            None => component::switch_off(machine, self.component),
        }
    }

    /// Undoes the step, which may have failed at any point.
    fn undo(&self, machine: &Machine) -> Result<()> {
        match &self.found {
            None => component::remove(machine, self.component),
            _ if Setting::in_force(&machine.root, self.component)? == self.found => Ok(()),
            Some(found) => found.enforce(machine),
        }
    }
}

/// A set of steps that is ready to run. Their modules have been built, so that little is left to
/// fail or to take long.
pub struct Transaction<'a> {
    steps: &'a [Step],
    work: Vec<(&'a Step, Option<(Module, PathBuf)>)>,
}

impl<'a> Transaction<'a> {
    /// Builds the modules that `steps` will load, without changing the kernel.
    pub fn prepare(machine: &Machine, steps: &'a [Step]) -> Result<Self> {
        let mut work = Vec::new();
        for step in steps.iter().filter(|step| !matches!(step.change, Change::None | Change::Keep))
        {
            let file = match (step.component, step.change) {
                (Component::Module(module), Change::Load) => {
                    Some((module, build::module_for(machine, module).context(UNCHANGED)?))
                }
                _ => None,
            };
            work.push((step, file));
        }
        Ok(Self { steps, work })
    }

    fn components(&self, keep: fn(&Step) -> bool) -> Vec<Component> {
        self.steps.iter().filter(|step| keep(step)).map(|step| step.component).collect()
    }

    /// Carries out the steps, with a journal entry before and after them, and undoes them if one
    /// fails. Locks that it changes return to stock by themselves after `lease`.
    pub fn run(&self, journal: &Journal, lease: Option<Duration>) -> Result<()> {
        let commit = || journal.commit(&self.components(|step| step.wanted.is_some()));
        if self.work.is_empty() {
            // This completes an apply that was killed just before its last step.
            return commit();
        }

        let involved = self.components(|step| step.change != Change::None);
        journal.write(Phase::Applying, &involved).context(UNCHANGED)?;
        let mut begun = Vec::new();
        let taken = self.work.iter().try_for_each(|(step, file)| {
            begun.push(*step);
            step.run(journal.machine, file.as_ref(), lease)
        });
        if let Err(error) = taken.and_then(|()| commit()) {
            roll_back(journal, &begun).with_context(|| {
                format!("{error:#}; undoing that failed too, so run locktune revert")
            })?;
            return Err(error.context(UNCHANGED));
        }
        Ok(())
    }

    /// Unloads the modules that [`Self::run`] switched off. Returns why any could not be unloaded;
    /// the plan is in force all the same.
    pub fn unload_unwanted(&self, journal: &Journal) -> Vec<anyhow::Error> {
        let unload = |component| component::unload(journal.machine, component, "apply").err();
        let unwanted = self.components(|step| step.change == Change::Unload);
        let mut problems: Vec<_> = unwanted.into_iter().filter_map(unload).collect();
        if Component::loaded(&journal.machine.root).is_empty() {
            problems.extend(undo::forget(journal).err());
        }
        problems
    }
}

fn roll_back(journal: &Journal, begun: &[&Step]) -> Result<()> {
    undo::try_all(begun.iter().rev().map(|step| step.undo(journal.machine)))?;
    match &Component::loaded(&journal.machine.root)[..] {
        [] => undo::forget(journal),
        loaded => journal.write(Phase::Applied, loaded),
    }
}
