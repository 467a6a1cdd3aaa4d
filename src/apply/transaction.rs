// SPDX-License-Identifier: MIT
//! Changes every component, or none.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::component::{self, Change, Part, Setting, Settings};
use super::journal::{self, Journal, State};
use super::module::Module;
use super::{UNCHANGED, build, locks, undo};
use crate::doctor;
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;

/// One component's way from what was found to what is wanted.
pub struct Step {
    pub part: Part,
    pub change: Change,
    wanted: Option<Setting>,
    found: Option<Setting>,
}

impl Step {
    pub fn all(root: &Sysroot, [locks, bypass, abis]: Settings) -> Result<[Self; 3]> {
        Ok([
            Self::new(root, Part::LOCKS, locks)?,
            Self::new(root, Part::BYPASS, bypass)?,
            Self::new(root, Part::Abis, abis)?,
        ])
    }

    /// Leaves the other components exactly as they are.
    pub fn locks_alone(root: &Sysroot, wanted: Option<Setting>) -> Result<[Self; 3]> {
        let keep = |part| -> Result<Self> {
            let found = Setting::in_force(root, part)?;
            let change = if found.is_some() { Change::Keep } else { Change::None };
            Ok(Self { part, change, wanted: found.clone(), found })
        };
        Ok([Self::new(root, Part::LOCKS, wanted)?, keep(Part::BYPASS)?, keep(Part::Abis)?])
    }

    fn new(root: &Sysroot, part: Part, wanted: Option<Setting>) -> Result<Self> {
        let loaded = part.is_loaded();
        let change = match (&wanted, loaded) {
            (None, false) => Change::None,
            (None, true) => Change::Unload,
            (Some(_), false) => Change::Load,
            (Some(wanted), true) => wanted.change(root)?,
        };
        Ok(Self { part, change, wanted, found: Setting::in_force(root, part)? })
    }

    /// The checks that depend on what is loaded.
    pub fn check(&self, kernel: &Kernel) -> Result<()> {
        match (self.part, self.change) {
            (Part::Module(module), Change::Load) => {
                doctor::require(doctor::module_file(kernel, module))
            }
            // The service and the module share a private binary interface.
            (Part::BYPASS, Change::Reconfigure | Change::Restart(_)) => {
                let sources = journal::read().ok().flatten().and_then(|entry| entry.sources);
                ensure!(
                    sources.is_none_or(|sources| sources == build::sources()),
                    "another version of locktune loaded the bypass module; run locktune revert first"
                );
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A module that is to go is only switched off, because that can be undone.
    fn take(
        &self,
        root: &Sysroot,
        file: Option<&(Module, PathBuf)>,
        lease: Option<Duration>,
    ) -> Result<()> {
        if let Some((module, file)) = file {
            module.load(file)?;
        }
        if let (Some(Setting::Locks(_)), Some(lease)) = (&self.wanted, lease) {
            locks::lease(root, lease)?;
        }
        match &self.wanted {
            Some(wanted) => wanted.enforce(root),
            None => component::switch_off(root, self.part),
        }
    }

    /// The step may have failed at any point.
    fn take_back(&self, root: &Sysroot) -> Result<()> {
        match &self.found {
            None => component::remove(root, self.part),
            _ if Setting::in_force(root, self.part)? == self.found => Ok(()),
            Some(found) => found.enforce(root),
        }
    }
}

/// Steps whose modules have been built, so that little is left to fail or to take long.
pub struct Transaction<'a> {
    steps: &'a [Step],
    work: Vec<(&'a Step, Option<(Module, PathBuf)>)>,
}

impl<'a> Transaction<'a> {
    pub fn prepare(kernel: &Kernel, steps: &'a [Step]) -> Result<Self> {
        let mut work = Vec::new();
        for step in steps.iter().filter(|step| !matches!(step.change, Change::None | Change::Keep))
        {
            let file = match (step.part, step.change) {
                (Part::Module(module), Change::Load) => {
                    Some((module, build::module_for(kernel, module).context(UNCHANGED)?))
                }
                _ => None,
            };
            work.push((step, file));
        }
        Ok(Self { steps, work })
    }

    fn parts(&self, keep: fn(&Step) -> bool) -> Vec<Part> {
        self.steps.iter().filter(|step| keep(step)).map(|step| step.part).collect()
    }

    /// Takes the steps between two journal entries, or takes them back. Locks that it changes
    /// return to stock by themselves after `lease`.
    pub fn run(&self, journal: &Journal, lease: Option<Duration>) -> Result<()> {
        let root = Sysroot::live();
        let commit = || journal.commit(&self.parts(|step| step.wanted.is_some()));
        if self.work.is_empty() {
            // This completes an apply that was killed just before its last step.
            return commit();
        }

        let involved = self.parts(|step| step.change != Change::None);
        journal.write(State::Applying, &involved).context(UNCHANGED)?;
        let mut begun = Vec::new();
        let taken = self.work.iter().try_for_each(|(step, file)| {
            begun.push(*step);
            step.take(&root, file.as_ref(), lease)
        });
        if let Err(error) = taken.and_then(|()| commit()) {
            roll_back(&root, journal, &begun).with_context(|| {
                format!("{error:#}; undoing that failed too, so run locktune revert")
            })?;
            return Err(error.context(UNCHANGED));
        }
        Ok(())
    }

    /// Follows [`Self::run`]. Returns why a module that is switched off could not be unloaded; the
    /// plan is in force all the same.
    pub fn unload_unwanted(&self, journal: &Journal) -> Vec<anyhow::Error> {
        let unload = |part| component::unload(&Sysroot::live(), part, "apply").err();
        let unwanted = self.parts(|step| step.change == Change::Unload);
        let mut problems: Vec<_> = unwanted.into_iter().filter_map(unload).collect();
        if Part::loaded().is_empty() {
            problems.extend(undo::forget(journal).err());
        }
        problems
    }
}

fn roll_back(root: &Sysroot, journal: &Journal, begun: &[&Step]) -> Result<()> {
    undo::try_all(begun.iter().rev().map(|step| step.take_back(root)))?;
    match &Part::loaded()[..] {
        [] => undo::forget(journal),
        loaded => journal.write(State::Applied, loaded),
    }
}
