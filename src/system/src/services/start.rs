// SPDX-License-Identifier: MIT
//! Prepares one start of a service. The helper unit runs this.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use locktune_core::plan::Plan;

use super::{Unit, rules_of, stored};
use crate::components::pthread::places::Places;
use crate::components::pthread::registry::Registry;
use crate::components::pthread::review::Review;
use crate::components::pthread::segment::Setup;
use crate::components::pthread::service_environment::{self as environment, Prepared};
use crate::components::pthread::{Preload, library, service_segment};
use crate::machine::Machine;
use crate::trust;

/// The hidden locktune command that the helper unit runs.
pub const COMMAND: &str = "prepare-service";
/// A service that fails within this time has failed to start. systemd's default limit is 90 s.
const STARTING: Duration = Duration::from_secs(120);

/// Writes the environment for the service's next start. Returns a warning for its log if some or all
/// of its locks will be stock.
pub fn prepare(machine: &Machine, unit: &str) -> Result<Option<String>> {
    let (root, last) = (&machine.root, environment::read(&machine.root, unit));
    environment::remove(root, unit)?;
    Registry::remove_ended(machine);

    let as_planned = || {
        let kept = stored(root)?.into_iter().find(|kept| kept.unit == unit);
        let (kept, found) = (kept.context("no plan is stored for it")?, Unit::find(machine, unit)?);
        if let Some(Prepared::Library(age)) = last
            && let Some(result) = found.suspect_end(age < STARTING)
        {
            bail!("it failed when it last had the library ({result}); a restart tries that again");
        }
        give_library(machine, &found, &Plan::parse(&kept.plan)?, &kept.programs)
    };
    as_planned().or_else(|why| {
        environment::write_stock(root, unit, &format!("{why:#}"))?;
        Ok(Some(format!("{unit} starts with stock locks: {why:#}")))
    })
}

/// Makes a segment for the service's `plan`, and writes the environment that names it. Returns a
/// warning if the code of `programs` rules out one of the policies.
pub(super) fn give_library(
    machine: &Machine,
    unit: &Unit,
    plan: &Plan,
    programs: &[PathBuf],
) -> Result<Option<String>> {
    let (root, topology, rules) = (&machine.root, machine.topology()?, &rules_of(plan)?);
    unit.check_library_can_load(root)?;
    let places = &Places::new(&plan.ring(&topology)?, &topology);
    // A scan has the dynamic linker list a program's libraries, and a program can make that run code.
    let is_trusted = programs.iter().all(|program| trust::resolve_for_root(program).is_ok());
    let review = (rules.need_review() && is_trusted).then(|| Review::of_commands(programs));

    let setup =
        Setup { command: &unit.name, places, rules, measuring: false, review: review.as_ref() };
    let preload = Preload {
        library: library::unpack_in(&machine.cache)
            .with_context(|| machine.cache.display().to_string())?,
        segment: service_segment::create(machine, &setup, &unit.traits(topology.online().len()))?,
    };
    environment::write_library(root, &unit.name, &unit.own_preloads(root)?, &preload)?;
    preload.segment.keep();
    Ok(review.and_then(|review| rules.refusal(&review)))
}
