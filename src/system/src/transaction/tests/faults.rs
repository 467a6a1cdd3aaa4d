// SPDX-License-Identifier: MIT
//! Fails or kills a change at each of its actions in turn.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;

use super::{
    EVERYTHING, EVERYTHING_ELSE, Goal, LOCKS_ONLY, STOCK, apply_goal, assert_at, in_force,
    machine_at,
};
use crate::components::component::Component;
use crate::status::Status;
use crate::testing::{FakeMachine, Fault};
use crate::transaction::journal::{self, Phase};
use crate::transaction::{UNCHANGED, revert};

const CHANGES: [(Goal, Goal); 4] = [
    (STOCK, EVERYTHING),
    (EVERYTHING, EVERYTHING_ELSE),
    (EVERYTHING, LOCKS_ONLY),
    (LOCKS_ONLY, EVERYTHING),
];

/// Runs `change` on a fresh machine for each action that it takes, with `fault` in place of that
/// action. `check` gets the machine and the result, which is `None` after a kill.
fn at_each_action<T>(
    start: Goal,
    fault: Fault,
    change: impl Fn(&FakeMachine) -> Result<T>,
    check: impl Fn(&FakeMachine, Option<Result<T>>),
) {
    let undisturbed = machine_at(start);
    change(&undisturbed).unwrap();
    let actions = undisturbed.memory().actions.len();
    assert!(actions >= 3, "the change is too small to show anything");

    for index in 0..actions {
        let machine = machine_at(start);
        machine.memory().faults.push((index, fault));
        let result = catch_unwind(AssertUnwindSafe(|| change(&machine)));
        let result = result.map_err(|panic| assert!(panic.is::<Fault>())).ok();
        assert_eq!(result.is_none(), fault == Fault::Kill);
        check(&machine, result);
    }
}

/// Asserts that the journal can undo whatever is loaded, and returns its phase.
#[track_caller]
fn assert_journalled(machine: &FakeMachine) -> Option<Phase> {
    let entry = journal::read(machine).unwrap();
    let undo = entry.as_ref().map_or(&[][..], |entry| &entry.undo);
    for component in Component::loaded(&machine.root) {
        assert!(undo.contains(&component.into()), "{component:?} is not in {undo:?}");
    }
    entry.map(|entry| entry.phase)
}

#[test]
fn a_failure_at_any_action_leaves_the_old_plan_or_the_new() {
    for (old, new) in CHANGES {
        let check = |machine: &FakeMachine, result: Option<Result<super::Outcome>>| {
            match result.unwrap() {
                Err(error) => {
                    assert_eq!(error.to_string(), UNCHANGED);
                    assert_at(machine, old);
                    assert_ne!(assert_journalled(machine), Some(Phase::Applying));
                }
                // Only unloading a module that is switched off may fail without undoing the rest.
                Ok(outcome) => {
                    assert_eq!(outcome.lingering.len(), 1);
                    assert_eq!(in_force(machine)[0], outcome.wanted.settings()[0]);
                }
            }
        };
        at_each_action(old, Fault::Failure, |machine| apply_goal(machine, new, None), check);
    }
}

#[test]
fn after_a_kill_at_any_action_revert_makes_the_machine_stock() {
    for (old, new) in CHANGES {
        let check = |machine: &FakeMachine, _| {
            revert(machine).unwrap();
            assert_at(machine, STOCK);
            assert!(!journal::exists(&machine.root));
        };
        at_each_action(old, Fault::Kill, |machine| apply_goal(machine, new, None), check);
    }
}

#[test]
fn a_killed_apply_is_in_the_journal_and_can_be_completed() {
    for (old, new) in [(STOCK, EVERYTHING), (EVERYTHING, EVERYTHING_ELSE)] {
        let check = |machine: &FakeMachine, _| {
            assert_eq!(assert_journalled(machine), Some(Phase::Applying));
            let warnings = Status::read(machine).unwrap().warnings;
            assert!(warnings.iter().any(|it| it.contains("was interrupted")), "{warnings:?}");

            apply_goal(machine, new, None).unwrap();
            assert_at(machine, new);
            assert_eq!(assert_journalled(machine), Some(Phase::Applied));
        };
        at_each_action(old, Fault::Kill, |machine| apply_goal(machine, new, None), check);
    }
}

#[test]
fn a_revert_that_fails_or_is_killed_can_be_repeated() {
    for fault in [Fault::Failure, Fault::Kill] {
        let check = |machine: &FakeMachine, result: Option<Result<_>>| {
            assert_journalled(machine);
            if let Some(result) = result {
                // One component that cannot be put back does not hold up the others.
                assert!(result.is_err() && Component::loaded(&machine.root).len() == 1);
            }
            revert(machine).unwrap();
            assert_at(machine, STOCK);
        };
        at_each_action(EVERYTHING, fault, |machine| revert(machine), check);
    }
}

#[test]
fn a_failed_rollback_says_to_revert_and_keeps_the_journal() {
    let machine = machine_at(STOCK);
    // The bypass module fails to load, and then the lock module cannot be switched off.
    machine.memory().faults = vec![(2, Fault::Failure), (3, Fault::Failure)];

    let error = apply_goal(&machine, EVERYTHING, None).unwrap_err().to_string();

    assert!(error.ends_with("undoing that failed too, so run locktune revert"), "{error}");
    assert_eq!(assert_journalled(&machine), Some(Phase::Applying));
    revert(&machine).unwrap();
    assert_at(&machine, STOCK);
}
