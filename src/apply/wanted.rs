// SPDX-License-Identifier: MIT
//! What a plan asks of the running kernel, checked and in the kernel's terms.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::component::{Setting, Settings};
use super::locks::Resolver;
use super::module::Module;
use super::resolve::Target;
use super::{UNCHANGED, config, executables, request};
use crate::abis::Processes;
use crate::doctor;
use crate::machine::Sysroot;
use crate::plan::Plan;

/// The default is a stock kernel.
#[derive(Debug, Default, PartialEq)]
pub struct Wanted {
    pub target: Option<Target>,
    pub executables: Vec<PathBuf>,
    pub processes: Option<Processes>,
}

impl Wanted {
    pub fn of_plan(plan: &Plan, resolver: &Resolver) -> Result<Self> {
        let (root, kernel) = (Sysroot::live(), resolver.kernel);
        let requests = request::of_plan(plan, &kernel.release)?;
        let executables = executables::of_plan(plan)?;
        let processes = plan.abis.as_ref().filter(|abis| abis.enabled).map(|abis| abis.processes);
        if processes.is_some() {
            let checks = [doctor::abis(&root), doctor::module_privilege(kernel)];
            doctor::require(checks).context(UNCHANGED)?;
        }
        let target = (!requests.is_empty()).then(|| resolver.target(plan, &requests));
        let target = target.transpose().context(UNCHANGED)?;
        if !executables.is_empty() {
            doctor::require(doctor::running(&root, kernel, Module::Bypass)).context(UNCHANGED)?;
        }
        Ok(Self { target, executables, processes })
    }

    pub fn is_stock(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn settings(&self) -> Settings {
        [
            self.target.as_ref().map(config::text).map(Setting::Locks),
            (!self.executables.is_empty()).then(|| Setting::Bypass(self.executables.clone())),
            self.processes.map(Setting::Abis),
        ]
    }
}
