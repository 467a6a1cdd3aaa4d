// SPDX-License-Identifier: MIT
//! A plan that is applied again at each boot, unless there is reason to doubt it.
//!
//! The plan is kept by its names, so every boot resolves them afresh. A mark is synced before it
//! takes effect and cleared by an orderly shutdown, so a mark from another boot means a crash.

pub mod unit;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::apply::journal::{self, Journal};
use crate::apply::state::StateFile;
use crate::apply::{self, Outcome, Reverted};
use crate::machine::Sysroot;
use crate::machine::topology::Topology;
use crate::plan::Plan;

const FILE: StateFile = StateFile { name: "persisted.json", version: 1 };
const NOT_STARTED: &str = "a plan is persisted, but locktune.service is not enabled, so no boot will \
                           apply it; run locktune apply --persist again, or revert";

/// One boot of one machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Boot {
    id: String,
    release: String,
    /// A distribution can change a kernel and keep its release.
    build: String,
    /// The topology's fingerprint.
    topology: String,
    description: String,
}

impl Boot {
    fn current() -> Result<Self> {
        let root = Sysroot::live();
        let topology = Topology::read(&root)?;
        Ok(Self {
            id: journal::boot_id()?,
            release: root.read("proc/sys/kernel/osrelease")?,
            build: root.read("proc/sys/kernel/version")?,
            topology: topology.fingerprint(),
            description: topology.describe(),
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Persisted {
    schema_version: u32,
    /// The last boot that had the plan.
    boot: Boot,
    /// That boot has not yet seen the plan undone in good order.
    in_force: bool,
    /// Why it could not be applied then.
    failure: Option<String>,
    /// As TOML.
    plan: String,
}

pub fn exists() -> bool {
    FILE.exists()
}

impl Persisted {
    pub fn read() -> Result<Option<Self>> {
        FILE.read()
    }

    fn write(&self, _: &Journal) -> Result<()> {
        FILE.write(self)
    }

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

    /// Why it is not applied at boot, or why that last failed.
    pub fn problem(&self) -> Result<Option<String>> {
        let failure = self.failure.as_ref().map(|why| format!("the persisted plan failed: {why}"));
        let unstarted = unit::is_left_out().then(|| NOT_STARTED.into());
        Ok(unstarted.or(self.doubt(&Boot::current()?)).or(failure))
    }
}

/// Keeps a plan that has just been applied. Returns false if there is no systemd to apply it again.
pub fn keep(plan: &Plan, unit: &unit::Unit) -> Result<bool> {
    let persisted = Persisted {
        schema_version: FILE.version,
        boot: Boot::current()?,
        in_force: true,
        failure: None,
        plan: plan.to_toml()?,
    };
    // The lock is let go before the unit starts, since that takes it too.
    persisted.write(&Journal::lock()?)?;
    unit.enable().inspect_err(|_| drop(forget()))
}

/// Returns whether there was a plan. It needs no disk space.
pub fn forget() -> Result<bool> {
    let existed = exists();
    if existed || unit::is_enabled() {
        let journal = Journal::lock()?;
        FILE.remove()?;
        drop(journal);
        unit::disable()?;
    }
    Ok(existed)
}

pub enum Start {
    NoPlan,
    Skipped(String),
    Applied(Box<Outcome>),
}

/// Applies the persisted plan, unless it is in doubt.
pub fn start() -> Result<Start> {
    if !exists() {
        return Ok(Start::NoPlan);
    }
    let (mut journal, boot) = (Journal::lock()?, Boot::current()?);
    let Some(persisted) = Persisted::read()? else { return Ok(Start::NoPlan) };
    if let Some(doubt) = persisted.doubt(&boot) {
        return Ok(Start::Skipped(doubt));
    }
    let plan = Plan::parse(&persisted.plan).context("the persisted plan")?;
    let was_in_force = persisted.in_force;
    let persisted = Persisted { boot, in_force: true, failure: None, ..persisted };
    persisted.write(&journal)?;

    let outcome = apply::apply_under(&mut journal, &plan);
    if let Err(error) = &outcome {
        let failure = Some(format!("{error:#}"));
        Persisted { in_force: was_in_force, failure, ..persisted }.write(&journal)?;
    }
    outcome.map(|outcome| Start::Applied(Box::new(outcome)))
}

/// Reverts, keeps the persisted plan, and notes that this boot did not crash under it. `None` if
/// the plan is not in force.
pub fn stop() -> Result<Option<Reverted>> {
    let this_boot = journal::boot_id()?;
    let is_ours = |persisted: &Persisted| persisted.in_force && persisted.boot.id == this_boot;
    if !Persisted::read()?.is_some_and(|persisted| is_ours(&persisted)) {
        return Ok(None);
    }
    // A module that lingers is switched off, so that failure is no crash.
    let reverted = apply::revert();
    let journal = Journal::lock()?;
    if let Some(persisted) = Persisted::read()?.filter(is_ours) {
        Persisted { in_force: false, ..persisted }.write(&journal)?;
    }
    reverted.map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first format, as it is stored.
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
            let mut stored: Persisted = crate::document::parse_json(STORED, FILE.version).unwrap();
            let mut now = stored.boot.clone();
            change(&mut stored, &mut now);
            let doubt = stored.doubt(&now);
            assert_eq!(doubt.is_some(), wanted.is_some(), "{doubt:?}");
            assert!(doubt.unwrap_or_default().contains(wanted.unwrap_or_default()), "{wanted:?}");
        }
    }
}
