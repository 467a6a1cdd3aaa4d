// SPDX-License-Identifier: MIT
//! Tests of transactions, the journal, undoing and the guard, on a fake machine.

mod faults;
mod guard;
mod journal;

use std::time::Duration;

use anyhow::Result;
use locktune_core::plan::Plan;

use super::journal::Journal;
use super::{Outcome, Wanted, apply, revert};
use crate::components::Change;
use crate::components::bypass::coverage::Planned;
use crate::components::component::{Component, Setting, Settings};
use crate::testing::FakeMachine;

/// A plan's text, and the program that is bypassed with it, if any.
type Goal = (&'static str, Option<&'static str>);

const STOCK: Goal = ("", None);
const LOCKS_ONLY: Goal = ("[[lock]]\nname = 'files_struct.file_lock'\npolicy = 'ron'", None);
const EVERYTHING: Goal = (
    "[[lock]]\nname = 'mm_struct.mmap_lock'\npolicy = 'cst'\n[abis]\nenabled = true",
    Some("bin/one"),
);
const EVERYTHING_ELSE: Goal = (
    "[[lock]]\nname = 'files_struct.file_lock'\npolicy = 'ron'\n\
     [abis]\nenabled = true\nprocesses = 'chosen'\ninsertion = true",
    Some("bin/two"),
);

fn plan(text: &str) -> Plan {
    Plan::parse(&format!("schema_version = 1\n{text}")).unwrap()
}

fn wanted(machine: &FakeMachine, (text, program): Goal) -> Wanted {
    // The programs are added here, because those in a plan would have to be real and owned by root.
    let executables = Vec::from_iter(program.map(|it| Planned::for_root(machine.root.path(it))));
    Wanted { executables, ..Wanted::of_plan(machine, &plan(text)).unwrap() }
}

fn apply_goal(
    machine: &FakeMachine,
    goal: Goal,
    confirm_within: Option<Duration>,
) -> Result<Outcome> {
    let (mut journal, wanted) = (Journal::lock(machine)?, wanted(machine, goal));
    apply::change(machine, Some(&mut journal), &plan(goal.0), wanted, confirm_within)
}

/// Returns a machine with ABIS that has reached `goal`, and whose list of actions is empty.
fn machine_at(goal: Goal) -> FakeMachine {
    let machine = FakeMachine::with(&[
        ("sys/kernel/mm/abis/enabled", "never"),
        ("sys/kernel/mm/abis/insertion", "off"),
        ("sys/kernel/mm/abis/insertion_enabled", "0"),
        ("bin/one", ""),
        ("bin/two", ""),
    ]);
    apply_goal(&machine, goal, None).unwrap();
    machine.memory().actions.clear();
    machine
}

fn in_force(machine: &FakeMachine) -> Settings {
    Component::ALL.map(|component| Setting::in_force(&machine.root, component).unwrap())
}

/// Asserts that the kernel has exactly the goal's settings, and no component that the goal leaves
/// out.
#[track_caller]
fn assert_at(machine: &FakeMachine, goal: Goal) {
    let (settings, actions) = (wanted(machine, goal).settings(), machine.memory().actions.clone());
    let loaded = Component::ALL.map(|component| component.is_loaded(&machine.root));
    assert_eq!(loaded, settings.each_ref().map(Option::is_some), "after {actions:#?}");
    assert_eq!(in_force(machine), settings, "after {actions:#?}");
}

#[test]
fn a_plan_is_loaded_kept_replaced_and_unloaded() {
    use Change::{Keep, Load, Reconfigure, Unload};
    let machine = machine_at(STOCK);
    for (goal, changes) in [
        (EVERYTHING, [Load; 3]),
        (EVERYTHING, [Keep; 3]),
        (EVERYTHING_ELSE, [Reconfigure; 3]),
        (LOCKS_ONLY, [Keep, Unload, Unload]),
    ] {
        machine.memory().actions.clear();
        let Outcome { locks, bypass, abis, .. } = apply_goal(&machine, goal, None).unwrap();

        assert_eq!([locks, bypass, abis], changes);
        assert_eq!(machine.memory().actions.is_empty(), changes == [Keep; 3]);
        assert_at(&machine, goal);
    }
    assert_eq!(revert(&machine).unwrap().unloaded, [Component::LOCKS]);
    assert_at(&machine, STOCK);
}

#[test]
fn a_dry_run_and_a_refused_plan_change_nothing() {
    let machine = FakeMachine::new();
    assert_eq!(apply(&machine, &plan(LOCKS_ONLY.0), true, None).unwrap().locks, Change::Load);

    // This kernel has no ABIS, so its locks must stay stock too.
    let error = apply(&machine, &plan(EVERYTHING.0), false, None).unwrap_err();

    assert!(format!("{error:#}").starts_with("nothing was changed: this kernel has no ABIS"));
    assert!(machine.memory().actions.is_empty() && !machine.root.exists("var"));
}

#[test]
fn a_module_that_tasks_sleep_in_is_switched_off_and_unloaded_later() {
    let machine = machine_at(LOCKS_ONLY);
    machine.write("proc/locktune_locks/stats", "draining waiters=2");
    assert!(revert(&machine).unwrap_err().to_string().ends_with("run locktune revert again"));
    assert_eq!(in_force(&machine), [None, None, None]);
    assert!(super::journal::exists(&machine.root) && Component::LOCKS.is_loaded(&machine.root));

    machine.write("proc/locktune_locks/stats", "");
    revert(&machine).unwrap();
    assert_at(&machine, STOCK);
}
