// SPDX-License-Identifier: MIT
//! Tests that really probe this machine, and workloads that the tests start.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use assert_cmd::assert::OutputAssertExt;
use locktune::text;
use locktune_core::lock::{Kind, Scope};
use locktune_core::planner;
use locktune_core::policy::Policy;
use locktune_core::profile::{
    EARLIER_WAITS, HOLD_TIMES, Lock, OTHER_USER_LOCKS, Profile, USER_LOCKS,
};
use locktune_system::machine::{Machine, Sysroot, affinity, processes};
use locktune_system::trace::Route;

use crate::sandbox::{CONTEND, RAW_CONTEND, STATIC_CONTEND, Sandbox};
use crate::{BINARY, compile, in_checkout, json, locktune, reserve_cpus, skip};

static CHURN: LazyLock<PathBuf> =
    LazyLock::new(|| compile(&in_checkout("tests/workloads/churn.c"), "churn", &[]));

#[expect(clippy::disallowed_methods, reason = "these tests trace the real machine")]
pub fn can_trace() -> bool {
    let obstacle = Route::Libbpf.check(&Machine::live()).err().map(|error| error.to_string());
    let obstacle = obstacle.or((affinity::allowed().unwrap().len() < 2).then(|| "one CPU".into()));
    obstacle.inspect(|reason| skip(reason)).is_none()
}

fn profile(command: &mut assert_cmd::Command) -> Profile {
    let _cpus = reserve_cpus();
    serde_json::from_value(json(command)).unwrap()
}

fn find<'a>(profile: &'a Profile, name: &str) -> Option<&'a Lock> {
    profile.locks.as_ref().unwrap().iter().find(|lock| lock.name == name)
}

#[test]
fn the_machine_alone() {
    let found = profile(locktune().args([
        "probe",
        "--only",
        "latency,syscall,tlb",
        "--latency-budget",
        "1",
    ]));
    let latency = found.latency.unwrap();
    assert!(latency.cpus.iter().eq(&affinity::allowed().unwrap()));
    assert_eq!(
        latency.matrix().unwrap().tour_of(&found.order.unwrap().cpus).unwrap().len(),
        latency.cpus.len()
    );

    let syscall = found.syscall.unwrap();
    assert!(syscall.cost_ns.unwrap() > 0.0 && syscall.cost_ns < syscall.pwrite_cost_ns);
    assert!(syscall.ipc_decay.last().unwrap().undisturbed.is_some());
    assert!(found.tlb.unwrap().shootdowns_per_s.is_some());
    assert!(
        found.locks.is_none()
            && found.unavailable.iter().any(|gap| gap.reason.contains("no workload"))
    );
}

#[test]
fn a_cpuset_without_the_first_cpu_gives_a_partial_profile() {
    let allowed = affinity::allowed().unwrap();
    let (first, last) = (*allowed.first().unwrap(), *allowed.last().unwrap());
    if first == last {
        return skip("one CPU");
    }
    let mut confined = assert_cmd::Command::new("taskset");
    let found =
        profile(confined.args(["-c", &last.to_string(), BINARY, "probe", "--only", "latency,tlb"]));
    let latency = found.latency.unwrap();
    assert!(latency.partial && latency.skipped_cpus.contains(&first));
    assert_eq!((latency.cpus, found.tlb.unwrap().cost_ns), (vec![last], None));
}

#[test]
fn a_grandchilds_locks_and_shootdowns_are_attributed() {
    if !can_trace() {
        return;
    }
    let script = format!("{} mmap 4 1; true", CHURN.display());
    let found =
        profile(locktune().args(["probe", "--only", "locks,tlb", "--", "sh", "-c", &script]));

    let lock = find(&found, "mm_struct.mmap_lock").unwrap();
    assert_eq!(lock.kind, Kind::Rwsem);
    assert_eq!(lock.wait_histogram.iter().map(|bucket| bucket.count).sum::<u64>(), lock.contended);
    let floor: u64 = lock.wait_histogram.iter().map(|bucket| bucket.from_ns * bucket.count).sum();
    assert!((floor..2 * floor).contains(&lock.wait_ns));
    assert!((2..=5).contains(&lock.queue_depth.unwrap().max), "{:?}", lock.queue_depth);
    assert!(
        lock.cpus.len() > 1 && lock.call_sites.iter().any(|site| site.function.contains("map"))
    );

    let tlb = found.tlb.unwrap();
    assert!(
        tlb.senders
            .unwrap()
            .iter()
            .any(|sender| sender.process == "churn" && sender.cause == "munmap")
    );
    assert!(tlb.shootdowns_per_s > Some(0.0));
}

