// SPDX-License-Identifier: MIT
//! The commands that tune one program.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};

use super::{print, process, warn};
use crate::abis;
use crate::apply::resolve;
use crate::lock::{Policy, Scope};
use crate::machine::Sysroot;
use crate::machine::topology::Topology;
use crate::plan::Plan;
use crate::preload::code::Review;
use crate::preload::places::Places;
use crate::preload::rules::Rules;
use crate::preload::segment::Setup;
use crate::preload::switch::{self, Change};
use crate::preload::{self, executable};
use crate::text::printable;

#[derive(Args)]
#[group(multiple = false)]
struct Choice {
    /// Give each user lock in this plan its policy, and leave the others stock
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Give every lock this policy
    #[arg(long, value_name = "NAME", ignore_case = true)]
    policy: Option<Policy>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    choice: Choice,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").args(["plan", "policy", "abis"]).required(true)))]
pub struct Switch {
    /// The program or any of its descendants; all of them are switched
    pid: u32,
    #[command(flatten)]
    choice: Choice,
    /// Change only this lock, as status names it
    #[arg(long, value_name = "NAME", conflicts_with = "plan")]
    lock: Option<String>,
    /// Overrule the plan's ABIS setting. The process need not come from run
    #[arg(long, value_name = "CHOICE", ignore_case = true, conflicts_with = "lock")]
    abis: Option<abis::Choice>,
}

/// `--policy` stands for an empty plan with another default.
fn choose(choice: &Choice) -> Result<(Plan, Rules, Places)> {
    let topology = Topology::read(&Sysroot::live())?;
    let Some(path) = &choice.plan else {
        let rules = Rules::all(choice.policy.unwrap_or_default());
        return Ok((Plan::default(), rules, Places::new(&[], &topology)));
    };
    let plan = Plan::load(path)?;
    let name = || path.display().to_string();
    let order = resolve::ring(&plan, &topology).with_context(name)?;
    let rules = Rules::of_plan(&plan).with_context(name)?;
    if plan.tunes(Scope::Kernel) {
        warn(
            "the plan's kernel locks are left to locktune apply; a program's have scope = \"user\"",
        );
    }
    Ok((plan, rules, Places::new(&order, &topology)))
}

pub fn switch(args: Switch) -> Result<()> {
    if let Some(choice) = args.abis {
        return switch_abis(process(args.pid)?, choice);
    }
    let (change, what) = match (args.lock, args.choice.policy) {
        (Some(lock), Some(policy)) => {
            let what = format!("{policy} for {}", printable(&lock));
            (Change::One { lock, policy }, what)
        }
        (_, policy) => {
            let (plan, rules, places) = choose(&args.choice)?;
            let what = policy.map_or("the plan".into(), |all| format!("{all} for every lock"));
            (Change::All(rules, plan.order.map(|_| places)), what)
        }
    };
    let switched = switch::switch(&Sysroot::live(), args.pid, &change)?;
    switched.warnings.iter().for_each(|warning| warn(warning));
    print(&format!("Switched {} ({:.60}) to {what}.\n", switched.pid, switched.command))
}

fn switch_abis(pid: u32, choice: abis::Choice) -> Result<()> {
    let root = Sysroot::live();
    let others = abis::choose(&root, pid, choice)? - 1;
    if choice == abis::Choice::On && abis::in_force(&root)?.is_none() {
        warn("that has no effect until a plan with [abis] is applied");
    }
    print(&format!(
        "Set ABIS to {} for {pid}, and for {others} of its descendants.\n",
        choice.word()
    ))
}

pub fn run(args: &Run) -> Result<()> {
    let (_, rules, places) = &choose(&args.choice)?;
    let obstacle = executable::obstacle(&args.command[0]);
    if let Some(obstacle) = &obstacle {
        warn(&format!("{obstacle}; it runs with stock locks"));
    }
    let review = rules.need_review().then(|| match obstacle {
        // Only its children can have the library.
        Some(_) => Review::default(),
        None => Review::of_command(&args.command[0]),
    });
    if let Some(refusal) = review.as_ref().and_then(|review| rules.refusal(review)) {
        warn(&refusal);
    }
    let command = &preload::describe(&args.command);
    let setup = Setup { command, places, rules, measuring: false, review: review.as_ref() };
    let setup = obstacle.is_none_or(|obstacle| obstacle.spares_children()).then_some(setup);
    match preload::exec(&args.command, setup.as_ref())? {}
}
