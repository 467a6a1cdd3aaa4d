// SPDX-License-Identifier: MIT
//! The commands that tune one program: `run` and `switch`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use locktune_core::format::printable;
use locktune_core::lock::Scope;
use locktune_core::plan::Plan;
use locktune_core::policy::Policy;
use locktune_core::topology::Topology;
use locktune_system::components::abis;
use locktune_system::components::pthread::places::Places;
use locktune_system::components::pthread::review::Review;
use locktune_system::components::pthread::rules::Rules;
use locktune_system::components::pthread::segment::Setup;
use locktune_system::components::pthread::switch::{self, Change};
use locktune_system::components::pthread::{self, Preload, executable};
use locktune_system::files;
use locktune_system::machine::Machine;

use super::args::process;
use super::output::{print, warn};
use super::values;

const STOCK: &str = "it runs with stock locks";

#[derive(Args)]
#[group(multiple = false)]
struct Choice {
    /// Give each user lock in this plan its policy, and leave the others stock
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Give every lock this policy
    #[arg(long, value_name = "NAME", ignore_case = true)]
    #[arg(value_parser = values::policy())]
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
    #[arg(value_parser = values::abis_choice())]
    abis: Option<abis::Choice>,
}

impl Choice {
    /// Returns the plan and its rules for the preload library. `--policy` gives an empty plan, and
    /// rules whose default is that policy.
    fn read(&self) -> Result<(Plan, Rules)> {
        let Some(path) = &self.plan else {
            return Ok((Plan::default(), Rules::all(self.policy.unwrap_or_default())));
        };
        let plan = files::read_plan(path)?;
        let rules = Rules::of_plan(&plan).with_context(|| path.display().to_string())?;
        if plan.tunes(Scope::Kernel) {
            warn(
                "the plan's kernel locks are left to locktune apply; a program's have scope = \"user\"",
            );
        }
        Ok((plan, rules))
    }

    /// Returns the CPUs' places. Fails if `plan` is for another machine.
    fn places(&self, plan: &Plan, topology: &Topology) -> Result<Places> {
        let name = || self.plan.clone().unwrap_or_default().display().to_string();
        Ok(Places::new(&plan.ring(topology).with_context(name)?, topology))
    }
}

pub fn switch(machine: &Machine, args: Switch) -> Result<()> {
    if let Some(choice) = args.abis {
        return switch_abis(machine, process(machine, args.pid)?, choice);
    }
    let (change, what) = match (args.lock, args.choice.policy) {
        (Some(lock), Some(policy)) => {
            let what = format!("{policy} for {}", printable(&lock));
            (Change::One { lock, policy }, what)
        }
        (_, policy) => {
            let (plan, rules) = args.choice.read()?;
            let places = args.choice.places(&plan, &machine.topology()?)?;
            let what = policy.map_or("the plan".into(), |all| format!("{all} for every lock"));
            (Change::All(rules, plan.order.map(|_| places)), what)
        }
    };
    let switched = switch::switch(machine, args.pid, &change)?;
    switched.warnings.iter().for_each(|warning| warn(warning));
    print(&format!("Switched {} ({:.60}) to {what}.\n", switched.pid, switched.command))
}

fn switch_abis(machine: &Machine, pid: u32, choice: abis::Choice) -> Result<()> {
    let others = abis::choose(machine, pid, choice)? - 1;
    if choice == abis::Choice::On && abis::in_force(&machine.root)?.is_none() {
        warn("that has no effect until a plan with [abis] is applied");
    }
    print(&format!(
        "Set ABIS to {} for {pid}, and for {others} of its descendants.\n",
        choice.word()
    ))
}

/// Runs the command. Only a mistake in the plan or the command stops that: whatever this machine
/// cannot give leaves its locks stock.
pub fn run(machine: &Machine, args: &Run) -> Result<()> {
    let (plan, rules) = args.choice.read()?;
    let preload = prepare(machine, args, &plan, rules).unwrap_or_else(|error| {
        warn(&format!("{error:#}; {STOCK}"));
        None
    });
    match pthread::exec(machine, &args.command, preload.as_ref())? {}
}

/// Returns the library and its segment, unless neither the command nor its children could load it.
fn prepare(machine: &Machine, args: &Run, plan: &Plan, rules: Rules) -> Result<Option<Preload>> {
    let topology = machine.topology()?;
    let (places, rules) = &match args.choice.places(plan, &topology) {
        Ok(places) => (places, rules),
        // It keeps the library, so that switch can give it a new plan.
        Err(error) => {
            warn(&format!("{error:#}; {STOCK}"));
            (Places::new(&[], &topology), Rules::default())
        }
    };
    let obstacle = executable::obstacle(&args.command[0]);
    if let Some(obstacle) = &obstacle {
        warn(&format!("{obstacle}; {STOCK}"));
    }
    let review = rules.need_review().then(|| match obstacle {
        // The command itself cannot load the library, so its code needs no review. Only its
        // children can load it.
        Some(_) => Review::default(),
        None => Review::of_command(&args.command[0]),
    });
    if let Some(refusal) = review.as_ref().and_then(|review| rules.refusal(review)) {
        warn(&refusal);
    }
    let command = &pthread::describe(&args.command);
    let setup = Setup { command, places, rules, measuring: false, review: review.as_ref() };
    let is_of_use = obstacle.is_none_or(|obstacle| obstacle.children_can_preload());
    is_of_use.then(|| Preload::prepare(machine, &setup)).transpose()
}
