// SPDX-License-Identifier: MIT
//! Tests of `tune`, on commands whose score follows from the policy that they find in force.

use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use locktune_core::policy::Policy;
use locktune_system::files;
use predicates::prelude::*;
use predicates::str::{contains, is_match};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::sandbox::{CONTEND, RAW_CONTEND, Sandbox};
use crate::{BINARY, reserve_cpus};

const THREE_CANDIDATES: &str = "schema_version = 1\n[[lock]]\nscope = 'user'\nname = 'hot_lock'\n\
    candidate = [{ policy = 'cst' }, { policy = 'ron' }, { policy = 'tclock' }]";

/// Makes a sandbox with `plan.toml` and `load.sh`. The script is a `case` on the policy in force,
/// with these `arms`.
fn sandbox(arms: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("plan.toml", THREE_CANDIDATES);
    let policy = r#"$("$LOCKTUNE" status --json | tr -d ' \n' | grep -o '"components":[^]]*')"#;
    sandbox.write("load.sh", format!("case {policy} in\n{arms}\nesac"));
    sandbox
}

fn tune(sandbox: &Sandbox, words: &str) -> assert_cmd::assert::Assert {
    sandbox.locktune(&format!("tune --plan plan.toml -o won.toml {words}")).assert()
}

fn winners(sandbox: &Sandbox) -> Vec<(Policy, f64)> {
    let locks = files::read_plan(&sandbox.path("won.toml")).unwrap().locks;
    locks.iter().map(|lock| (lock.policy, lock.trial.unwrap().gain)).collect()
}

fn row(policy: &str, verdict: &str) -> impl Predicate<str> {
    is_match(format!("{policy} for hot_lock .* {verdict}")).unwrap()
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "this never held: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn only_the_winner_is_written_and_the_losers_are_shown() {
    let sandbox = sandbox("*ron*) echo rate 150;; *cst*) echo rate 50;; *) echo rate 100;;");
    tune(&sandbox, r"--score rate.(\d+) -- sh load.sh")
        .success()
        .stdout(row("ron", r"1\.50x +1\.50-1\.50 +wins").and(row("cst", "slower")))
        .stdout(row("tclock", "no gain").and(contains("1 of 3 candidates won: 1.50x")));
    assert_eq!((winners(&sandbox), sandbox.segments()), (vec![(Policy::Ron, 1.5)], 0));
    sandbox.locktune("run --plan won.toml -- sh load.sh").assert().stdout("rate 150\n");

    tune(&sandbox, r"--score rate.(\d+) --lower-is-better -- sh load.sh").success();
    assert_eq!(winners(&sandbox), [(Policy::Cst, 2.0)]);
    tune(&sandbox, r"--score rate.(\d+) --min-gain 60% -- sh load.sh")
        .stdout(contains("everything stays stock"));
    assert_eq!(winners(&sandbox), []);
}

#[test]
fn without_a_score_the_faster_command_wins() {
    let _cpus = reserve_cpus();
    let sandbox = sandbox("*ron*) ;; *) sleep 0.1;;");
    sandbox.plan("plan.toml", &[("hot_lock", "ron")]);
    tune(&sandbox, "-- sh load.sh").success().stdout(contains("in the command's speed"));
    assert_eq!(winners(&sandbox)[0].0, Policy::Ron);
}

#[test]
fn a_faster_candidate_loses_by_its_tail_or_by_failing() {
    let sandbox = sandbox(
        "*ron*) echo 300 p99=80;; *cst*) echo 300 p99=1; echo broken >&2; exit 3;;\n\
         *tclock*) echo 120 p99=9;; *) echo 100 p99=5;;",
    );
    tune(&sandbox, r"--score ^\d+ --tail p99=(\d+) --tail-limit 10 -- sh load.sh")
        .success()
        .stdout(row("ron", "over the tail limit; worst tail 80"))
        .stdout(row("cst", "failed: it ended with exit status: 3, saying broken"));
    assert_eq!(winners(&sandbox), [(Policy::Tclock, 1.2)]);
}

#[test]
fn the_budget_ends_a_trial_and_proves_nothing() {
    let sandbox = sandbox("*ron*) echo $$ >pid; exec sleep 600;;");
    sandbox.plan("plan.toml", &[("hot_lock", "ron")]);
    tune(&sandbox, "--budget 3 -- sh load.sh").success().stdout(row("ron", "undecided"));
    assert_eq!(winners(&sandbox), []);
    assert!(!is_running(&fs::read_to_string(sandbox.path("pid")).unwrap()));
}

#[test]
fn a_mistake_is_named_and_the_old_plan_is_kept() {
    let sandbox = sandbox("*) echo 1,234 ops;;");
    sandbox.write("won.toml", "earlier");
    for (words, cause) in [
        ("-- ./absent", "cannot run ./absent"),
        ("-- false", "the first trial, with nothing tuned, failed"),
        (r"--score rate.(\d+) -- sh load.sh", "nothing in its output matches"),
        (r"--score (\d+).ops -- sh load.sh", "only a part of a number"),
        (r"--score \d+ -- echo 0", "needs a positive one"),
        ("--metric date -- true", "must print one number"),
        ("--pid 4194304 -- true", "no process"),
    ] {
        tune(&sandbox, words).code(1).stderr(contains(cause));
    }
    for words in ["", "--score ( -- true", "--tail x -- true", "--counter -- true"] {
        tune(&sandbox, words).code(2);
    }
    assert_eq!(fs::read_to_string(sandbox.path("won.toml")).unwrap(), "earlier");
}

fn is_running(pid: &str) -> bool {
    let state = fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    state.is_ok_and(|state| !state.contains(") Z "))
}

