// SPDX-License-Identifier: MIT
//! The commands that change the kernel: `apply`, `revert` and `boot`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use locktune_core::lock::Scope;
use locktune_core::plan::Plan;
use locktune_system::files;
use locktune_system::machine::Machine;
use locktune_system::persist::unit::Unit;
use locktune_system::persist::{self, Start};
use locktune_system::transaction::{self, Outcome, Reverted, journal, selftest_record};

use super::args::seconds;
use super::output::{note, print, warn};
use crate::text;

const FORGOTTEN: &str = "No plan will be applied at boot any more.\n";

#[derive(Args)]
pub struct Apply {
    /// A plan from plan or tune, or written by hand
    plan: PathBuf,
    /// Run the checks and say what would change
    #[arg(long)]
    dry_run: bool,
    /// Bring back what was there before, unless locktune confirm is run within this many seconds
    #[arg(long, value_name = "S", value_parser = seconds)]
    confirm_within: Option<Duration>,
    /// Also apply it at each boot, unless the kernel or topology changed or the machine crashed
    /// under it
    #[arg(long, conflicts_with = "confirm_within")]
    persist: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Moment {
    /// Apply the persisted plan, or say why it is skipped
    Start,
    /// Revert it until the next start, and note that there was no crash
    Stop,
}

fn show_outcome(machine: &Machine, outcome: &Outcome, dry_run: bool) -> Result<()> {
    outcome.lingering.iter().for_each(|why| warn(&format!("{why:#}")));
    outcome.wanted.warnings(&machine.root).iter().for_each(|warning| warn(warning));
    print(&text::applied(outcome, dry_run))?;
    let untested = Vec::from_iter(selftest_record::untested(machine, &outcome.wanted));
    if !untested.is_empty() {
        note(&format!(
            "note: this kernel and CPU have not passed locktune selftest for {}",
            untested.join(", ")
        ));
    }
    Ok(())
}

fn show_reverted(machine: &Machine, reverted: Reverted) -> Result<()> {
    if let Some(problem) = reverted.journal_problem {
        warn(&format!(
            "{problem:#}; it is kept as {}",
            journal::set_aside_path(&machine.root).display()
        ));
    }
    print(&text::reverted(&reverted.unloaded))
}

pub fn apply(machine: &Machine, args: &Apply) -> Result<()> {
    let plan = files::read_plan(&args.plan)?;
    if plan.tunes(Scope::User) {
        warn(
            "apply changes only the kernel's locks; the plan's user locks need \
             locktune run --plan, or locktune switch",
        );
    }
    let unit = args
        .persist
        .then(|| Unit::prepare(&machine.root))
        .transpose()
        .context(transaction::UNCHANGED)?;
    let outcome = transaction::apply(machine, &plan, args.dry_run, args.confirm_within)?;
    show_outcome(machine, &outcome, args.dry_run)?;
    if args.confirm_within.is_some() && outcome.confirm_within.is_none() {
        print("So there is nothing to confirm.\n")?;
    }

    match unit {
        None if persist::exists(&machine.root) => {
            warn(
                "the next boot has the persisted plan; --persist replaces it, and revert drops it",
            );
            Ok(())
        }
        None => Ok(()),
        Some(_) if args.dry_run => print("Would make this the plan for each boot.\n"),
        Some(_) if outcome.wanted.is_stock() => {
            print(if persist::forget(machine)? { FORGOTTEN } else { "" })
        }
        Some(unit) => keep(machine, &plan, &unit),
    }
}

fn keep(machine: &Machine, plan: &Plan, unit: &Unit) -> Result<()> {
    if persist::keep(machine, plan, unit)
        .context("the plan is applied, but only until the next boot")?
    {
        return print("It is applied again at each boot, by locktune.service.\n");
    }
    warn(
        "the plan is saved, but systemd is not running; have your init run `locktune boot start` \
         at boot and `locktune boot stop` at shutdown",
    );
    Ok(())
}

pub fn revert(machine: &Machine) -> Result<()> {
    // Both steps are attempted, even if the other one fails.
    let forgotten = persist::forget(machine);
    show_reverted(machine, transaction::revert(machine)?)?;
    print(if forgotten? { FORGOTTEN } else { "" })
}

pub fn boot(machine: &Machine, moment: Moment) -> Result<()> {
    match moment {
        Moment::Stop => persist::stop(machine)?.map_or_else(
            || print("No persisted plan is in force.\n"),
            |reverted| show_reverted(machine, reverted),
        ),
        Moment::Start => match persist::start(machine)? {
            Start::NoPlan => print("No plan is persisted.\n"),
            Start::Applied(outcome) => show_outcome(machine, &outcome, false),
            Start::Skipped(why) => {
                warn(&why);
                Ok(())
            }
        },
    }
}
