// SPDX-License-Identifier: MIT
//! Changes every component, or none.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::component::{self, Change, Setting};
use super::journal::{Journal, State};
use super::module::Module;
use super::{UNCHANGED, build, undo};
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;

/// One component's way from what was found to what is wanted.
pub struct Step {
    pub module: Module,
    pub change: Change,
    wanted: Option<Setting>,
    found: Option<Setting>,
}

impl Step {
    pub fn new(root: &Sysroot, module: Module, wanted: Option<Setting>) -> Result<Self> {
        let loaded = module.is_loaded();
        let change = match (&wanted, loaded) {
            (None, false) => Change::None,
            (None, true) => Change::Unload,
            (Some(_), false) => Change::Load,
            (Some(wanted), true) => wanted.change(root)?,
        };
        let found = if loaded { Setting::in_force(root, module)? } else { None };
        Ok(Self { module, change, wanted, found })
    }

    /// A module that is to go is only switched off, because that can be undone.
    fn take(&self, root: &Sysroot, file: Option<&PathBuf>) -> Result<()> {
        if let Some(file) = file {
            self.module.load(file)?;
        }
        match &self.wanted {
            Some(wanted) => wanted.enforce(root),
            None => component::switch_off(root, self.module),
        }
    }

    /// The step may have failed at any point.
    fn take_back(&self, root: &Sysroot) -> Result<()> {
        match &self.found {
            None => component::remove(root, self.module),
            _ if Setting::in_force(root, self.module)? == self.found => Ok(()),
            Some(found) => found.enforce(root),
        }
    }
}

/// Takes the steps between two journal entries, or takes them back. Returns why a module that is
/// switched off could not be unloaded; the plan is in force all the same.
pub fn run(journal: &Journal, kernel: &Kernel, steps: &[Step]) -> Result<Vec<anyhow::Error>> {
    let root = Sysroot::live();
    let modules = |keep: fn(&Step) -> bool| -> Vec<_> {
        steps.iter().filter(|step| keep(step)).map(|step| step.module).collect()
    };
    let mut work = Vec::new();
    for step in steps.iter().filter(|step| !matches!(step.change, Change::None | Change::Keep)) {
        let file = (step.change == Change::Load).then(|| build::module_for(kernel, step.module));
        work.push((step, file.transpose().context(UNCHANGED)?));
    }
    let commit = || journal.write(State::Applied, &modules(|step| step.wanted.is_some()));
    if work.is_empty() {
        // This completes an apply that was killed just before its last step.
        return commit().map(|()| Vec::new());
    }

    let involved = modules(|step| step.change != Change::None);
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
    let unwanted = modules(|step| step.change == Change::Unload).into_iter();
    Ok(unwanted.filter_map(|module| component::unload(&root, module, "apply").err()).collect())
}

fn roll_back(root: &Sysroot, journal: &Journal, begun: &[&Step]) -> Result<()> {
    undo::try_all(begun.iter().rev().map(|step| step.take_back(root)))?;
    match &Module::loaded()[..] {
        [] => undo::forget(journal),
        loaded => journal.write(State::Applied, loaded),
    }
}
