// SPDX-License-Identifier: MIT
//! A plan that is applied again at each boot, unless there is reason to doubt it.
//!
//! The plan is stored with names and not addresses, so every boot resolves the names afresh. The
//! flag `in_force` is synced to disk before the plan takes effect and is cleared by an orderly
//! shutdown, so a flag that another boot left set means that it crashed.

pub mod unit;

use anyhow::{Context, Result};
use locktune_core::plan::Plan;
use serde::{Deserialize, Serialize};

use crate::machine::{Machine, Sysroot};
use crate::transaction::journal::Journal;
use crate::transaction::store::StoredFile;
use crate::transaction::{self, Outcome, Reverted};

const FILE: StoredFile = StoredFile { name: "persisted.json", version: 1 };
const NOT_STARTED: &str = "a plan is persisted, but locktune.service is not enabled, so no boot will \
                           apply it; run locktune apply --persist again, or revert";

/// The identity, kernel and topology of one boot of a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Boot {
    id: String,
    release: String,
    /// The kernel's `uname -v`. A distribution can change a kernel and keep its release.
    build: String,
    /// The topology's fingerprint.
    topology: String,
    /// The topology in words, for messages.
    description: String,
}

impl Boot {
    fn current(machine: &Machine) -> Result<Self> {
        let (root, topology) = (&machine.root, machine.topology()?);
        Ok(Self {
            id: machine.boot_id()?,
            release: root.read("proc/sys/kernel/osrelease")?,
            build: root.read("proc/sys/kernel/version")?,
            topology: topology.fingerprint(),
            description: topology.describe(),
        })
    }
}

/// The stored plan, with the outcome of the last boot that applied it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Persisted {
    schema_version: u32,
    /// The last boot that had the plan.
    boot: Boot,
    /// Whether that boot has applied the plan and not yet undone it in an orderly shutdown.
    in_force: bool,
    /// The reason why that boot could not apply the plan, if it could not.
    failure: Option<String>,
    /// The plan, as TOML.
    plan: String,
}

/// Whether a plan is persisted.
pub fn exists(root: &Sysroot) -> bool {
    FILE.exists(root)
}

impl Persisted {
    pub fn read(root: &Sysroot) -> Result<Option<Self>> {
        FILE.read(root)
    }

    fn write(&self, journal: &Journal) -> Result<()> {
        FILE.write(&journal.machine.root, self)
    }

    /// Returns why the plan must be skipped in the boot `now`: a crash, or a changed kernel or
    /// topology.
    fn doubt(&self, now: &Boot) -> Option<String> {
        let then = &self.boot;
        let cause = if self.in_force && then.id != now.id {
            "the last boot that had it ended in a crash or a loss of power".into()
        } else if then.release != now.release {
            format!("the kernel has changed from {} to {}", then.release, now.release)
        } else if then.build != now.build {
            format!("the kernel has changed from the build {} to {}", then.build, now.build)
        } else if then.topology != now.topology {
            format!("the topology has changed from {} to {}", then.description, now.description)
        } else {
            return None;
        };
        Some(format!(
            "the persisted plan is skipped at boot: {cause}; check it, and run locktune apply \
             --persist again"
        ))
    }

    /// Returns why the plan will not be applied at boot, or else why applying it last failed.
    pub fn problem(&self, machine: &Machine) -> Result<Option<String>> {
        let failure = self.failure.as_ref().map(|why| format!("the persisted plan failed: {why}"));
        let unstarted = unit::is_left_out(&machine.root).then(|| NOT_STARTED.into());
        Ok(unstarted.or(self.doubt(&Boot::current(machine)?)).or(failure))
    }
}

/// Persists a plan that has just been applied. Returns false if there is no systemd to apply it
/// again.
pub fn keep(machine: &Machine, plan: &Plan, unit: &unit::Unit) -> Result<bool> {
    let persisted = Persisted {
        schema_version: FILE.version,
        boot: Boot::current(machine)?,
        in_force: true,
        failure: None,
        plan: plan.to_toml()?,
    };
    // The journal's lock is released before the unit starts, since the unit takes it too.
    persisted.write(&Journal::lock(machine)?)?;
    unit.enable(machine).inspect_err(|_| drop(forget(machine)))
}

