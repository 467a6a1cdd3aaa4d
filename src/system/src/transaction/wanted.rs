// SPDX-License-Identifier: MIT
//! What a plan asks of the running kernel, checked and in the kernel's terms.

use anyhow::{Context, Result};
use locktune_core::plan::{Abis, Plan, abis, request};

use super::UNCHANGED;
use crate::check::require;
use crate::components::bypass::coverage::Planned;
use crate::components::bypass::executables;
use crate::components::component::{Component, Setting, Settings};
use crate::components::locks::resolve::Target;
use crate::components::locks::{Resolver, config};
use crate::machine::{Machine, Sysroot, real_time};

/// The settings that a plan asks of the kernel's components. The default is a stock kernel.
#[derive(Debug, Default, PartialEq)]
pub struct Wanted {
    /// The kernel locks to tune, or `None` if all stay stock.
    pub target: Option<Target>,
    /// The executables to bypass.
    pub executables: Vec<Planned>,
    pub abis: Option<abis::Config>,
}

impl Wanted {
    /// Checks that the machine supports `plan`, and resolves the plan against the running kernel.
    pub fn of_plan(machine: &Machine, plan: &Plan) -> Result<Self> {
        let requests = request::of_plan(plan)?;
        let executables = executables::of_plan(&machine.root, plan)?;
        let abis = plan.abis.as_ref().and_then(Abis::config);
        if abis.is_some() {
            require(Component::Abis.requirements(machine)).context(UNCHANGED)?;
        }
        let target = (!requests.is_empty()).then(|| Resolver::new(machine).target(plan, &requests));
        let target = target.transpose().context(UNCHANGED)?;
        if !executables.is_empty() {
            require(Component::BYPASS.requirements(machine)).context(UNCHANGED)?;
        }
        if target.is_some() || !executables.is_empty() {
            require([real_time::requirement(machine)]).context(UNCHANGED)?;
        }
        Ok(Self { target, executables, abis })
    }

    pub fn is_stock(&self) -> bool {
        *self == Self::default()
    }

    /// Returns warnings about settings that are valid, but may not be what the plan's author meant.
    pub fn warnings(&self, root: &Sysroot) -> Vec<String> {
        self.executables.iter().flat_map(|file| file.warnings(root)).collect()
    }

    pub(super) fn settings(&self) -> Settings {
        [
            self.target.as_ref().map(config::text).map(Setting::Locks),
            (!self.executables.is_empty()).then(|| Setting::Bypass(self.executables.clone())),
            self.abis.map(Setting::Abis),
        ]
    }
}
