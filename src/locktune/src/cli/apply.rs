// SPDX-License-Identifier: MIT
//! `locktune apply`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use locktune_core::lock::Scope;
use locktune_core::plan::Plan;
use locktune_core::planner;
use locktune_system::components::component::Component;
use locktune_system::machine::Machine;
use locktune_system::persist::unit::Unit;
use locktune_system::transaction::{self, Outcome, UNCHANGED, selftest_record};
use locktune_system::{files, persist, services};

use super::args::seconds;
use super::latest;
use super::output::{note, print, warn};
use super::revert::FORGOTTEN;
use crate::text::{self, outlook};

/// How long the guard waits for a plan that `apply` made itself.
const DEFAULT_GUARD: Duration = Duration::from_secs(300);

#[derive(Args)]
pub struct Apply {
    /// A plan from plan or tune, or written by hand [default: one from this machine's latest profile]
    plan: Option<PathBuf>,
    /// Run the checks and say what would change
    #[arg(long)]
    dry_run: bool,
    /// Do not ask; only a plan from the latest profile is asked about
    #[arg(short, long)]
    yes: bool,
    /// Bring back what was there before, unless locktune confirm is run within this many seconds
    /// [default: 300 without a PLAN]
    #[arg(long, value_name = "S", value_parser = seconds)]
    confirm_within: Option<Duration>,
    /// Also apply it at each boot, unless the kernel or topology changed or the machine crashed
    /// under it; and give the plan's services their policies at each start
    #[arg(long, conflicts_with = "confirm_within")]
    persist: bool,
}

pub fn show_outcome(machine: &Machine, outcome: &Outcome, dry_run: bool) -> Result<()> {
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

pub fn apply(machine: &Machine, args: &Apply) -> Result<()> {
    let Some(path) = &args.plan else { return apply_latest(machine, args) };
    let plan = files::read_plan(path)?;
    match (plan.named_services().is_empty(), args.persist) {
        (true, _) if plan.tunes(Scope::User) => warn(
            "apply changes only the kernel's locks; the plan's user locks need \
             locktune run --plan, locktune switch, or a [[service]] and --persist",
        ),
        (false, false) => warn("the plan's services get their policies only with --persist"),
        _ => {}
    }
    carry_out(machine, &plan, args)
}

/// Plans from the latest profile, and applies that if it is worth it and the user agrees.
fn apply_latest(machine: &Machine, args: &Apply) -> Result<()> {
    let profile = latest::require(machine)?.profile;
    let plan = planner::plan(&profile)?;
    if !plan.changes_kernel() {
        // An empty plan would unload what an earlier one loaded, and that may be why all is quiet.
        let is_loaded = !Component::loaded(&machine.root).is_empty();
        return print(&format!(
            "Nothing {}in the kernel is worth changing, so {UNCHANGED}.\n{}",
            if is_loaded { "more " } else { "" },
            outlook::alternatives(&profile, &plan)
        ));
    }
    print(&outlook::reasons(&plan))?;
    let confirm_within = args.confirm_within.or((!args.persist).then_some(DEFAULT_GUARD));
    let args = Apply { plan: None, confirm_within, ..*args };
    if !args.dry_run && !args.yes {
        carry_out(machine, &plan, &Apply { plan: None, dry_run: true, ..args })?;
        ask()?;
    }
    carry_out(machine, &plan, &args)
}

/// Fails unless the user agrees.
fn ask() -> Result<()> {
    ensure!(io::stdin().is_terminal(), "{UNCHANGED}: there is no terminal to ask at; add --yes");
    eprint!("Apply this? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), UNCHANGED);
    Ok(())
}

fn carry_out(machine: &Machine, plan: &Plan, args: &Apply) -> Result<()> {
    let prepare =
        || anyhow::Ok((Unit::prepare(&machine.root)?, services::Wanted::of_plan(machine, plan)?));
    let lasting = args.persist.then(prepare).transpose().context(UNCHANGED)?;
    let outcome = transaction::apply(machine, plan, args.dry_run, args.confirm_within)?;
    let is_for_services = lasting.is_some() && !plan.named_services().is_empty();
    if !(is_for_services && outcome.changes_nothing()) {
        show_outcome(machine, &outcome, args.dry_run)?;
    }
    if args.confirm_within.is_some() && outcome.confirm_within.is_none() {
        print("So there is nothing to confirm.\n")?;
    }

    let Some((unit, services)) = lasting else {
        if persist::exists(&machine.root) {
            warn(
                "the next boot has the persisted plan; --persist replaces it, and revert drops it",
            );
        }
        return Ok(());
    };
    if args.dry_run {
        print("Would make this the plan for each boot.\n")?;
    } else if outcome.wanted.is_stock() {
        print(if persist::forget(machine)? { FORGOTTEN } else { "" })?;
    } else {
        keep(machine, plan, &unit)?;
    }
    // A plan from a profile says nothing of the services, so it leaves theirs as they are.
    if args.plan.is_none() {
        return Ok(());
    }
    let outcomes = if args.dry_run { services.preview(machine) } else { services.keep(machine)? };
    for services::Outcome { unit, warnings, .. } in &outcomes {
        warnings.iter().for_each(|warning| warn(&format!("{unit}: {warning}")));
    }
    print(&text::services(&outcomes, args.dry_run))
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
