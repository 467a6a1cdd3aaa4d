// SPDX-License-Identifier: MIT
//! Tests that `bench` measures what it says it does. Nothing here depends on speed.

use std::time::Duration;

use predicates::prelude::*;
use predicates::str::{contains, is_match};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::{BINARY, compile, json, reserve_cpus};

#[test]
fn every_policy_is_compared_with_glibc() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    let words = "bench --json --threads 2 --lines 16 --rounds 2 --duration 0.03";
    let report = json(&mut sandbox.locktune(words));
    let rows = report["results"].as_array().unwrap();
    let names: Vec<_> = rows.iter().map(|row| row["policy"].as_str().unwrap()).collect();
    assert_eq!(names.join(" "), "glibc stock ron ron-ticket ron-plock tclock cst auto");
    assert_eq!(
        rows[7]["modes"].as_object().unwrap().values().flat_map(Value::as_u64).sum::<u64>(),
        2
    );
    assert_eq!(report["origin"], "measured");

    let number = |value: &Value| value.as_f64().unwrap();
    for row in rows {
        let interval = number(&row["ratio_ci95"][0])..=number(&row["ratio_ci95"][1]);
        assert!(interval.contains(&number(&row["ratio"])), "{row}");
        assert!(number(&row["ops_per_s"]) > 0.0 && (0.5..=1.0).contains(&number(&row["fairness"])));
    }
    assert!(rows[0]["ratio"] == 1.0 && rows[0]["combined"].is_null() && rows[2]["combined"] == 0);
    assert_eq!(sandbox.segments(), 0);
}

#[test]
fn each_kind_calls_its_own_functions_and_a_failure_spoils_only_its_row() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    let source = sandbox.write("shim.c", "void _exit(int); int LOCK(void *lock) { _exit(9); }");
    for (kind, function) in [
        ("mutex", "pthread_mutex_lock"),
        ("spinlock", "pthread_spin_lock"),
        ("rwlock", "pthread_rwlock_wrlock"),
    ] {
        let flags = ["-shared", "-fPIC", &format!("-DLOCK={function}")];
        let shim = compile(&source, &format!("exits-{kind}.so"), &flags);
        let words = "bench --policies cst --threads 1 --lines 0 --rounds 1 --duration 0.03";
        (sandbox.locktune(words).args(["--kind", kind, "--against"]))
            .arg(format!("shim={}", shim.display()))
            .assert()
            .code(1)
            .stdout(contains("shim FAILED: exit status: 9").and(is_match("cst +[1-9]").unwrap()));
    }
}

#[test]
fn a_lock_that_does_not_exclude_is_caught() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    // The count follows the lock in memory. Clearing it is a lost update that needs no race.
    let source = "int pthread_spin_lock(long *lock) { lock[1] = 0; return 0; }";
    let shim = compile(&sandbox.write("shim.c", source), "lossy.so", &["-shared", "-fPIC"]);
    let words = "bench --kind spinlock --policies stock --threads 2 --lines 0 --rounds 1";
    (sandbox.locktune(words).args(["--duration", "0.03", "--against"]))
        .arg(format!("lossy={}", shim.display()))
        .assert()
        .code(1)
        .stderr(contains("lossy: the lock did not exclude"));
}

#[test]
fn readers_are_spread_and_a_reader_that_is_not_excluded_is_caught() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    let words = "bench --policies auto --threads 2 --lines 64 --think-ns 0 --rounds 1 --readers";
    sandbox.locktune(words).arg("100").assert().stdout(contains("auto ended in: readers (1)"));
    let refusal = contains("only an rwlock has readers");
    sandbox.locktune(words).args(["50", "--kind", "mutex"]).assert().failure().stderr(refusal);

    let source = "static __thread int writes; static int word;
        int pthread_rwlock_rdlock(void *lock) { return 0; }
        int pthread_rwlock_wrlock(void *lock) { while (__sync_lock_test_and_set(&word, 1)); return writes++; }
        int pthread_rwlock_unlock(void *lock) { if (writes) __sync_lock_release(&word); return writes = 0; }";
    let shim = compile(&sandbox.write("shim.c", source), "torn.so", &["-shared", "-fPIC"]);
    (sandbox.locktune(words).args(["50", "--duration", "0.5", "--against"]))
        .arg(format!("torn={}", shim.display()))
        .assert()
        .code(1)
        .stderr(contains("readers saw half of a write"));
}

