// SPDX-License-Identifier: MIT
//! What the kernel had before a change that is on trial, and the way back to it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::component::{Part, Setting, Settings};
use super::journal::Journal;
use super::module::Module;
use super::transaction::{Step, Transaction};
use super::{locks, undo};
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;

#[derive(Serialize, Deserialize)]
pub struct Before {
    settings: Settings,
    other_modules: BTreeSet<String>,
}

/// Each with its address.
fn other_modules(root: &Sysroot) -> BTreeSet<String> {
    let list = root.read("proc/modules").unwrap_or_default();
    let identify = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let name = words.first().filter(|name| Module::named(name).is_none())?;
        Some(format!("{name} {}", words.get(5)?))
    };
    list.lines().filter_map(identify).collect()
}

impl Before {
    pub fn note(_: &Journal) -> Result<Self> {
        let root = Sysroot::live();
        let [locks, bypass, abis] = Part::ALL.map(|part| Setting::in_force(&root, part));
        Ok(Self { settings: [locks?, bypass?, abis?], other_modules: other_modules(&root) })
    }

    /// If that fails, the machine is made stock, and the error says so.
    pub fn restore(&self, journal: &Journal) -> Result<()> {
        let Err(error) = self.reapply(journal) else { return Ok(()) };
        let loaded: Vec<_> = Part::loaded().into_iter().map(Into::into).collect();
        undo::run(journal, &loaded).with_context(|| {
            format!("what was there before could not be brought back ({error:#}), nor stock")
        })?;
        Err(error.context("everything is stock, since the earlier plan could not be brought back"))
    }

    fn reapply(&self, journal: &Journal) -> Result<()> {
        let root = Sysroot::live();
        locks::end_lease(&root)?;
        ensure!(
            self.settings[0].is_none() || self.other_modules.is_subset(&other_modules(&root)),
            "a kernel module has been unloaded since, so its addresses may be stale"
        );
        let steps = Step::all(&root, self.settings.clone())?;
        let transaction = Transaction::prepare(&Kernel::live(), &steps)?;
        transaction.run(journal, None)?;
        // A module that lingers is switched off, and `status` shows it.
        transaction.unload_unwanted(journal);
        Ok(())
    }
}
