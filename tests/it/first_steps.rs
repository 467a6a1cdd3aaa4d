// SPDX-License-Identifier: MIT
//! Tests of the commands that fall back on the latest profile. Applying a plan is left to the guests.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use locktune_core::profile::Profile;
use predicates::prelude::*;
use predicates::str::contains;
use serde_json::{Value, json};

use crate::sandbox::{CONTEND, Sandbox};
use crate::terminal::Terminal;
use crate::{json, reserve_cpus, skip};

const LATEST: &str = "state/profile.json";

fn remembering(sandbox: &Sandbox, words: &str) -> assert_cmd::Command {
    let mut command = sandbox.locktune(words);
    command.env("LOCKTUNE_STATE_DIR", sandbox.path("state"));
    command
}

fn latest(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(LATEST)).unwrap()).unwrap()
}

#[test]
fn a_terminal_gets_the_summary_and_the_other_commands_find_the_profile() {
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let matrix = json(&mut remembering(&sandbox, "probe --only latency --latency-budget 0.2"));
    let probe = format!(
        "LOCKTUNE_STATE_DIR=state $LOCKTUNE probe --only locks -- {} sleep",
        CONTEND.display()
    );
    let screen = Terminal::open(&sandbox, &probe).shows("ended with 0");
    assert!(
        screen.contains("In short\n  slow_lock") && !screen.contains("\"wait_ns\""),
        "{screen}"
    );
    assert_eq!(latest(&sandbox)["latency"], matrix["latency"]);
    assert_eq!(sandbox.path(LATEST).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let says_which = || contains("Using the latest profile, of /");
    remembering(&sandbox, "plan")
        .assert()
        .success()
        .stdout(contains("slow_lock"))
        .stderr(says_which());
    let reasons = contains("slow_lock").and(contains("The plan's reasons"));
    remembering(&sandbox, "report").assert().success().stdout(reasons).stderr(says_which());
    remembering(&sandbox, "apply").assert().success().stdout(contains("so nothing was changed"));
    let stat = format!("stat --interval 0.01 -n 1 --record r --pid {}", std::process::id());
    remembering(&sandbox, &stat).assert().success();
    let recording = fs::read_to_string(sandbox.path("r")).unwrap();
    assert!(recording.contains("\"map\"") && recording.contains("slow_lock"), "{recording}");
}

#[test]
fn tune_spares_the_probe_of_the_same_load_and_leaves_the_profile_alone() {
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    remembering(&sandbox, "probe --latency-budget 0.2 -- true").assert().success();
    let (before, reused) =
        (latest(&sandbox), || contains("candidates are from the latest profile"));
    remembering(&sandbox, "tune --budget 20 -- true").assert().success().stderr(reused());
    remembering(&sandbox, "tune --budget 20 -- sleep 0").assert().success().stderr(reused().not());
    assert_eq!(latest(&sandbox), before);
}

#[test]
fn a_missing_stale_or_damaged_profile_is_named() {
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let refuses = |cause: &str| {
        for command in ["apply --yes", "plan", "report"] {
            let advice = contains(cause).and(contains("run locktune probe"));
            remembering(&sandbox, command).assert().code(1).stdout("").stderr(advice);
        }
    };
    refuses("no profile of this machine yet");
    let fresh = json(&mut remembering(&sandbox, "probe --only latency --latency-budget 0.1"));
    for (key, cause) in
        [("topology", "topology has changed"), ("kernel", "kernel has changed from other")]
    {
        let mut moved = fresh.clone();
        moved["machine"][key] = json!("other");
        sandbox.write(LATEST, moved.to_string());
        refuses(cause);
    }
    let file = File::open(sandbox.write(LATEST, fresh.to_string())).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(8 * 86_400)).unwrap();
    refuses("it is 8 days old");
    sandbox.write(LATEST, "{");
    refuses("cannot be used");

    let stat = format!("stat --interval 0.01 -n 1 --pid {}", std::process::id());
    remembering(&sandbox, &stat).assert().success().stderr(contains("warning: the latest profile"));
    let mut homeless = sandbox.locktune("probe --only latency --latency-budget 0.1");
    let homeless = homeless.env("LOCKTUNE_STATE_DIR", format!("{LATEST}/below")).assert();
    homeless.success().stdout(contains("matrix_ns")).stderr(contains("is not remembered"));
}

#[test]
fn the_exercise_contends_the_kernels_locks_and_the_plan_says_whose_load_it_was() {
    if !rustix::process::geteuid().is_root() {
        return skip("tracing needs root");
    }
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let found = json(&mut remembering(&sandbox, "probe --exercise --only locks --duration 0.3"));
    let profile = Profile::parse(&found.to_string()).unwrap();
    assert!(profile.is_exercise() && profile.findings.is_none());
    assert!(
        profile.locks.is_some_and(|locks| locks.iter().any(|lock| lock.contended > 100)),
        "{found}"
    );
    remembering(&sandbox, "plan")
        .assert()
        .success()
        .stdout(contains("what would gain on this hardware"));
    sandbox
        .locktune("probe --exercise --only tlb")
        .assert()
        .code(1)
        .stderr(contains("--only leaves out"));
}
