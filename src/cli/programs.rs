// SPDX-License-Identifier: MIT
//! The commands that tune a program's own locks.

use anyhow::{Context, Result};

use super::{args, warn};
use crate::apply::resolve;
use crate::lock::{Policy, Scope};
use crate::machine::Sysroot;
use crate::machine::topology::Topology;
use crate::plan::Plan;
use crate::preload::places::Places;
use crate::preload::rules::Rules;
use crate::preload::segment::Setup;
use crate::preload::{self, executable};

fn choose(choice: &args::Choice) -> Result<(Rules, Places)> {
    let topology = Topology::read(&Sysroot::live())?;
    let Some(path) = &choice.plan else {
        return Ok((Rules::all(choice.policy.unwrap_or_default()), Places::new(&[], &topology)));
    };
    let plan = Plan::load(path)?;
    let name = || path.display().to_string();
    let order = resolve::ring(&plan, &topology).with_context(name)?;
    let rules = Rules::of_plan(&plan).with_context(name)?;
    if plan.locks.iter().any(|lock| lock.scope == Scope::Kernel && lock.policy != Policy::Stock) {
        warn(
            "the plan's kernel locks are left to locktune apply; a program's have scope = \"user\"",
        );
    }
    Ok((rules, Places::new(&order, &topology)))
}

pub fn run(args: &args::Run) -> Result<()> {
    let (rules, places) = &choose(&args.choice)?;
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
