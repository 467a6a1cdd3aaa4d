// SPDX-License-Identifier: MIT
//! Tests of `run` and `switch`, on real programs.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use assert_cmd::assert::OutputAssertExt;
use locktune_core::plan::Plan;
use locktune_core::policy::Policy;
use locktune_system::services::STARTUP_CALLS;
use predicates::prelude::*;
use predicates::str::{contains, is_match};
use serde_json::{Value, json};

use crate::sandbox::{CONTEND, RAW_CONTEND, STATIC_CONTEND, Sandbox};
use crate::{BINARY, json, reserve_cpus, skip};

fn lock<'a>(status: &'a Value, name: &str) -> &'a Value {
    let locks = status["locks"].as_array().unwrap();
    locks.iter().find(|lock| lock["name"] == name).unwrap_or(&Value::Null)
}

fn is_attached(status: &Value) -> bool {
    status["programs"][0]["attached"].as_u64() > Some(0)
}

#[test]
fn the_command_keeps_its_pid_status_and_signals() {
    let sandbox = Sandbox::new();
    let child = sandbox.start("run --policy ron -- sh -c", "echo $$; exit 7");
    let pid = child.id();
    child.wait_with_output().unwrap().assert().code(7).stdout(format!("{pid}\n"));
    let killed = sandbox.start("run -- sh -c", "kill -TERM $$").wait().unwrap();
    assert_eq!(killed.signal(), Some(libc::SIGTERM));

    for signals in ["--default-signal=PIPE", "--ignore-signal=PIPE", "--block-signal=USR1"] {
        let state = |prefix: &[&str]| {
            let show = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"];
            sandbox.command("env").arg(signals).args(prefix).args(show).output().unwrap()
        };
        let direct = String::from_utf8(state(&[]).assert().success().get_output().stdout.clone());
        state(&[BINARY, "run", "--"]).assert().stdout(direct.unwrap());
    }
}

#[test]
fn an_inner_run_replaces_the_outer_and_keeps_other_preloads() {
    let sandbox = Sandbox::new();
    let nested = || {
        let mut command = sandbox.locktune("run --policy ron --");
        command.env("LD_PRELOAD", "libm.so.6").args([BINARY, "run", "--policy", "cst", "--"]);
        command
    };
    let list = is_match("^libm.so.6:[^:]*/liblocktune-[0-9a-f]+.so\n$").unwrap();
    nested().args(["printenv", "LD_PRELOAD"]).assert().stderr("").stdout(list);
    assert_eq!(json(nested().args([BINARY, "status", "--json"]))["components"], json!(["cst"]));
}

#[test]
fn a_program_that_cannot_be_preloaded_is_named_and_runs() {
    let sandbox = Sandbox::new();
    let run = || sandbox.locktune("run --policy tclock --");
    run().arg(&*STATIC_CONTEND).assert().success().stderr(contains("statically linked"));

    // Another process makes the copy, since a file that this one has open for writing cannot be
    // run.
    sandbox.command("install").args(["-m4700", "/bin/sh", "privileged"]).assert().success();
    (run().env("PATH", sandbox.path("")).args(["privileged", "-c", "echo $LD_PRELOAD; exit 5"]))
        .assert()
        .code(5)
        .stdout("\n")
        .stderr(contains("is setuid").and(contains("stock locks")));
}

#[test]
fn an_ordinary_user_with_an_unfit_cache_still_gets_the_library() {
    let sandbox = Sandbox::new();
    sandbox.command("install").args(["-m755", BINARY, "locktune"]).assert().success();
    for folder in ["", "run"] {
        fs::set_permissions(sandbox.path(folder), Permissions::from_mode(0o1777)).unwrap();
    }
    let mut command = sandbox.command("./locktune");
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    command.env("LOCKTUNE_CACHE_DIR", sandbox.path("a b")).env("TMPDIR", sandbox.path(""));
    command.args(["run", "--policy", "ron", "--", "./locktune", "status", "--json"]);
    assert_eq!(json(&mut command.into())["components"], json!(["ron"]));
}

