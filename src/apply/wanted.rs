// SPDX-License-Identifier: MIT
//! What a plan asks of the running kernel, checked and in the kernel's terms.

use anyhow::{Context, Result};

use super::component::{Setting, Settings};
use super::locks::Resolver;
use super::module::Module;
use super::resolve::Target;
use super::{UNCHANGED, config, executables, request};
use crate::bypass::coverage::Planned;
use crate::machine::Sysroot;
use crate::plan::{Abis, Plan};
use crate::{abis, doctor};

/// The default is a stock kernel.
#[derive(Debug, Default, PartialEq)]
pub struct Wanted {
    pub target: Option<Target>,
    pub executables: Vec<Planned>,
    pub abis: Option<abis::Config>,
}

impl Wanted {
    pub fn of_plan(plan: &Plan, resolver: &Resolver) -> Result<Self> {
        let (root, kernel) = (Sysroot::live(), resolver.kernel);
        let requests = request::of_plan(plan, &kernel.release)?;
        let executables = executables::of_plan(&root, plan)?;
        let abis = plan.abis.as_ref().and_then(Abis::config);
        if abis.is_some() {
            let checks = [doctor::abis(&root), doctor::module_privilege(kernel)];
            doctor::require(checks).context(UNCHANGED)?;
        }
        let target = (!requests.is_empty()).then(|| resolver.target(plan, &requests));
        let target = target.transpose().context(UNCHANGED)?;
        if !executables.is_empty() {
            doctor::require(doctor::running(&root, kernel, Module::Bypass)).context(UNCHANGED)?;
        }
        Ok(Self { target, executables, abis })
    }

    pub fn is_stock(&self) -> bool {
        *self == Self::default()
    }

    /// What is in order, but may not be what the plan's author meant.
    pub fn warnings(&self) -> Vec<String> {
        self.executables.iter().flat_map(|file| file.warnings(&Sysroot::live())).collect()
    }

    pub(super) fn settings(&self) -> Settings {
        [
            self.target.as_ref().map(config::text).map(Setting::Locks),
            (!self.executables.is_empty()).then(|| Setting::Bypass(self.executables.clone())),
            self.abis.map(Setting::Abis),
        ]
    }
}
