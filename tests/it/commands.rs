// SPDX-License-Identifier: MIT
//! Tests of the interface that scripts rely on: exit codes, JSON and error messages.

use std::fs;
use std::path::Path;

use locktune_core::plan::Plan;
use predicates::str::contains;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::sandbox::Sandbox;
use crate::{json, locktune, skip};

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

const TWO_PAIRS: &str = "\u{feff}CPU,4,5,8,9\r\n4,,,,\r\n5,90,,,\r\n8,10,80,,\r\n9,80,10,90,\r\n";

#[test]
fn wrong_usage_is_2_and_failure_is_1() {
    for usage in [
        "",
        "frobnicate",
        "probe --only speed",
        "bench --sizes 64",
        "bench --bypass --sizes 4",
        "bench --bypass --kernel",
        "probe --duration 0",
        "probe --duration nan",
        "probe --pid 1 -- true",
        "order",
        "run --policy ron",
        "run --policy fastest -- true",
        "run --policy ron --plan p -- true",
        "switch 1",
        "switch 1 --lock a",
        "switch 1 --abis on --policy ron",
        "build --source linux",
        "build --sign-key key",
        "build --abis --sign-key key --sign-cert certificate",
        "build --dkms /usr/src --kernel-dir linux",
        "apply plan.toml --persist --confirm-within 5",
        "probe --tracer perf",
        "boot",
        "completions csh",
        "build --abis --kernel-dir linux",
        "switch 1 --lock a --plan p",
        "bench --threads 0",
        "bench --rounds 0",
        "bench --kind rwsem",
        "bench --against nameless.so",
        "bench --workloads fd",
        "bench --kernel --workloads disk",
        "bench --kernel --lines 4",
    ] {
        locktune().args(usage.split_whitespace()).assert().code(2).stdout("");
    }
    for (failure, cause) in [
        ("plan /no/such/file", "/no/such/file"),
        ("order /dev/null", "no latency matrix"),
        ("topology --sysroot /no/such/root", "no online CPUs"),
        ("probe --pid 4194304", "no process"),
        ("probe -o /no/such/folder/profile.json", "no folder"),
        ("probe --only locks -- /no/such/program", "cannot run"),
        ("build --kernel-dir /", "not a kernel build folder"),
        ("top", "needs a terminal"),
    ] {
        locktune().args(failure.split(' ')).assert().code(1).stdout("").stderr(contains(cause));
    }
}

#[test]
fn both_solvers_order_a_saved_matrix_by_its_ids() {
    let matrix = file(TWO_PAIRS);
    for solver in ["builtin", "ortools"] {
        let found =
            json(locktune().args(["order", "--json", "--solver", solver]).arg(matrix.path()));
        assert_eq!(found["order"], json!([4, 8, 5, 9]));
        assert_eq!((&found["mean_handover_ns"], &found["solver"]), (&json!(45.0), &json!(solver)));
        assert!((44.9..=45.0).contains(&found["lower_bound_ns"].as_f64().unwrap()));
    }
}

#[test]
fn without_python_auto_falls_back_and_ortools_fails() {
    let matrix = file(TWO_PAIRS);
    let order = |solver| {
        let mut command = locktune();
        command
            .env("LOCKTUNE_PYTHON", "/no/python")
            .args(["order", "--json", "--solver", solver])
            .arg(matrix.path());
        command
    };
    assert_eq!(json(&mut order("auto"))["solver"], "builtin");
    order("ortools").assert().code(1).stderr(contains("pip install ortools"));
}

#[test]
fn a_worse_or_broken_answer_from_the_solver_is_not_used() {
    use std::os::unix::fs::PermissionsExt;
    let matrix = file(TWO_PAIRS);
    for (tour, solver) in [("[0, 1, 2, 3]", "ortools"), ("[0, 2, 2, 9]", "builtin")] {
        let python = file(&format!("#!/bin/sh\necho '{{\"tour\": {tour}}}'\n")).into_temp_path();
        fs::set_permissions(&python, fs::Permissions::from_mode(0o700)).unwrap();
        let found = json(
            locktune().env("LOCKTUNE_PYTHON", &python).args(["order", "--json"]).arg(matrix.path()),
        );
        assert_eq!((&found["mean_handover_ns"], &found["solver"]), (&json!(45.0), &json!(solver)));
    }
}

