// SPDX-License-Identifier: MIT
//! Saves the kernel's settings before a provisional change, and restores them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::steps::{Step, Transaction};
use super::undo;
use crate::components::component::{Component, Setting, Settings};
use crate::components::locks;
use crate::machine::Sysroot;
use crate::modules::module::Module;

/// The setting of every component at one moment.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint {
    settings: Settings,
    /// The other modules that were loaded then. The lock module's setting may hold their addresses.
    other_modules: BTreeSet<String>,
}

/// Returns the name and address of each loaded module that is not ours. It parses `/proc/modules`
/// itself, because procfs-core leaves out the address.
fn other_modules(root: &Sysroot) -> BTreeSet<String> {
    let list = root.read("proc/modules").unwrap_or_default();
    let identify = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let name = words.first().filter(|name| Module::named(name).is_none())?;
        Some(format!("{name} {}", words.get(5)?))
    };
    list.lines().filter_map(identify).collect()
}

impl Checkpoint {
    pub fn take(journal: &Journal) -> Result<Self> {
        let root = &journal.machine.root;
        let [locks, bypass, abis] =
            Component::ALL.map(|component| Setting::in_force(root, component));
        Ok(Self { settings: [locks?, bypass?, abis?], other_modules: other_modules(root) })
    }

    /// Restores the saved settings. If that fails, the machine is made stock, and the error says
    /// so.
    pub fn restore(&self, journal: &Journal) -> Result<()> {
        let Err(error) = self.reapply(journal) else { return Ok(()) };
        let loaded: Vec<_> =
            Component::loaded(&journal.machine.root).into_iter().map(Into::into).collect();
        undo::run(journal, &loaded).with_context(|| {
            format!("what was there before could not be brought back ({error:#}), nor stock")
        })?;
        Err(error.context("everything is stock, since the earlier plan could not be brought back"))
    }

    fn reapply(&self, journal: &Journal) -> Result<()> {
        let root = &journal.machine.root;
        locks::end_lease(journal.machine)?;
        ensure!(
            self.settings[0].is_none() || self.other_modules.is_subset(&other_modules(root)),
            "a kernel module has been unloaded since, so its addresses may be stale"
        );
        let steps = Step::all(root, self.settings.clone())?;
        let transaction = Transaction::prepare(journal.machine, &steps)?;
        transaction.run(journal, None)?;
        // A module that cannot be unloaded is still switched off, and `locktune status` shows it.
        transaction.unload_unwanted(journal);
        Ok(())
    }
}
