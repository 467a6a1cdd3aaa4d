// SPDX-License-Identifier: MIT
//! Tests of the names of stacks and of user locks: from debug files, without them, and in plans.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use assert_cmd::assert::OutputAssertExt;
use locktune_core::lock::{Observer, Scope};
use locktune_core::plan::Plan;
use locktune_core::policy::Policy;
use locktune_core::profile::Profile;
use locktune_core::{planner, stack};
use locktune_system::files;
use predicates::str::contains;

use crate::planted::{PLANTED, Ready, SECONDS, TABLES, attach, build, busiest, first, watch};
use crate::probing::can_trace;
use crate::reserve_cpus;
use crate::sandbox::Sandbox;

fn shell(sandbox: &Sandbox, script: &str) {
    sandbox.command("sh").args(["-ec", script]).arg(&*PLANTED).assert().success();
}

fn attach_to(sandbox: &Sandbox, program: &Path) -> Profile {
    let _cpus = reserve_cpus();
    // The finding rests on sampled holders, so the run must be long enough to outlast a stall.
    attach(sandbox, Ready::start(sandbox.command(program).args(["wrapper", "6", "1"]))).0
}

fn has_frame(profile: &Profile, start: &str) -> bool {
    first(profile).1.waiters[0].stack.iter().any(|frame| frame.starts_with(start))
}

const SPLIT: &str = r#"objcopy --only-keep-debug --compress-debug-sections "$0" server.debug
    objcopy --strip-all --add-gnu-debuglink=server.debug "$0" server"#;

#[test]
fn a_debug_link_gives_names_and_a_damaged_file_costs_only_those() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    shell(&sandbox, SPLIT);
    assert!(has_frame(&attach_to(&sandbox, &sandbox.path("server")), "log_flush at planted.c:"));

    let whole = fs::read(sandbox.path("server.debug")).unwrap();
    let mut scrambled = whole.clone();
    let (middle, mut random) = (whole.len() / 8..whole.len() * 7 / 8, fastrand::Rng::with_seed(1));
    scrambled[middle].iter_mut().step_by(7).for_each(|byte| *byte = random.u8(..));
    for damaged in [&whole[..whole.len() / 2], &scrambled, &fs::read(&*TABLES).unwrap()] {
        sandbox.write("server.debug", damaged);
        let profile = attach_to(&sandbox, &sandbox.path("server"));
        assert_eq!(first(&profile).0.id, "holder-sleeps");
        assert!(!has_frame(&profile, "db::"), "another program's debug file was used");
    }

    // The loader needs no section headers, so this still runs.
    let mut headless = fs::read(sandbox.path("server")).unwrap();
    headless[0x28..0x30].fill(0x7f);
    let profile = attach_to(&sandbox, &sandbox.write("server", headless));
    assert_eq!(first(&profile).0.id, "holder-sleeps");
}

#[test]
fn a_stripped_static_program_is_unwound_and_its_lock_found() {
    if !can_trace() {
        return;
    }
    let profile = attach_to(
        &Sandbox::new(),
        &build("cc -O2 -pthread -static -s", "planted.c", "static-planted"),
    );
    let (finding, lock) = first(&profile);
    assert_eq!(
        (&*finding.id, lock.nature.primitive.as_deref()),
        ("holder-sleeps", Some("futex-mutex"))
    );
    let stack = &lock.waiters[0].stack;
    assert!(
        stack.len() >= 6 && stack.iter().all(|frame| stack::address(frame).is_some()),
        "{stack:?}"
    );
}