#[test]
fn a_noexec_cache_is_passed_over() {
    let sandbox = Sandbox::new();
    let confined = |script: &str| {
        let mount = "mkdir -p cache && mount -t tmpfs -o noexec,mode=755 none cache";
        let mut command = sandbox.command("unshare");
        command.env("TMPDIR", sandbox.path(""));
        command.args(["--mount", "sh", "-c", &format!("{mount} && {script}")]);
        command
    };
    if !confined("true").output().unwrap().status.success() {
        return skip("this user cannot mount");
    }
    let script = r#""$LOCKTUNE" run --policy ron -- "$LOCKTUNE" status --json"#;
    assert_eq!(json(&mut confined(script).into())["components"], json!(["ron"]));
}

#[test]
fn a_request_that_cannot_be_met_runs_nothing_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.plan("long.toml", &[(&"x".repeat(576), "ron")]);
    sandbox.write("foreign.toml", "schema_version = 1\nmachine.topology = 'other'");
    for (words, cause) in [
        ("run --plan long.toml -- echo ran", "the limit is 575"),
        (&format!("switch {} --plan foreign.toml", std::process::id()), "another topology"),
        ("run --plan absent.toml -- echo ran", "absent.toml"),
        ("run -- ./absent", "cannot run"),
        ("switch 4194304 --policy ron", "no process"),
        (&format!("switch {} --policy ron", std::process::id()), "not started by locktune run"),
    ] {
        sandbox.locktune(words).assert().code(1).stdout("").stderr(contains(cause));
    }
    assert_eq!(sandbox.segments(), 0);
}

#[test]
fn what_this_machine_cannot_give_leaves_the_locks_stock_and_the_program_runs() {
    let sandbox = Sandbox::new();
    let lock = "lock = [{ scope = 'user', name = 'hot_lock', policy = 'ron' }]";
    for misfit in ["machine.topology = 'other'", "order = [0, 8191]"] {
        sandbox.write("foreign.toml", format!("schema_version = 1\n{lock}\n{misfit}"));
        let run = sandbox
            .locktune("run --plan foreign.toml --")
            .args([BINARY, "status", "--json"])
            .assert();
        let run = run.success().stderr(contains("another topology").and(contains("stock locks")));
        let status: Value = serde_json::from_slice(&run.get_output().stdout).unwrap();
        assert!(is_attached(&status) && status["locks"] == json!([]), "{status}");
    }

    let mut homeless = sandbox.locktune("run --policy ron -- sh -c");
    homeless.env("LOCKTUNE_RUN_DIR", "foreign.toml/run").arg("echo ran$LD_PRELOAD; exit 3");
    homeless.assert().code(3).stdout("ran\n").stderr(contains("cannot make a segment"));

    let mut read_only = sandbox.command("unshare");
    let script = r#"for folder in /var/tmp "$PWD"; do mount --bind -o ro "$folder" "$folder" || exit 77; done
        TMPDIR=$PWD LOCKTUNE_CACHE_DIR=$PWD/none "$LOCKTUNE" run --policy ron -- echo ran"#;
    let output = read_only.args(["--mount", "sh", "-c", script]).output().unwrap();
    if output.stdout.is_empty() && !rustix::process::geteuid().is_root() {
        return skip("this user cannot mount");
    }
    output.assert().success().stdout("ran\n").stderr(contains("no folder can hold the library"));
}

#[test]
fn handovers_are_timed_under_every_policy_and_under_none() {
    let _cpus = reserve_cpus();
    for policy in Policy::ALL {
        let sandbox = Sandbox::new();
        let mut program = sandbox.start(&format!("run --policy {policy} --"), &*CONTEND);
        sandbox.status_when(|now| lock(now, "hot_lock")["mean_handover_ns"].as_f64() > Some(0.0));
        assert!(program.wait().unwrap().success());
    }
}

/// A service's filter is checked against this list before the service is given the library.
#[test]
fn the_library_starts_with_the_calls_that_services_are_checked_for() {
    let sandbox = Sandbox::new();
    let calls = |env_arguments: &str| {
        let script = format!("exec strace -qq -o calls env {env_arguments} true");
        sandbox.locktune("run -- sh -c").arg(script).assert().success();
        let trace = fs::read_to_string(sandbox.path("calls")).unwrap();
        let of_true = trace.lines().rev().take_while(|line| !line.starts_with("execve("));
        BTreeSet::from_iter(of_true.filter_map(|line| Some(line.split_once('(')?.0.to_owned())))
    };
    let mut added = &calls("") - &calls("-u LD_PRELOAD");
    assert!(added.contains("flock"), "{added:?}");
    // The library asks for its scheduling policy only where it has found no filter in the way.
    added.retain(|call| !STARTUP_CALLS.contains(&&**call) && call != "sched_getscheduler");
    assert_eq!(added, BTreeSet::new());
}