#[test]
fn only_the_discarding_of_revoked_pages_is_taken_to_be_avoidable() {
    if !can_trace() {
        return;
    }
    let program = compile(&in_checkout("tests/workloads/shootdowns.c"), "shootdowns", &[]);
    let folder = tempfile::tempdir().unwrap();
    let avoidable = |workload| {
        let mut probe = locktune();
        probe.args(["probe", "--only", "tlb", "--"]).arg(&program).arg(workload);
        profile(probe.arg(folder.path())).tlb.unwrap().avoidable.unwrap()
    };
    // The other half of the requests are the first writes to pages that had been read.
    let (used, revoked) = (avoidable("discard"), avoidable("decommit"));
    assert!(used.at_most < 0.1 && revoked.likely > 0.4, "{used:?} {revoked:?}");
}

#[test]
fn a_running_process_is_seen_and_a_bystander_is_not() {
    if !can_trace() {
        return;
    }
    let _cpus = reserve_cpus();
    let mut busy =
        Command::new(&*CHURN).args(["mmap", "4", "60"]).stdout(Stdio::null()).spawn().unwrap();
    let probe = |target: &[&str]| -> Profile {
        serde_json::from_value(json(
            locktune().args(["probe", "--only", "locks", "--duration", "0.5"]).args(target),
        ))
        .unwrap()
    };
    let (watched, other) =
        (probe(&["--pid", &busy.id().to_string()]), probe(&["--", "sleep", "1"]));
    busy.kill().unwrap();
    busy.wait().unwrap();
    assert!(find(&watched, "mm_struct.mmap_lock").is_some());
    assert_eq!(find(&other, "mm_struct.mmap_lock"), None);
}

#[test]
fn tracing_works_from_inside_a_pid_namespace() {
    if !can_trace() {
        return;
    }
    let mut contained = assert_cmd::Command::new("unshare");
    contained.args([
        "--pid",
        "--fork",
        "--mount-proc",
        BINARY,
        "probe",
        "--only",
        "locks,tlb",
        "--",
    ]);
    let found = profile(contained.arg(&*CHURN).args(["mmap", "4", "1"]));
    assert!(find(&found, "mm_struct.mmap_lock").is_some());
    let waiter = &find(&found, "mm_struct.mmap_lock").unwrap().waiters[0];
    assert!(
        waiter.pid < 9
            && waiter.functions().any(|name| name == "start_thread" || name.starts_with("libc.so")),
        "{waiter:?}"
    );
    assert_eq!(found.tlb.as_ref().unwrap().senders.as_ref().unwrap()[0].pid, waiter.pid);
}

/// Makes a locktune command that cannot trace, and so has only the preload library.
fn unprivileged(sandbox: &Sandbox, words: &str) -> assert_cmd::Command {
    let mut command = sandbox.command("setpriv");
    if rustix::process::geteuid().is_root() {
        command.args(["--bounding-set=-all", "--inh-caps=-all"]);
    }
    command.arg(BINARY).args(words.split_whitespace());
    command.into()
}

#[test]
fn without_privilege_the_rest_is_measured() {
    let sandbox = Sandbox::new();
    let found = profile(
        unprivileged(&sandbox, "probe --only locks,syscall --").arg(&*CONTEND).arg("sleep"),
    );
    assert!(found.locks_of(Scope::Kernel).is_none() && found.syscall.is_some());
    assert!(found.unavailable.iter().any(|gap| gap.what == "locks" && gap.reason.contains("sudo")));
    let summary = text::profile(&found);
    assert!(summary.contains("slow_lock") && !summary.contains("Kernel lock"), "{summary}");

    let lock = find(&found, "slow_lock").unwrap();
    assert_eq!((lock.scope, lock.kind), (Scope::User, Kind::Mutex));
    assert!((1..=60).contains(&lock.contended) && lock.mean_hold_ns >= Some(1e6), "{lock:?}");
    assert_eq!(lock.wait_histogram.iter().map(|bucket| bucket.count).sum::<u64>(), lock.contended);
    let floor: u64 = lock.wait_histogram.iter().map(|bucket| bucket.from_ns * bucket.count).sum();
    assert!((floor..2 * floor).contains(&lock.wait_ns));
    assert!((1..=3).contains(&lock.queue_depth.unwrap().max), "{lock:?}");
    assert_eq!(sandbox.segments(), 0);

    let plan = planner::plan(&found).unwrap();
    assert_eq!((plan.locks[0].scope, plan.locks[0].policy), (Scope::User, Policy::Stock));
    sandbox.write("plan.toml", plan.to_toml().unwrap());
    sandbox.locktune("run --plan plan.toml -- true").assert().success().stderr("");
}