/// Removes the persisted plan and disables the unit, which needs no free disk space. Returns
/// whether there was a plan.
pub fn forget(machine: &Machine) -> Result<bool> {
    let existed = exists(&machine.root);
    if existed || unit::is_enabled(&machine.root) {
        let journal = Journal::lock(machine)?;
        FILE.remove(&machine.root)?;
        drop(journal);
        unit::disable(machine)?;
    }
    Ok(existed)
}

/// The result of [`start`].
pub enum Start {
    NoPlan,
    Skipped(String),
    Applied(Box<Outcome>),
}

/// Applies the persisted plan, unless the last boot that had it crashed, or the kernel or topology
/// has changed.
pub fn start(machine: &Machine) -> Result<Start> {
    if !exists(&machine.root) {
        return Ok(Start::NoPlan);
    }
    let (mut journal, boot) = (Journal::lock(machine)?, Boot::current(machine)?);
    let Some(persisted) = Persisted::read(&machine.root)? else { return Ok(Start::NoPlan) };
    if let Some(doubt) = persisted.doubt(&boot) {
        return Ok(Start::Skipped(doubt));
    }
    let plan = Plan::parse(&persisted.plan).context("the persisted plan")?;
    let was_in_force = persisted.in_force;
    let persisted = Persisted { boot, in_force: true, failure: None, ..persisted };
    persisted.write(&journal)?;

    let outcome = transaction::apply_under(&mut journal, &plan);
    if let Err(error) = &outcome {
        let failure = Some(format!("{error:#}"));
        Persisted { in_force: was_in_force, failure, ..persisted }.write(&journal)?;
    }
    outcome.map(|outcome| Start::Applied(Box::new(outcome)))
}

/// Reverts the machine, keeps the persisted plan, and records that this boot did not crash under
/// it. Returns `None` if the plan is not in force.
pub fn stop(machine: &Machine) -> Result<Option<Reverted>> {
    let this_boot = machine.boot_id()?;
    let is_ours = |persisted: &Persisted| persisted.in_force && persisted.boot.id == this_boot;
    if !Persisted::read(&machine.root)?.is_some_and(|persisted| is_ours(&persisted)) {
        return Ok(None);
    }
    // A module that cannot be unloaded is still switched off, so this failure is not recorded as a
    // crash.
    let reverted = transaction::revert(machine);
    let journal = Journal::lock(machine)?;
    if let Some(persisted) = Persisted::read(&machine.root)?.filter(is_ours) {
        Persisted { in_force: false, ..persisted }.write(&journal)?;
    }
    reverted.map(Some)
}

#[cfg(test)]
mod tests {
    use locktune_core::document::parse_json;

    use super::*;

    /// A persisted plan in version 1 of the format, as it is stored on disk.
    const STORED: &str = r##"{
        "schema_version": 1,
        "boot": {
            "id": "a", "release": "6.12.1", "build": "#1 SMP", "topology": "01", "description": "4 CPUs"
        },
        "in_force": false,
        "failure": null,
        "plan": "schema_version = 1"
    }"##;

    #[test]
    fn a_crash_or_another_kernel_or_topology_is_a_doubt() {
        type Change = fn(&mut Persisted, &mut Boot);
        let cases: [(Change, _); 6] = [
            (|_, now| now.id = "b".into(), None),
            (|stored, _| stored.in_force = true, None),
            (|stored, now| (stored.in_force, now.id) = (true, "b".into()), Some("a crash")),
            (|_, now| now.release = "6.12.2".into(), Some("from 6.12.1 to 6.12.2")),
            (|_, now| now.build = "#2 SMP".into(), Some("from the build #1 SMP to #2 SMP")),
            (|_, now| now.topology = "02".into(), Some("topology has changed from 4 CPUs")),
        ];
        for (change, wanted) in cases {
            let mut stored: Persisted = parse_json(STORED, FILE.version).unwrap();
            let mut now = stored.boot.clone();
            change(&mut stored, &mut now);
            let doubt = stored.doubt(&now);
            assert_eq!(doubt.is_some(), wanted.is_some(), "{doubt:?}");
            assert!(doubt.unwrap_or_default().contains(wanted.unwrap_or_default()), "{wanted:?}");
        }
    }
}