#[test]
fn run_and_apply_each_point_to_the_other() {
    let sandbox = Sandbox::new();
    sandbox.write("kernel.toml", "schema_version = 1\nlock = [{ name = 'a', policy = 'ron' }]");
    sandbox.locktune("run --plan kernel.toml -- true").assert().success().stderr(contains("apply"));
    sandbox.plan("user.toml", &[("a", "ron")]);
    sandbox.locktune("apply --dry-run user.toml").assert().success().stderr(contains("run --plan"));
}

#[test]
fn a_contended_lock_follows_its_plan_and_each_switch() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    sandbox.plan("plan.toml", &[("hot_lock", "ron"), ("quiet_lock", "cst")]);
    let mut program = sandbox.start("run --plan plan.toml --", &*CONTEND);
    let pid = program.id();
    let switch = |words: &str| sandbox.locktune(&format!("switch {pid} {words}")).assert();
    let after = |before: &Value, counter: &str| {
        let total = |status: &Value| lock(status, "hot_lock")[counter].as_u64().unwrap_or(0);
        sandbox.status_when(|now| total(now) > total(before))
    };

    let status = after(&json!({ "locks": [] }), "handovers");
    let fields = |name| json!(["scope", "pid", "kind", "policy"].map(|f| &lock(&status, name)[f]));
    assert_eq!(fields("hot_lock"), json!(["user", pid, "mutex", "ron"]));
    assert_eq!(fields("quiet_lock"), json!(["user", pid, "unknown", "cst"]));
    assert_eq!(status["components"], json!(["ron", "cst"]));
    assert_eq!(lock(&status, "hot_lock")["combined"], 0);
    sandbox.locktune("status").assert().stdout(is_match("hot_lock +mutex +ron +[1-9]").unwrap());

    switch("--lock hot_lock --policy tclock").success().stderr("");
    assert_eq!(after(&status, "combined")["components"], json!(["tclock", "cst"]));
    switch("--lock hot_lok --policy ron").success().stderr(contains("did you mean hot_lock?"));
    switch("--lock (unnamed) --policy ron").code(1).stderr(contains("no rule can select"));
    switch("--policy stock").success();
    assert_eq!(sandbox.status()["components"], json!([]));
    switch("--plan plan.toml").success();
    assert_eq!(lock(&after(&sandbox.status(), "handovers"), "hot_lock")["policy"], "ron");

    assert!(program.wait().unwrap().success());
    assert_eq!((&sandbox.status()["programs"], sandbox.segments()), (&json!([]), 0));
}

#[test]
fn a_plan_that_no_longer_fits_the_program_is_warned_of() {
    let sandbox = Sandbox::new();
    let run = |script: &str| {
        let mut command = sandbox.locktune("run --plan plan.toml -- sh -c");
        command.arg(script).arg(&*CONTEND).assert().success()
    };
    let names = ["old_lock", "main+0x1", "contend+0x7ffffff", "libc.so:absent", "libgone.so:lock"];
    for name in names {
        sandbox.plan("plan.toml", &[("hot_lock", "ron"), (name, "cst"), ("unused", "stock")]);
        let warning = format!("the plan tunes {name}, but contend has no");
        run("$0 sleep").stderr(contains(warning).and(contains("hot_lock").not()));
    }

    // A stripped program's locks are named by offset, which says nothing after a rebuild.
    sandbox.command("strip").arg(&*RAW_CONTEND).args(["-o", "server"]).assert().success();
    sandbox.locktune("probe --only locks -o profile.json -- ./server sleep").assert().success();
    sandbox.locktune("plan profile.json -o plan.toml").assert().success();
    let plan = fs::read_to_string(sandbox.path("plan.toml")).unwrap();
    let mut plan = Plan::parse(&plan).unwrap();
    plan.locks.retain(|lock| lock.name.starts_with("server+0x"));
    plan.locks[0].policy = Policy::Ron;
    sandbox.write("plan.toml", plan.to_toml().unwrap());
    run("./server sleep").stderr("");
    sandbox.command("strip").arg(&*CONTEND).args(["-o", "server"]).assert().success();
    run("./server sleep").stderr(contains("server has been rebuilt since"));
}

