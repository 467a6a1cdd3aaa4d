// SPDX-License-Identifier: MIT
//! Applies a whole plan.

use std::time::Duration;

use anyhow::{Context, Result};
use locktune_core::plan::Plan;

use super::checkpoint::Checkpoint;
use super::journal::Journal;
use super::revert::revert;
use super::steps::{Step, Transaction};
use super::wanted::Wanted;
use super::{UNCHANGED, guard};
use crate::components::Change;
use crate::components::component::Component;
use crate::machine::Machine;

/// What `apply` did, or on a dry run would do.
#[derive(Debug, Default)]
pub struct Outcome {
    pub wanted: Wanted,
    pub locks: Change,
    pub bypass: Change,
    pub abis: Change,
    /// The reasons why modules that the plan does not need were only switched off, and not
    /// unloaded.
    pub lingering: Vec<anyhow::Error>,
    /// The time within which the change must be confirmed, or else it is undone.
    pub confirm_within: Option<Duration>,
}

impl Outcome {
    /// Whether the kernel was stock, and stays so.
    pub fn changes_nothing(&self) -> bool {
        [self.locks, self.bypass, self.abis].iter().all(|change| matches!(change, Change::None))
    }
}

/// Makes the kernel match `plan`, or on a dry run only checks that it could. With `confirm_within`,
/// a guard undoes the change unless it is confirmed in that time.
pub fn apply(
    machine: &Machine,
    plan: &Plan,
    dry_run: bool,
    confirm_within: Option<Duration>,
) -> Result<Outcome> {
    let (wanted, loaded) = (Wanted::of_plan(machine, plan)?, Component::loaded(&machine.root));
    if wanted.is_stock() && (confirm_within.is_none() || loaded.is_empty()) {
        let unloaded = if dry_run { loaded } else { revert(machine)?.unloaded };
        let [locks, bypass, abis] = Component::ALL.map(|component| {
            if unloaded.contains(&component) { Change::Unload } else { Change::None }
        });
        return Ok(Outcome { locks, bypass, abis, ..Outcome::default() });
    }

    let mut journal = (!dry_run).then(|| Journal::lock(machine)).transpose()?;
    change(machine, journal.as_mut(), plan, wanted, confirm_within)
}

/// Applies `plan` as [`apply`] does, for a caller that has locked the journal already.
pub fn apply_under(journal: &mut Journal, plan: &Plan) -> Result<Outcome> {
    let machine = journal.machine;
    change(machine, Some(journal), plan, Wanted::of_plan(machine, plan)?, None)
}

/// Gives the machine what is `wanted`. Without a journal, it is a dry run.
pub(super) fn change(
    machine: &Machine,
    journal: Option<&mut Journal>,
    plan: &Plan,
    wanted: Wanted,
    confirm_within: Option<Duration>,
) -> Result<Outcome> {
    guard::check_absent(machine).context(UNCHANGED)?;
    let steps = Step::all(&machine.root, wanted.settings())?;
    steps.iter().try_for_each(|step| step.check(machine)).context(UNCHANGED)?;
    let lingering = match journal {
        Some(journal) => {
            journal.choices = Some(plan.choices());
            carry_out(journal, &Transaction::prepare(machine, &steps)?, confirm_within)?
        }
        None => Vec::new(),
    };
    let [locks, bypass, abis] = steps.map(|step| step.change);
    Ok(Outcome { wanted, locks, bypass, abis, lingering, confirm_within })
}

/// Runs the transaction, and returns why any module could not be unloaded. If the change must be
/// confirmed, its guard is started first.
pub(super) fn carry_out(
    journal: &Journal,
    transaction: &Transaction,
    confirm_within: Option<Duration>,
) -> Result<Vec<anyhow::Error>> {
    guard::dismiss(journal).context(UNCHANGED)?;
    let start_guard = |limit| guard::start(journal, &Checkpoint::take(journal)?, limit, None);
    let record = confirm_within.map(start_guard).transpose().context(UNCHANGED)?;
    if let Err(error) = transaction.run(journal, record.map(|it| it.lease(journal.machine))) {
        // If dismissing the guard fails, it will only restore what is there already.
        let _ = guard::dismiss(journal);
        return Err(error);
    }
    Ok(transaction.unload_unwanted(journal))
}
