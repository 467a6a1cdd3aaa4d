// SPDX-License-Identifier: MIT
//! Makes the running kernel match a plan, and puts it back.
//!
//! Everything that can be checked is checked before anything changes, and the undo is on disk
//! before each step. The kernel, not the journal, is the truth about what is loaded.

pub mod build;
mod bypass;
pub mod bypass_status;
mod component;
pub mod config;
pub mod counters;
mod executables;
pub mod journal;
pub mod loan;
mod locks;
pub mod module;
pub mod record;
pub mod request;
pub mod resolve;
pub mod sections;
pub mod service;
pub mod status;
mod transaction;
mod undo;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use self::component::Setting;
pub use self::component::{Change, Part};
use self::journal::Journal;
pub use self::locks::Resolver;
use self::module::Module;
use self::resolve::Target;
use self::transaction::Step;
pub use self::undo::{Reverted, revert};
use crate::abis::Processes;
use crate::doctor;
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;
use crate::plan::Plan;

const UNCHANGED: &str = "nothing was changed";

/// What `apply` did, or on a dry run would do.
#[derive(Debug, Default)]
pub struct Outcome {
    pub locks: Change,
    pub target: Option<Target>,
    pub bypass: Change,
    pub executables: Vec<PathBuf>,
    pub abis: Change,
    pub processes: Option<Processes>,
    /// Why a module that the plan has no use for is only switched off, and not unloaded.
    pub lingering: Vec<anyhow::Error>,
}

pub fn apply(plan: &Plan, dry_run: bool) -> Result<Outcome> {
    let (root, kernel) = (Sysroot::live(), Kernel::live());
    let requests = request::of_plan(plan, &kernel.release)?;
    let executables = executables::of_plan(plan)?;
    let processes = plan.abis.as_ref().filter(|abis| abis.enabled).map(|abis| abis.processes);
    if requests.is_empty() && executables.is_empty() && processes.is_none() {
        let unloaded = if dry_run { Part::loaded() } else { revert()?.unloaded };
        let [locks, bypass, abis] = Part::ALL
            .map(|part| if unloaded.contains(&part) { Change::Unload } else { Change::None });
        return Ok(Outcome { locks, bypass, abis, ..Outcome::default() });
    }
    if processes.is_some() {
        let checks = [doctor::abis(&root), doctor::module_privilege(&kernel)];
        doctor::require(checks).context(UNCHANGED)?;
    }

    let target = (!requests.is_empty()).then(|| Resolver::new(&kernel).target(plan, &requests));
    let target = target.transpose().context(UNCHANGED)?;
    let bypassed = (!executables.is_empty()).then(|| Setting::Bypass(executables.clone()));
    if bypassed.is_some() {
        doctor::require(doctor::running(&root, &kernel, Module::Bypass)).context(UNCHANGED)?;
    }

    let journal = (!dry_run).then(Journal::lock).transpose()?;
    let steps = [
        Step::new(&root, Part::LOCKS, target.as_ref().map(config::text).map(Setting::Locks))?,
        Step::new(&root, Part::BYPASS, bypassed)?,
        Step::new(&root, Part::Abis, processes.map(Setting::Abis))?,
    ];
    steps.iter().try_for_each(|step| check(&kernel, step)).context(UNCHANGED)?;
    let lingering = match journal {
        Some(journal) => transaction::run(&journal, &kernel, &steps)?,
        None => Vec::new(),
    };
    let [locks, bypass, abis] = steps.map(|step| step.change);
    Ok(Outcome { locks, target, bypass, executables, abis, processes, lingering })
}

/// The checks that depend on what is loaded.
fn check(kernel: &Kernel, step: &Step) -> Result<()> {
    match (step.part, step.change) {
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