#[test]
fn user_locks_that_cannot_be_measured_are_a_gap() {
    let sandbox = Sandbox::new();
    for (target, cause) in [
        (["--", STATIC_CONTEND.to_str().unwrap()], "statically linked"),
        (["--pid", &std::process::id().to_string()], "-- COMMAND"),
    ] {
        let found =
            profile(unprivileged(&sandbox, "probe --only locks --duration 0.01").args(target));
        let gap = found.unavailable.iter().find(|gap| gap.what == "user locks").unwrap();
        assert!(gap.reason.contains(cause) && found.locks_of(Scope::User).is_none(), "{gap:?}");
    }
}

/// Probes a shell command's locks for a moment. `$0` is the program.
fn probe_script(sandbox: &Sandbox, script: &str, program: &Path) -> Profile {
    profile(sandbox.locktune("probe --only locks --duration 1 -- sh -c").arg(script).arg(program))
}

fn plan_summary(found: &Profile) -> String {
    planner::plan(found).unwrap().summary.unwrap()
}

#[test]
fn a_process_without_the_library_is_not_called_clean() {
    let sandbox = Sandbox::new();
    sandbox.command("install").arg("-m755").arg(&*CONTEND).arg("contend").assert().success();
    std::fs::set_permissions(sandbox.path(""), Permissions::from_mode(0o755)).unwrap();
    let mut wrappers = vec![("env -u LD_PRELOAD", "LD_PRELOAD is cleared")];
    if rustix::process::geteuid().is_root() {
        wrappers.push(("setpriv --reuid=65534", "contend runs as user 65534"));
        let own_folder = r#"unshare --mount sh -c 'mount -t tmpfs none run && exec "$@"' -"#;
        wrappers.push((own_folder, "contend has mounts of its own"));
    }
    for (wrapper, cause) in wrappers {
        let found = probe_script(&sandbox, &format!("exec {wrapper} $0 hog"), "./contend".as_ref());
        assert!(
            found.gap(HOLD_TIMES).or(found.gap(USER_LOCKS)).unwrap().contains(cause),
            "{:?}",
            found.unavailable
        );
        // Where futexes are traced, the lock is seen without the library.
        let is_traced = found.lost_wait_events.is_some();
        assert_eq!(
            found.locks_of(Scope::User).is_some_and(|it| it[0].name == "slow_lock"),
            is_traced,
            "{wrapper}"
        );
        assert_eq!(
            plan_summary(&found).contains("own locks were not seen"),
            !is_traced,
            "{wrapper}"
        );
    }
    let probe_script = |sandbox, script, program: &Path| {
        profile(
            unprivileged(sandbox, "probe --only locks --duration 1 -- sh -c")
                .arg(script)
                .arg(program),
        )
    };
    let blind = probe_script(&sandbox, "exec env -u LD_PRELOAD $0 hog", &CONTEND);
    assert!(
        blind.locks_of(Scope::User).is_none()
            && plan_summary(&blind).contains("own locks were not seen")
    );

    let partly = probe_script(&sandbox, "$0 sleep; env -u LD_PRELOAD $0 hog", &CONTEND);
    assert!(find(&partly, "slow_lock").is_some());
    assert!(partly.gap(USER_LOCKS).unwrap().ends_with("the rest was measured"));

    let quiet = probe_script(&sandbox, "sleep 0.2; $0", "true".as_ref());
    assert!(quiet.gap(USER_LOCKS).is_none(), "{:?}", quiet.unavailable);
    assert!(quiet.gap(OTHER_USER_LOCKS).unwrap().contains("malloc"));
    assert!(plan_summary(&quiet).contains("Only pthread locks were seen"));
}

