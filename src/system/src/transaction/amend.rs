// SPDX-License-Identifier: MIT
//! Changes one kernel lock's policy, and leaves all else as it is. The journal and `revert` treat
//! that as any other `apply`.

use anyhow::{Context, Result, ensure};
use locktune_core::catalogue;
use locktune_core::lock::{Kind, UNNAMED};
use locktune_core::plan::{Evidence, LockPlan, Plan, request};
use locktune_core::policy::Policy;

use super::apply::carry_out;
use super::journal::Journal;
use super::steps::{Step, Transaction};
use super::wanted::Wanted;
use super::{UNCHANGED, guard};
use crate::components::component::{Component, Setting};
use crate::components::locks::{self, config};
use crate::machine::Machine;

/// A change of one kernel lock's policy.
pub struct Amendment<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub policy: Policy,
}

impl Amendment<'_> {
    /// Returns a plan for this lock alone, with the machine and ring order of `base`.
    fn plan(&self, base: &Plan) -> Result<Plan> {
        let Self { name, kind, policy } = *self;
        ensure!(name != UNNAMED, "no plan can select the locks that have no name");
        ensure!(
            catalogue::find(name).is_none_or(|entry| [entry.kind, Kind::Unknown].contains(&kind)),
            "in a plan, {name} stands for a lock of another kind"
        );
        let evidence = Some(Evidence { kind: Some(kind), ..Evidence::default() });
        Ok(Plan {
            order: base.order.clone(),
            machine: base.machine.clone(),
            locks: vec![LockPlan { name: name.into(), policy, evidence, ..LockPlan::default() }],
            ..Plan::default()
        })
    }

    /// Whether the lock's kind and audit allow the policy.
    pub fn fits(&self) -> bool {
        self.plan(&Plan::default()).is_ok_and(|plan| request::of_plan(&plan).is_ok())
    }

    /// Applies the change. The ring order of `base` is used only if no other lock is tuned. If the
    /// lock module is no longer needed but could not be unloaded, the result says why.
    pub fn apply(&self, machine: &Machine, base: &Plan) -> Result<Vec<anyhow::Error>> {
        let (root, wanted) = (&machine.root, Wanted::of_plan(machine, &self.plan(base)?)?);

        let journal = Journal::lock(machine).context(UNCHANGED)?;
        guard::check_absent(machine).context(UNCHANGED)?;
        let in_force =
            Component::LOCKS.is_loaded(root).then(|| locks::in_force(root)).transpose()?;
        let is_replaced = |planned: &str| catalogue::selects(planned, self.name);
        let others = in_force.flatten().and_then(|text| config::without(&text, is_replaced));
        let text = match (others, wanted.target.as_ref().map(config::text)) {
            (Some(others), Some(own)) => Some(config::joined(&others, &own)),
            (others, own) => others.or(own),
        };
        let steps = Step::locks_alone(root, text.map(Setting::Locks))?;
        steps.iter().try_for_each(|step| step.check(machine)).context(UNCHANGED)?;
        carry_out(&journal, &Transaction::prepare(machine, &steps)?, None)
    }
}
