// SPDX-License-Identifier: MIT
//! What the journal holds, and what happens when it is old, lost or damaged.

use std::fs;

use locktune_core::policy::Policy;

use super::{
    EVERYTHING, EVERYTHING_ELSE, LOCKS_ONLY, STOCK, apply_goal, assert_at, machine_at, plan,
};
use crate::components::component::Component;
use crate::persist::unit::Unit;
use crate::persist::{self, Start};
use crate::transaction::journal::{self, Phase};
use crate::transaction::revert;

const FILE: &str = "var/lib/locktune/journal.json";

/// A journal in version 1 of the format, as it is stored, with a module that only a later locktune
/// has.
const STORED: &str = r#"{
  "schema_version": 1,
  "boot_id": "first",
  "state": "applied",
  "undo": [
    { "action": "unload-module", "name": "locktune_later" },
    { "action": "unload-module", "name": "locktune_bypass" },
    { "action": "switch-abis-off" }
  ],
  "sources": "0123456789abcdef",
  "choices": [{ "scope": "kernel", "name": "rename_lock", "policy": "ron", "reason": null }]
}"#;

#[test]
fn the_first_format_is_read_and_undone() {
    let machine = machine_at(EVERYTHING);
    machine.write(FILE, STORED);
    machine.write("sys/module/locktune_later/initstate", "live");
    let entry = journal::read(&machine).unwrap().unwrap();
    assert_eq!((entry.phase, entry.choices[0].policy), (Phase::Applied, Policy::Ron));

    // Another version's bypass module cannot be given this version's service.
    let error = apply_goal(&machine, EVERYTHING_ELSE, None).unwrap_err();
    assert!(format!("{error:#}").contains("another version of locktune"));

    revert(&machine).unwrap();
    assert_at(&machine, STOCK);
    assert!(!machine.root.exists("sys/module/locktune_later"));
}

#[test]
fn an_entry_from_another_boot_is_void() {
    let machine = machine_at(LOCKS_ONLY);
    assert_eq!(journal::choices(&machine).len(), 1);
    machine.reboot();

    assert!(journal::read(&machine).unwrap().is_none() && journal::choices(&machine).is_empty());
    assert!(revert(&machine).unwrap().unloaded.is_empty() && !machine.root.exists(FILE));
}

#[test]
fn revert_needs_no_journal_and_keeps_one_that_it_cannot_read() {
    let lost = machine_at(EVERYTHING);
    fs::remove_file(lost.root.path(FILE)).unwrap();
    assert_eq!(revert(&lost).unwrap().unloaded, Component::ALL);
    assert_at(&lost, STOCK);

    let damaged = machine_at(EVERYTHING);
    damaged.write(FILE, "{");
    assert!(revert(&damaged).unwrap().journal_problem.is_some());
    assert_at(&damaged, STOCK);
    assert_eq!(fs::read_to_string(journal::set_aside_path(&damaged.root)).unwrap(), "{");
}

#[test]
fn a_persisted_plan_comes_back_after_a_shutdown_but_not_after_a_crash() {
    let machine = machine_at(LOCKS_ONLY);
    persist::keep(&machine, &plan(LOCKS_ONLY.0), &Unit::default()).unwrap();

    persist::stop(&machine).unwrap().unwrap();
    machine.reboot();
    assert!(matches!(persist::start(&machine).unwrap(), Start::Applied(_)));
    assert_at(&machine, LOCKS_ONLY);

    machine.reboot();
    assert!(
        matches!(persist::start(&machine).unwrap(), Start::Skipped(why) if why.contains("crash"))
    );
    assert_at(&machine, STOCK);
}
