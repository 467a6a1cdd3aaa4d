// SPDX-License-Identifier: MIT
//! Makes the running kernel match a plan, and puts it back.
//!
//! Everything that can be checked is checked before anything changes, and the undo is on disk
//! before each step. The kernel, not the journal, is the truth about what is loaded.

pub mod amend;
mod before;
pub mod build;
mod bypass;
pub mod bypass_status;
mod component;
pub mod config;
pub mod counters;
pub mod dkms;
pub mod executables;
pub mod experiment;
pub mod guard;
pub mod journal;
pub mod loan;
mod locks;
pub mod module;
pub mod record;
pub mod request;
pub mod resolve;
pub mod sections;
pub mod service;
pub mod signing;
pub mod state;
pub mod status;
mod transaction;
mod undo;
mod wanted;

use std::time::Duration;

use anyhow::{Context, Result};

use self::before::Before;
pub use self::component::{Change, Part};
use self::journal::Journal;
pub use self::locks::Resolver;
use self::transaction::{Step, Transaction};
pub use self::undo::{Reverted, revert};
pub use self::wanted::Wanted;
use crate::machine::Sysroot;
use crate::machine::kernel::Kernel;
use crate::plan::Plan;

pub const UNCHANGED: &str = "nothing was changed";

/// What `apply` did, or on a dry run would do.
#[derive(Debug, Default)]
pub struct Outcome {
    pub wanted: Wanted,
    pub locks: Change,
    pub bypass: Change,
    pub abis: Change,
    /// Why a module that the plan has no use for is only switched off, and not unloaded.
    pub lingering: Vec<anyhow::Error>,
    /// Unless it is confirmed within this time, the change is undone.
    pub confirm_within: Option<Duration>,
}

pub fn apply(plan: &Plan, dry_run: bool, confirm_within: Option<Duration>) -> Result<Outcome> {
    let kernel = Kernel::live();
    let wanted = Wanted::of_plan(plan, &Resolver::new(&kernel))?;
    if wanted.is_stock() && (confirm_within.is_none() || Part::loaded().is_empty()) {
        let unloaded = if dry_run { Part::loaded() } else { revert()?.unloaded };
        let [locks, bypass, abis] = Part::ALL
            .map(|part| if unloaded.contains(&part) { Change::Unload } else { Change::None });
        return Ok(Outcome { locks, bypass, abis, ..Outcome::default() });
    }

    let mut journal = (!dry_run).then(Journal::lock).transpose()?;
    change(&kernel, journal.as_mut(), plan, wanted, confirm_within)
}

/// For a caller that has the right to change the machine already.
pub fn apply_under(journal: &mut Journal, plan: &Plan) -> Result<Outcome> {
    let kernel = Kernel::live();
    change(&kernel, Some(journal), plan, Wanted::of_plan(plan, &Resolver::new(&kernel))?, None)
}

/// Without a journal, it is a dry run.
fn change(
    kernel: &Kernel,
    journal: Option<&mut Journal>,
    plan: &Plan,
    wanted: Wanted,
    confirm_within: Option<Duration>,
) -> Result<Outcome> {
    guard::check_absent().context(UNCHANGED)?;
    let steps = Step::all(&Sysroot::live(), wanted.settings())?;
    steps.iter().try_for_each(|step| step.check(kernel)).context(UNCHANGED)?;
    let lingering = match journal {
        Some(journal) => {
            journal.choices = Some(plan.choices());
            carry_out(journal, &Transaction::prepare(kernel, &steps)?, confirm_within)?
        }
        None => Vec::new(),
    };
    let [locks, bypass, abis] = steps.map(|step| step.change);
    Ok(Outcome { wanted, locks, bypass, abis, lingering, confirm_within })
}

/// Returns why modules linger. The guard is posted before the first change.
fn carry_out(
    journal: &Journal,
    transaction: &Transaction,
    confirm_within: Option<Duration>,
) -> Result<Vec<anyhow::Error>> {
    guard::dismiss(journal).context(UNCHANGED)?;
    let post = |limit| guard::post(journal, &Before::note(journal)?, limit, None);
    let record = confirm_within.map(post).transpose().context(UNCHANGED)?;
    if let Err(error) = transaction.run(journal, record.map(|record| record.lease())) {
        // A guard that stays only brings back what is there already.
        let _ = guard::dismiss(journal);
        return Err(error);
    }
    Ok(transaction.unload_unwanted(journal))
}
