// SPDX-License-Identifier: MIT
//! The commands that tune one program.

use anyhow::{Context, Result};

use super::{args, print, warn};
use crate::abis;
use crate::apply::resolve;
use crate::lock::Scope;
use crate::machine::Sysroot;
use crate::machine::topology::Topology;
use crate::plan::Plan;
use crate::preload::places::Places;
use crate::preload::rules::Rules;
use crate::preload::segment::Setup;
use crate::preload::switch::{self, Change};
use crate::preload::{self, executable};
use crate::text::printable;

/// `--policy` stands for an empty plan with another default.
fn choose(choice: &args::Choice) -> Result<(Plan, Rules, Places)> {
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

pub fn switch(args: args::Switch) -> Result<()> {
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

pub fn switch_abis(pid: u32, choice: abis::Choice) -> Result<()> {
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

pub fn run(args: &args::Run) -> Result<()> {
    let (_, rules, places) = &choose(&args.choice)?;
    let obstacle = executable::obstacle(&args.command[0]);
    if let Some(obstacle) = &obstacle {
        warn(&format!("{obstacle}; it runs with stock locks"));
    }
    let command = &preload::describe(&args.command);
    let setup = (obstacle.is_none_or(|obstacle| obstacle.spares_children())).then_some(Setup {
        command,
        places,
        rules,
        measuring: false,
    });
    match preload::exec(&args.command, setup.as_ref())? {}
}