#[test]
fn a_profile_with_only_the_promised_fields_can_be_planned() {
    let profile = json!({
        "schema_version": 1,
        "latency": { "cpus": [0, 1], "matrix_ns": [[0, 30], [30, 0]], "stable": false },
        "order": { "cpus": [1, 0] },
        "syscall": { "cost_ns": 100, "ipc_decay": [] },
        "tlb": { "shootdowns_per_s": 5 },
        "locks": [{ "name": "a\"\u{1b}b", "scope": "kernel", "kind": "spinlock", "contended": 9, "wait_ns": 90 }],
    });
    let output = locktune().arg("plan").arg(file(&profile.to_string()).path()).assert().success();
    let text = String::from_utf8(output.get_output().stdout.clone()).unwrap();
    let plan = Plan::parse(&text).unwrap();
    assert!(!text.contains('\u{1b}'));
    assert_eq!(plan.locks[0].name, "a\"\u{1b}b");
    assert!(plan.locks[0].reason.as_ref().unwrap().contains("unstable"));
}

#[test]
fn a_bad_profile_leaves_the_old_plan_alone() {
    let plan = file("precious");
    let ragged = r#"{"schema_version": 1, "latency": {"cpus": [0, 1], "matrix_ns": [[0, 5]], "stable": true}}"#;
    for (profile, cause) in [
        ("{}", "schema_version is missing"),
        (r#"{"schema_version": 2}"#, "later locktune"),
        (ragged, "2 by 2"),
        ("# A plan\nschema_version = 1", "it is a plan"),
    ] {
        locktune()
            .arg("plan")
            .arg(file(profile).path())
            .arg("-o")
            .arg(plan.path())
            .assert()
            .code(1)
            .stderr(contains(cause));
    }
    assert_eq!(fs::read_to_string(&plan).unwrap(), "precious");
}

#[test]
fn a_kernel_without_modules_is_told_so_and_left_alone() {
    if Path::new("/proc/modules").exists() {
        return skip("this kernel has modules, and tests load none on the host");
    }
    let plan =
        file("schema_version = 1\n[[lock]]\nname = 'files_struct.file_lock'\npolicy = 'ron'\n");
    locktune()
        .arg("apply")
        .arg(plan.path())
        .assert()
        .code(1)
        .stderr(contains("without loadable modules"));
    let mut bench = locktune();
    bench.args(["bench", "--kernel"]).assert().code(1).stderr(contains("without loadable modules"));
    locktune().arg("revert").assert().success().stdout("Nothing was loaded.\n");

    let status = Sandbox::new().status();
    assert_eq!((&status["components"], &status["locks"]), (&json!([]), &json!([])));
    assert!(!Path::new("/var/lib/locktune/journal.json").exists());
}

#[test]
fn a_refused_policy_comes_with_its_reason_and_an_offer() {
    for (name, policy, reason, offer) in [
        ("mm_struct.mmap_lock", "tclock", "delegation is refused: its sections", "cst"),
        ("mount_lock", "tclock", "have not been audited", "ron"),
        ("rename_lock", "cst", "kind is spinlock", "ron"),
        ("uts_sem", "ron", "kind is rwsem", "cst"),
    ] {
        let plan =
            file(&format!("schema_version = 1\n[[lock]]\nname = '{name}'\npolicy = '{policy}'"));
        let refused = locktune().args(["apply", "--dry-run"]).arg(plan.path()).assert().code(1);
        refused
            .stdout("")
            .stderr(contains(reason))
            .stderr(contains(format!("policy = \"{offer}\"")));
    }
}

#[test]
fn doctor_has_a_fix_for_every_gap() {
    let report = json(locktune().env("LOCKTUNE_PYTHON", "/no/python").args(["doctor", "--json"]));
    let gaps: Vec<_> =
        report["checks"].as_array().unwrap().iter().filter(|check| check["ok"] == false).collect();
    assert!(gaps.iter().any(|gap| gap["name"] == "OR-Tools"));
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().any(|check| check["name"] == "kernel CST and TCLocks"));
    assert!(gaps.iter().all(|gap| gap["fix"].is_string() && gap["problem"].is_string()));
}