/// Starts a server that has a rule of its own, which `tune` must restore.
fn server(sandbox: &Sandbox, program: impl AsRef<std::path::Path>) -> Child {
    sandbox.plan("before.toml", &[("other_lock", "ron-ticket")]);
    let server = sandbox.start("run --plan before.toml --", program);
    sandbox.status_when(|status| status["programs"][0]["attached"].as_u64() > Some(0));
    server
}

fn has_its_own_rule(status: &serde_json::Value) -> bool {
    let tuned = status["locks"].as_array().unwrap().iter().filter(|lock| lock["policy"] != "stock");
    tuned
        .map(|lock| json!([lock["name"], lock["policy"]]))
        .eq([json!(["other_lock", "ron-ticket"])])
}

#[test]
fn a_server_is_switched_live_and_gets_its_rules_back() {
    let sandbox = sandbox("*tclock*) echo 130;; *) echo 100;;");
    let mut server = server(&sandbox, "cat");
    let mut command = sandbox.locktune("tune --plan plan.toml -o won.toml");
    command.args(["--trial-time", "0.01", "--settle-time", "0.01", "--metric", "sh load.sh"]);
    command.args(["--pid", &server.id().to_string()]).assert().success();
    assert_eq!(winners(&sandbox), [(Policy::Tclock, 1.3)]);
    assert!(has_its_own_rule(&sandbox.status()));
    assert!(server.wait().unwrap().success());
}

#[test]
fn an_interrupted_or_killed_tune_ends_its_load_and_restores_the_server() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let sandbox = sandbox("*cst*) echo $$ >new; mv new pid; exec sleep 600;;");
        let mut server = server(&sandbox, "cat");
        let words = format!(
            "tune --plan plan.toml -o won.toml --settle-time 0.01 --pid {} -- sh",
            server.id()
        );
        let mut tune = sandbox.start(&words, "load.sh");
        eventually("a trial of CST", || sandbox.path("pid").exists());
        assert_eq!(sandbox.status()["components"], json!(["cst"]));

        kill_process(Pid::from_child(&tune), signal).unwrap();
        assert_eq!(tune.wait().unwrap().code(), (signal != Signal::KILL).then_some(1));
        sandbox.status_when(has_its_own_rule);
        let load = fs::read_to_string(sandbox.path("pid")).unwrap();
        eventually("the load's end", || !is_running(&load));
        assert!(!sandbox.path("won.toml").exists() && server.wait().unwrap().success());
    }
}

#[test]
fn without_a_plan_a_real_lock_is_found_and_tried() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    let load = format!("sleep 0.3 | {}", CONTEND.display());
    let mut command = sandbox.command(BINARY);
    command.env("LOCKTUNE_PYTHON", "false");
    command.args(["tune", "--budget", "6", "--max-candidates", "2", "--", "sh", "-c", &load]);
    assert_cmd::Command::from_std(command)
        .assert()
        .success()
        .stderr(is_match(r"for hot_lock +[1-9]\d* +\d\.\d\dx").unwrap())
        .stderr(contains("--max-candidates is 2"));
}

#[test]
fn a_command_that_fails_is_an_error_without_a_plan_too() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    let mut tune = sandbox.locktune("tune -o won.toml --budget 20 -- false");
    tune.env("LOCKTUNE_PYTHON", "false").assert().code(1).stderr(contains("exit status: 1"));
    assert!(!sandbox.path("won.toml").exists());
}

#[test]
fn delegation_is_not_tried_where_it_is_not_known_to_be_safe() {
    let sandbox = sandbox("*) echo 100;;");
    let refusal = "Not tried: tclock for hot_lock: delegation is not known to be safe: raw-contend";
    sandbox.write("both.sh", format!("{} sleep; sh load.sh", RAW_CONTEND.display()));
    tune(&sandbox, r"--score \d+ -- sh both.sh").success().stdout(contains(refusal));

    let mut server = server(&sandbox, &*RAW_CONTEND);
    let mut command = sandbox.locktune("tune --plan plan.toml -o won.toml --metric");
    command.args(["echo 1", "--trial-time", "0.01", "--settle-time", "0.01", "--pid"]);
    command.arg(server.id().to_string()).assert().success().stdout(contains(refusal));
    assert!(server.wait().unwrap().success());
}

#[test]
fn the_death_of_the_server_ends_the_trials_and_names_the_candidate() {
    let sandbox = sandbox(r#"*cst*) kill $(cat pid); sleep 0.1; echo 200;; *) echo 100;;"#);
    let mut server = server(&sandbox, "cat");
    sandbox.write("pid", server.id().to_string());
    let words = format!(r"--settle-time 0.01 --score \d+ --pid {} -- sh load.sh", server.id());
    tune(&sandbox, &words).code(1).stderr(contains("ended during a trial of cst for hot_lock"));
    assert!(!sandbox.path("won.toml").exists() && !server.wait().unwrap().success());
}

#[test]
fn an_unprepared_server_is_spared_the_latency_probe_and_called_unseen() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    let mut server = sandbox.command("cat").stdin(Stdio::piped()).spawn().unwrap();
    let words = format!("tune -o won.toml --budget 10 --pid {} --metric", server.id());
    sandbox.locktune(&words).arg("echo 1").assert().success().stdout(
        contains("own locks can be neither seen nor tried")
            .and(contains("not started by locktune run")),
    );
    // A ring would have come from the latency matrix.
    assert_eq!(files::read_plan(&sandbox.path("won.toml")).unwrap().order, None);
    assert!(server.wait().unwrap().success());
}