#[test]
fn a_stripped_name_is_resolved_later_through_debuginfod() {
    if !can_trace() {
        return;
    }
    let sandbox = Sandbox::new();
    shell(&sandbox, &format!("{SPLIT}; mkdir bin; mv server.debug bin/kept"));
    let profile = attach_to(&sandbox, &sandbox.path("server"));
    let id =
        profile.binaries.iter().find(|it| it.name == "server").and_then(|it| it.build_id.clone());
    assert!(has_frame(&profile, "server+0x") && !has_frame(&profile, "log_flush"));

    // This stands in for elfutils' client, which prints the path of the file that it has fetched.
    let client = format!("#!/bin/sh\n[ \"$*\" = 'debuginfo {}' ] && echo bin/kept", id.unwrap());
    let client = sandbox.write("bin/debuginfod-find", client);
    fs::set_permissions(client, fs::Permissions::from_mode(0o755)).unwrap();
    let page = |servers: &str| {
        let mut report = sandbox.locktune("report profile.json");
        report.env("PATH", sandbox.path("bin")).env("DEBUGINFOD_URLS", servers);
        String::from_utf8(report.assert().success().get_output().stdout.clone()).unwrap()
    };
    assert!(page("file:///servers").contains(r#"title="log_flush: "#));
    assert!(!page("").contains("log_flush"));
}

#[test]
fn a_process_that_executes_another_program_keeps_both_apart() {
    if !can_trace() {
        return;
    }
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let script = r#"echo ready; read -r line; "$0" wrapper 6 0.3 </dev/null >/dev/null; exec "$1" 0.3 </dev/null >/dev/null"#;
    let mut program =
        Ready::start(sandbox.command("sh").args(["-c", script]).arg(&*PLANTED).arg(&*TABLES));
    let arguments = ["--pid", &program.pid(), "--folded", "stacks.txt", "--pprof", "stacks.pb.gz"];
    let profile = watch(&sandbox, &arguments, || program.begin());

    let locks = profile.locks_of(Scope::User).unwrap();
    let holder_in = |name| {
        locks
            .iter()
            .find(|it| it.nature.program.as_deref() == Some(name))
            .map(|it| busiest(&it.holders))
    };
    assert_eq!(holder_in("planted"), Some("log_flush"));
    assert!(holder_in("tables").unwrap().starts_with("db::Table<long>::"));
    let folded = fs::read_to_string(sandbox.path("stacks.txt")).unwrap();
    assert!(
        folded
            .lines()
            .any(|it| it.starts_with("holders;log_flush;planted;") && it.contains(";log_flush;")),
        "{folded}"
    );
    sandbox.command("zcat").arg("stacks.pb.gz").assert().success().stdout(
        predicates::function::function(|bytes: &[u8]| {
            bytes.windows(9).any(|it| it == b"log_flush")
        }),
    );
}

/// Runs a plan, and returns the names of the contended locks that got RON.
fn tuned_by(sandbox: &Sandbox, program: &Path, arguments: &str, locks: usize) -> Vec<String> {
    let mut command = sandbox.command(crate::BINARY);
    let mut running = Ready::start(
        command.args(["run", "--plan", "plan.toml", "--"]).arg(program).args(arguments.split(' ')),
    );
    running.begin();
    let contended = |status: &serde_json::Value| {
        let all = status["locks"].as_array().unwrap().iter();
        Vec::from_iter(all.filter(|lock| lock["contended"].as_u64() > Some(0)).cloned())
    };
    let status = sandbox.status_when(|status| {
        contended(status).len() >= locks && status["warnings"].as_array().is_none_or(Vec::is_empty)
    });
    let tuned = contended(&status)
        .into_iter()
        .filter(|lock| lock["policy"] == "ron" && lock["handovers"].as_u64() > Some(0));
    tuned.map(|lock| lock["name"].as_str().unwrap().to_owned()).collect()
}

fn plan_for_command(sandbox: &Sandbox, program: &Path, arguments: &[&str]) -> (Profile, Plan) {
    let _cpus = reserve_cpus();
    sandbox
        .locktune("probe --only locks -o profile.json --")
        .arg(program)
        .args(arguments)
        .assert()
        .success();
    let profile = files::read_profile(&sandbox.path("profile.json")).unwrap();
    let mut plan = planner::plan(&profile).unwrap();
    plan.locks.retain(|lock| lock.scope == Scope::User);
    plan.locks.iter_mut().for_each(|lock| lock.policy = Policy::Stock);
    (profile, plan)
}

#[test]
fn a_plan_selects_one_of_the_locks_that_a_wrapper_makes() {
    for (flags, name) in [("", "planted"), (" -O0 -fno-omit-frame-pointer", "planted-with-frames")]
    {
        let (sandbox, program) = (
            Sandbox::new(),
            build(&format!("cc -O2 -pthread{flags}"), "planted.c", &format!("{name}-2")),
        );
        let (profile, mut plan) = plan_for_command(&sandbox, &program, &["wrapper", "6", SECONDS]);
        let locks = profile.locks_of(Scope::User).unwrap();
        assert!(
            locks.len() == 2 && locks.iter().all(|it| it.observer() == Observer::Preload),
            "{locks:#?}"
        );
        assert!(
            locks[0].name.starts_with("make_one+0x") && locks[0].name.contains(" from make_log+0x")
        );
        if can_trace() {
            assert_eq!(
                [&locks[0].holders, &locks[1].holders].map(busiest),
                ["log_flush", "cache_lookup"]
            );
        }

        plan.locks[1].policy = Policy::Ron;
        sandbox.write("plan.toml", plan.to_toml().unwrap());
        assert_eq!(tuned_by(&sandbox, &program, "wrapper 6 60", 2), [&*locks[1].name]);
    }
}

#[test]
fn cpp_names_are_demangled_and_select_their_locks_however_a_plan_spells_them() {
    let sandbox = Sandbox::new();
    let (_, mut plan) = plan_for_command(&sandbox, &TABLES, &[SECONDS]);
    let busiest = plan.locks[0].name.clone();
    assert!(
        busiest.starts_with("db::Table<long>::open+0x") && busiest.contains(" from main+0x"),
        "{busiest}"
    );
    plan.locks[0].policy = Policy::Ron;
    sandbox.write("plan.toml", plan.to_toml().unwrap());
    assert_eq!(tuned_by(&sandbox, &TABLES, "60", 3), [busiest]);

    // A released plan has a template's name only up to its arguments.
    for (typed, meant) in [
        ("db::Table", "db::Table<long>::open+0x"),
        ("db::Journal::Journal", "db::Journal::Journal+0x"),
    ] {
        sandbox.plan("plan.toml", &[(typed, "ron")]);
        let tuned = tuned_by(&sandbox, &TABLES, "60", 2);
        assert!(tuned.len() == 1 && tuned[0].starts_with(meant), "{typed}: {tuned:?}");
    }
    sandbox.plan("plan.toml", &[("db::Journal", "ron")]);
    sandbox
        .locktune("run --plan plan.toml --")
        .arg(&*TABLES)
        .arg("0")
        .assert()
        .success()
        .stderr(contains("no such lock"));
}
