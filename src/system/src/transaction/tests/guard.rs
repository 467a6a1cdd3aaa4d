// SPDX-License-Identifier: MIT
//! When the guard brings back what was there before, and when it does not.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::{
    EVERYTHING, EVERYTHING_ELSE, LOCKS_ONLY, STOCK, apply_goal, assert_at, machine_at, wanted,
};
use crate::machine::processes::Process;
use crate::testing::{FakeMachine, Fault};
use crate::transaction::experiment::Experiment;
use crate::transaction::guard::{self, Record};
use crate::transaction::revert;

const LIMIT: Duration = Duration::from_secs(30);

/// Does what the guard process would do, and returns how long it waited.
fn run_guard(machine: &FakeMachine, is_signalled: bool) -> Duration {
    let (pid, input) = machine.memory().guard.clone().expect("no guard was started");
    let (before, own) = (serde_json::from_str(&input), Process::of(&machine.root, pid));
    guard::watch(machine, &before.unwrap(), own.unwrap(), &AtomicBool::new(is_signalled)).unwrap();
    machine.memory().uptime
}

fn guard_message(machine: &FakeMachine) -> String {
    Record::read(machine).unwrap().unwrap().describe(machine)
}

#[test]
fn an_unconfirmed_plan_is_undone_at_its_deadline_or_at_a_signal() {
    for (old, is_signalled, wait) in
        [(STOCK, false, LIMIT), (EVERYTHING, false, LIMIT), (EVERYTHING, true, Duration::ZERO)]
    {
        let machine = machine_at(old);
        apply_goal(&machine, EVERYTHING_ELSE, Some(LIMIT)).unwrap();
        assert_eq!(machine.memory().actions[0], "start guard");
        assert!(machine.memory().lease_s > LIMIT.as_secs());

        assert_eq!(run_guard(&machine, is_signalled), wait);

        assert_at(&machine, old);
        assert_eq!(machine.memory().lease_s, 0);
        assert!(guard_message(&machine).ends_with("what was there before is back"));
        assert!(guard::confirm(&machine).is_err());
    }
}

#[test]
fn confirming_or_reverting_dismisses_the_guard() {
    for is_confirmed in [true, false] {
        let machine = machine_at(LOCKS_ONLY);
        apply_goal(&machine, EVERYTHING, Some(LIMIT)).unwrap();
        if is_confirmed { guard::confirm(&machine) } else { revert(&machine).map(drop) }.unwrap();

        assert_eq!(run_guard(&machine, false), Duration::ZERO);

        assert_at(&machine, if is_confirmed { EVERYTHING } else { STOCK });
        assert_eq!(machine.memory().lease_s, 0);
    }
}

#[test]
fn no_other_change_is_made_while_a_guard_lives() {
    let machine = machine_at(STOCK);
    apply_goal(&machine, EVERYTHING, Some(LIMIT)).unwrap();
    let error = format!("{:#}", apply_goal(&machine, LOCKS_ONLY, None).unwrap_err());
    assert!(error.contains("undone in 30 s"), "{error}");

    let (pid, _) = machine.memory().guard.clone().unwrap();
    machine.end_process(pid);
    assert!(guard_message(&machine).contains("has been killed"));
    apply_goal(&machine, LOCKS_ONLY, None).unwrap();
    assert_at(&machine, LOCKS_ONLY);
}

#[test]
fn a_killed_apply_cannot_be_confirmed_and_is_undone() {
    let machine = machine_at(EVERYTHING);
    machine.memory().faults.push((4, Fault::Kill));
    let apply = || apply_goal(&machine, EVERYTHING_ELSE, Some(LIMIT));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(apply)).is_err());

    assert!(guard::confirm(&machine).unwrap_err().to_string().contains("interrupted"));
    run_guard(&machine, false);
    assert_at(&machine, EVERYTHING);
}

#[test]
fn a_plan_whose_addresses_may_be_stale_is_not_brought_back() {
    let machine = machine_at(LOCKS_ONLY);
    machine.write("proc/modules", "ext4 4096 1 - Live 0xffffffffc0000000");
    apply_goal(&machine, EVERYTHING, Some(LIMIT)).unwrap();
    machine.write("proc/modules", "ext4 4096 1 - Live 0xffffffffc0100000");

    run_guard(&machine, false);

    assert_at(&machine, STOCK);
    assert!(guard_message(&machine).contains("addresses may be stale"));
}

#[test]
fn an_experiment_is_undone_when_it_ends_or_its_process_does() {
    for is_killed in [false, true] {
        let machine = machine_at(LOCKS_ONLY);
        let experiment = Experiment::begin(&machine, LIMIT).unwrap();
        experiment.set(&wanted(&machine, EVERYTHING)).unwrap();
        assert_at(&machine, EVERYTHING);

        if is_killed {
            machine.end_process(std::process::id())
        } else {
            experiment.end().unwrap()
        }

        assert_eq!(run_guard(&machine, false), Duration::ZERO);
        assert_at(&machine, LOCKS_ONLY);
    }
}
