// SPDX-License-Identifier: MIT
//! Gives systemd services their pthread policies, each time that they start.
//!
//! A service's [`drop_in`] leaves its commands alone. It only has systemd run a helper unit first,
//! and read the environment file that the helper writes. The helper [`start`]s by removing that
//! file, so whatever goes wrong, the service starts with stock locks.

mod drop_in;
pub mod start;
pub mod state;
pub mod trial;
mod unit;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use locktune_core::plan::Plan;
use serde::{Deserialize, Serialize};

pub use self::unit::{STARTUP_CALLS, Unit};
use crate::components::pthread::registry::Registry;
use crate::components::pthread::rules::Rules;
use crate::components::pthread::service_environment as environment;
use crate::components::pthread::switch::{self, Change};
use crate::machine::{Machine, Sysroot};
use crate::persist;
use crate::transaction::journal::Journal;
use crate::transaction::store::StoredFile;

const FILE: StoredFile = StoredFile { name: "services.json", version: 1 };

#[derive(Serialize, Deserialize)]
struct Stored {
    schema_version: u32,
    services: Vec<Kept>,
}

/// What is stored for one service.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Kept {
    unit: String,
    /// The service's part of the plan, as TOML.
    plan: String,
    /// The executables whose code is scanned before each start.
    programs: Vec<PathBuf>,
}

fn stored(root: &Sysroot) -> Result<Vec<Kept>> {
    Ok(FILE.read::<Stored>(root)?.map(|stored| stored.services).unwrap_or_default())
}

/// Returns the rules of a plan from [`Plan::for_service`].
fn rules_of(plan: &Plan) -> Result<Rules> {
    let mut rules = Rules::of_plan(plan)?;
    rules.default = plan.services.first().map(|service| service.policy).unwrap_or_default();
    Ok(rules)
}

/// Whether any service has been given a drop-in.
pub fn exist(root: &Sysroot) -> bool {
    FILE.exists(root) || drop_in::exist(root)
}

/// What happened to one service.
#[derive(Debug)]
pub struct Outcome {
    pub unit: String,
    /// Whether the service has a drop-in now. If not, it has lost one.
    pub is_kept: bool,
    /// Whether it runs with the library, and so was switched at once.
    pub has_library: bool,
    pub warnings: Vec<String>,
}

/// The services that a plan names, checked against this machine. The default names none.
#[derive(Default)]
pub struct Wanted {
    services: Vec<(Kept, Rules)>,
    /// The text of the helper unit.
    helper: String,
}

impl Wanted {
    /// Fails if a service does not exist, or could not be given its policies. It changes nothing.
    pub fn of_plan(machine: &Machine, plan: &Plan) -> Result<Self> {
        let mut wanted = Self::default();
        for service in plan.named_services() {
            let check = || -> Result<_> {
                let (unit, part) =
                    (Unit::find(machine, &service.unit)?, plan.for_service(&service));
                unit.check_library_can_load(&machine.root)?;
                part.ring(&machine.topology()?)?;
                let is_new = wanted.units().all(|other| other != unit.name);
                ensure!(is_new, "it is another name for {}, which the plan has too", unit.name);
                let programs = unit.programs(&machine.root);
                Ok((Kept { unit: unit.name, plan: part.to_toml()?, programs }, rules_of(&part)?))
            };
            let checked = check().with_context(|| service.unit.clone())?;
            wanted.services.push(checked);
        }
        if !wanted.services.is_empty() {
            wanted.helper = drop_in::helper_text()?;
        }
        Ok(wanted)
    }

    fn units(&self) -> impl Iterator<Item = &str> {
        self.services.iter().map(|(kept, _)| &*kept.unit)
    }

    /// Says what [`Self::keep`] would do.
    pub fn preview(&self, machine: &Machine) -> Vec<Outcome> {
        let registry = Registry::of_own_folder(machine);
        let running = registry.live.iter().filter_map(|segment| segment.unit.clone());
        let mut dropped = drop_in::units(&machine.root);
        // A service may have the library from a trial, and no drop-in.
        dropped.extend(running.filter(|unit| is_tuned(&registry, unit)));
        dropped.retain(|unit| self.units().all(|kept| kept != unit));
        let outcome = |unit: &str, is_kept| Outcome {
            unit: unit.into(),
            is_kept,
            has_library: registry.of_service(unit).is_some(),
            warnings: Vec::new(),
        };
        let kept = self.units().map(|unit| outcome(unit, true));
        kept.chain(dropped.iter().map(|unit| outcome(unit, false))).collect()
    }

    /// Makes these the only services that have drop-ins, and switches those that run with the
    /// library. No service is restarted. Taking them all away needs no free disk space.
    pub fn keep(&self, machine: &Machine) -> Result<Vec<Outcome>> {
        let (root, mut outcomes) = (&machine.root, self.preview(machine));
        if outcomes.is_empty() && !exist(root) {
            return Ok(outcomes);
        }
        let _journal = Journal::lock(machine)?;
        for Outcome { unit, .. } in outcomes.iter().filter(|outcome| !outcome.is_kept) {
            environment::remove(root, unit)?;
            drop_in::remove(root, unit)?;
        }
        if self.services.is_empty() {
            drop_in::remove_helper(root)?;
            environment::remove_folder(root);
            FILE.remove(root)?;
        } else {
            let services = self.services.iter().map(|(kept, _)| kept.clone()).collect();
            FILE.write(root, &Stored { schema_version: FILE.version, services })?;
            drop_in::write_helper(root, &self.helper)?;
            self.units().try_for_each(|unit| drop_in::write(root, unit))?;
        }
        persist::unit::reload(machine)?;

        // This scan also removes the segments that no service will use any more.
        let registry = Registry::of_own_folder(machine);
        for outcome in &mut outcomes {
            let Some(segment) = registry.of_service(&outcome.unit) else { continue };
            let planned = self.services.iter().find(|(kept, _)| kept.unit == outcome.unit);
            let change = Change::All(planned.map(|it| it.1.clone()).unwrap_or_default(), None);
            let switched = switch::switch(machine, segment.pid, &change);
            outcome.warnings = switched.with_context(|| outcome.unit.clone())?.warnings;
        }
        Ok(outcomes)
    }
}

fn is_tuned(registry: &Registry, unit: &str) -> bool {
    let now = registry.of_service(unit).and_then(|segment| segment.read().ok());
    now.is_some_and(|now| now.rules != Rules::default())
}

#[cfg(test)]
mod tests {
    use locktune_core::document::parse_json;
    use locktune_core::policy::Policy;

    use super::*;

    #[test]
    fn version_1_of_the_file_opens() {
        let text = r#"{ "schema_version": 1, "services": [{ "unit": "a.service", "programs": ["/bin/a"],
            "plan": "schema_version = 1\n[[service]]\nunit = \"a.service\"\npolicy = \"auto\"" }] }"#;
        let kept = &parse_json::<Stored>(text, FILE.version).unwrap().services[0];
        assert_eq!(rules_of(&Plan::parse(&kept.plan).unwrap()).unwrap(), Rules::all(Policy::Auto));
    }
}