#[test]
fn a_library_that_would_not_be_loaded_is_never_measured() {
    let sandbox = Sandbox::new();
    sandbox.write("text.so", "not a library");
    sandbox.write("a:b.so", "");
    for (against, cause) in [
        ("x=absent.so", "cannot preload absent.so"),
        ("x=a:b.so", "colon"),
        ("glibc=text.so", "two contenders"),
        ("x=text.so", "did not load"),
    ] {
        let words = "bench --policies stock --threads 1 --lines 1 --rounds 1 --duration 0.01";
        let mut bench = sandbox.locktune(words);
        bench.args(["--against", against]).assert().code(1).stderr(contains(cause));
    }
}

#[test]
fn the_kernel_workloads_pass_their_own_checks_on_stock_locks() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    for workload in ["fd", "rename", "anon-map", "file-map"] {
        let folder = tempfile::tempdir().unwrap();
        let run = |process| {
            let job = json!({
                "workload": workload,
                "folder": folder.path(),
                "process": process,
                "processes": 2,
                "threads": 2,
                "duration": Duration::from_millis(100),
            });
            let mut worker = sandbox.locktune("bench-worker --kernel");
            json(worker.arg(job.to_string()).timeout(Duration::from_secs(60)))
        };
        let outcomes = std::thread::scope(|scope| {
            [0, 1].map(|process| scope.spawn(move || run(process))).map(|each| each.join().unwrap())
        });
        for outcome in outcomes {
            assert_eq!(outcome["counts"].as_array().unwrap().len(), 2);
            assert!(outcome["total"].as_u64().unwrap() > 2, "{workload}: {outcome}");
        }
    }
}

#[test]
fn every_sample_path_runs_translated_with_the_native_result() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    let bench = || sandbox.locktune("bench --translation --rounds 2 --duration 0.01");
    let report = json(bench().arg("--json"));
    let rows = report["results"].as_array().unwrap();
    let paths: Vec<_> = rows.iter().map(|row| row["path"].as_str().unwrap()).collect();
    assert_eq!(paths[..7], ["checksum", "filter", "parse", "lookup", "format", "copy", "clock"]);
    // Each server gives two paths, or a reason why not.
    assert_eq!(paths.len() + 2 * report["left_out"].as_array().unwrap().len(), 11);
    assert!(report["slowdown_with_entry"].as_f64() > report["slowdown"].as_f64(), "{report}");
    let slowdowns =
        rows.iter().map(|row| row["slowdown"].as_f64().unwrap_or_else(|| panic!("{row}")));
    let mean = slowdowns.product::<f64>().powf(1.0 / paths.len() as f64);
    assert!((mean / report["slowdown"].as_f64().unwrap() - 1.0).abs() < 1e-6, "{report}");
    bench().assert().success().stdout(contains("Geometric mean: "));
}

#[test]
fn reads_are_compared_even_where_the_module_cannot_be_loaded() {
    let _cpus = reserve_cpus();
    let sandbox = Sandbox::new();
    let bench = || {
        // Without this capability no machine would load the module.
        let mut command = sandbox.command("setpriv");
        if rustix::process::geteuid().is_root() {
            command.args(["--bounding-set=-sys_module", "--inh-caps=-all"]);
        }
        let words = "bench --bypass --sizes 4096,100 --queue-depth 5 --rounds 2 --duration 0.03";
        command.arg(BINARY).args(words.split(' ')).env("TMPDIR", sandbox.path("run"));
        assert_cmd::Command::from(command)
    };
    let report = json(bench().arg("--json"));
    let rows = report["results"].as_array().unwrap();
    assert_eq!((rows.len(), &report["queue_depth"]), (6, &json!(5)));
    for (rows, size) in rows.chunks(3).zip([100, 4096]) {
        let [native, bypassed, ring] = rows else { unreachable!() };
        assert!(native["size"] == size && native["ratio"] == 1.0 && native["hits"].is_null());
        assert!(bypassed["unavailable"].is_string() && bypassed["ops_per_s"].is_null());
        assert!(ring["method"] == "io_uring" && ring["failure"].is_null());
        assert_ne!(ring["ratio"].is_null(), ring["unavailable"].is_null(), "{ring}");
    }
    bench()
        .assert()
        .success()
        .stdout(contains("bypassed unavailable: ").and(contains("depth is 5")));
    assert_eq!(sandbox.segments(), 0, "the scratch folder was left");
}
