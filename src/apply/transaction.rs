// SPDX-License-Identifier: MIT
//! Changes every component, or none.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::component::{self, Change, Part, Setting};
use super::journal::{Journal, State};
use super::module::Module;
use super::{UNCHANGED, build, undo};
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
    pub fn new(root: &Sysroot, part: Part, wanted: Option<Setting>) -> Result<Self> {
        let loaded = part.is_loaded();
        let change = match (&wanted, loaded) {
            (None, false) => Change::None,
            (None, true) => Change::Unload,
            (Some(_), false) => Change::Load,
            (Some(wanted), true) => wanted.change(root)?,
        };
        let found = if loaded { Setting::in_force(root, part)? } else { None };
        Ok(Self { part, change, wanted, found })
    }

    /// A module that is to go is only switched off, because that can be undone.
    fn take(&self, root: &Sysroot, file: Option<&(Module, PathBuf)>) -> Result<()> {
        if let Some((module, file)) = file {
            module.load(file)?;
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

/// Takes the steps between two journal entries, or takes them back. Returns why a module that is
/// switched off could not be unloaded; the plan is in force all the same.
pub fn run(journal: &Journal, kernel: &Kernel, steps: &[Step]) -> Result<Vec<anyhow::Error>> {
    let root = Sysroot::live();
    let parts = |keep: fn(&Step) -> bool| -> Vec<_> {
        steps.iter().filter(|step| keep(step)).map(|step| step.part).collect()
    };
    let mut work = Vec::new();
    for step in steps.iter().filter(|step| !matches!(step.change, Change::None | Change::Keep)) {
        let file = match (step.part, step.change) {
            (Part::Module(module), Change::Load) => {
                Some((module, build::module_for(kernel, module).context(UNCHANGED)?))
            }
            _ => None,
        };
        work.push((step, file));
    }
    let commit = || journal.write(State::Applied, &parts(|step| step.wanted.is_some()));
    if work.is_empty() {
        // This completes an apply that was killed just before its last step.
        return commit().map(|()| Vec::new());
    }

    let involved = parts(|step| step.change != Change::None);
    journal.write(State::Applying, &involved).context(UNCHANGED)?;
    let mut begun = Vec::new();
    let taken = work.iter().try_for_each(|(step, file)| {
        begun.push(*step);
        step.take(&root, file.as_ref())
    });
    if let Err(error) = taken.and_then(|()| commit()) {
        roll_back(&root, journal, &begun).with_context(|| {
            format!("{error:#}; undoing that failed too, so run locktune revert")
        })?;
        return Err(error.context(UNCHANGED));
    }
    let unwanted = parts(|step| step.change == Change::Unload).into_iter();
    Ok(unwanted.filter_map(|part| component::unload(&root, part, "apply").err()).collect())
}

fn roll_back(root: &Sysroot, journal: &Journal, begun: &[&Step]) -> Result<()> {
    undo::try_all(begun.iter().rev().map(|step| step.take_back(root)))?;
    match &Part::loaded()[..] {
        [] => undo::forget(journal),
        loaded => journal.write(State::Applied, loaded),
    }
}