#[test]
fn waits_that_outlast_the_probe_are_heavy_contention() {
    let found = probe_script(&Sandbox::new(), "exec $0 hog", &CONTEND);
    let (lock, seconds) = (find(&found, "slow_lock").unwrap(), found.duration_s().unwrap());
    let threads_waiting = lock.wait_ns as f64 / 1e9 / seconds;
    assert!(lock.contended == 3 && (0.5..3.5).contains(&threads_waiting), "{lock:?}");

    let plan = planner::plan(&found).unwrap();
    let reason = plan.locks[0].reason.as_ref().unwrap();
    assert!(reason.starts_with("heavily contended") && reason.contains("only 3 waits"), "{reason}");
    assert!(plan.summary.unwrap().contains("slow_lock is heavily contended"));
}

#[test]
fn kernel_waits_that_outlast_the_probe_are_counted() {
    if !can_trace() {
        return;
    }
    // A terminal's first reader sleeps with the mutex that all its readers take.
    let script = "exec 3<>/dev/ptmx; for reader in 1 2 3 4 5 6; do $0 <&3 & done; wait";
    let found = probe_script(&Sandbox::new(), script, "cat".as_ref());
    let worst = &found.locks.as_ref().unwrap()[0];
    assert_eq!((worst.scope, worst.kind, worst.contended), (Scope::Kernel, Kind::Mutex, 5));
    assert!(plan_summary(&found).contains(&format!("{} is heavily contended", worst.name)));
}

#[test]
fn a_thread_that_was_blocked_before_the_probe_is_not_overlooked() {
    if !can_trace() {
        return;
    }
    let mut stuck = Command::new(&*CONTEND).arg("stuck").stdin(Stdio::piped()).spawn().unwrap();
    let (root, pid) = (Sysroot::new("/"), stuck.id());
    while processes::family(&root, pid).len() < 2 {
        std::thread::yield_now();
    }
    let arguments = format!("probe --only locks --duration 0.2 --pid {pid}");
    let found = profile(&mut Sandbox::new().locktune(&arguments));
    assert!(stuck.wait().unwrap().success());
    assert!(found.gap(EARLIER_WAITS).unwrap().starts_with("1 thread was blocked"));
    assert!(plan_summary(&found).contains("Some waiting was not seen"));
}

#[test]
fn delegation_is_cleared_only_for_code_that_was_read_and_is_harmless() {
    let sandbox = Sandbox::new();
    let variant = |name, flag| compile(&in_checkout("tests/it/contend.c"), name, &[flag]);
    let generating = variant("jit-contend", "-DGENERATED");
    let finding_prctl = variant("prctl-contend", r#"-DLOOKS_UP="prctl""#);
    let finding_strlen = variant("strlen-contend", r#"-DLOOKS_UP="strlen""#);
    for (script, program, obstacle) in [
        ("$0 sleep", &*CONTEND, None),
        ("$0 sleep", &RAW_CONTEND, Some("raw-contend calls rt_sigaction without going")),
        ("$0 hog", &generating, Some("generates code")),
        ("$0 sleep", &finding_prctl, Some("prctl-contend can look up glibc's functions")),
        ("$0 sleep", &finding_strlen, None),
        ("cp $0 copy; ./copy sleep; rm copy", &CONTEND, Some("the code of copy was not read")),
        ("GLIBC_TUNABLES=glibc.pthread.rseq=0 $0 sleep", &CONTEND, Some("restartable sequences")),
    ] {
        let found = probe_script(&sandbox, script, program);
        let said = found.delegation_obstacle();
        let is_right = said.zip(obstacle).is_some_and(|(said, wanted)| said.contains(wanted));
        assert!(is_right || said == obstacle, "{script}: {said:?}");
    }
}

#[test]
fn a_command_is_stopped_on_time_and_its_failure_is_recorded() {
    let pid_file = tempfile::NamedTempFile::new().unwrap();
    let script = format!("echo noise; sleep 600 & echo $! >{}; wait", pid_file.path().display());
    let stopped = profile(locktune().args([
        "probe",
        "--only",
        "locks",
        "--duration",
        "1",
        "--",
        "sh",
        "-c",
        &script,
    ]));
    let sleeper = std::fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap();
    assert_eq!(
        (stopped.workload.unwrap().failure, processes::running(&Sysroot::new("/"), sleeper)),
        (None, None)
    );

    let failed = profile(locktune().args(["probe", "--only", "locks", "--", "sh", "-c", "exit 3"]));
    assert_eq!(failed.workload.unwrap().failure.unwrap(), "exit status: 3");
}