#[test]
fn status_says_what_is_not_tuned() {
    let sandbox = Sandbox::new();
    let warns_of =
        |text: &'static str| move |status: &Value| status["warnings"].to_string().contains(text);
    sandbox.plan("plan.toml", &[("hot_lok", "ron")]);
    let mut program = sandbox.start("run --plan plan.toml --", &*CONTEND);
    sandbox.status_when(warns_of("no lock called hot_lok has been contended yet; did you mean"));
    assert!(program.wait().unwrap().success());

    let mut program = sandbox.start("run --policy ron -- env -u LD_PRELOAD", &*CONTEND);
    sandbox.status_when(warns_of("stock and unseen: contend did not load the library"));
    assert!(program.wait().unwrap().success());
}

#[test]
fn code_that_gets_round_the_library_is_not_delegated_even_on_request() {
    let sandbox = Sandbox::new();
    let refusal = "raw-contend calls rt_sigaction without going through glibc";
    let mut run = sandbox.locktune("run --policy tclock --");
    run.arg(&*RAW_CONTEND).arg("sleep").assert().success().stderr(contains(refusal));

    let mut program = sandbox.start("run --", &*RAW_CONTEND);
    sandbox.status_when(is_attached);
    let switch = format!("switch {} --policy tclock", program.id());
    sandbox.locktune(&switch).assert().success().stderr(contains(refusal));
    let status = sandbox.status_when(|now| lock(now, "hot_lock")["fallback_reason"] == refusal);
    assert_eq!(lock(&status, "hot_lock")["combined"], 0);
    assert!(program.wait().unwrap().success());
}

#[test]
fn simultaneous_switches_all_take_effect() {
    let sandbox = Sandbox::new();
    let mut program = sandbox.start("run --", "cat");
    sandbox.status_when(is_attached);
    let words = format!("switch {} --policy ron --lock", program.id());
    std::thread::scope(|scope| {
        for name in 0..12 {
            let mut switch = sandbox.locktune(&format!("{words} lock{name}"));
            scope.spawn(move || switch.assert().success());
        }
    });
    assert_eq!(sandbox.status()["locks"].as_array().unwrap().len(), 12);
    assert!(program.wait().unwrap().success());
}

#[test]
fn a_daemon_is_found_after_its_parent_has_gone() {
    let sandbox = Sandbox::new();
    let script = "exec 3<&0; sh -c 'echo $$; read -r line' <&3 &";
    let mut parent = sandbox.start("run --policy ron -- sh -c", script);
    let (_keeps_it_running, mut daemon) = (parent.stdin.take(), String::new());
    BufReader::new(parent.stdout.take().unwrap()).read_line(&mut daemon).unwrap();
    parent.wait().unwrap();

    for (pid, policy) in [(daemon, "cst"), (parent.id().to_string(), "tclock")] {
        sandbox.locktune(&format!("switch {pid} --policy {policy}")).assert().success();
        assert_eq!(sandbox.status()["components"], json!([policy]));
    }
}

#[test]
fn watching_one_process_leaves_out_other_programs() {
    let sandbox = Sandbox::new();
    let [mut watched, mut other] = ["watched", "other"].map(|name| {
        sandbox.plan(name, &[(&format!("{name}_lock"), "ron")]);
        sandbox.start(&format!("run --plan {name} --"), "cat")
    });
    sandbox.status_when(|status| status["locks"].as_array().unwrap().len() == 2);

    let stat = format!("stat --json --interval 0.01 --count 1 --pid {}", watched.id());
    let shown = crate::json(&mut sandbox.locktune(&stat)).to_string();
    assert!(shown.contains("watched_lock") && !shown.contains("other_lock"), "{shown}");
    assert!([&mut watched, &mut other].iter_mut().all(|child| child.wait().unwrap().success()));
}
