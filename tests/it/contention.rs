// SPDX-License-Identifier: MIT
//! Tests that attach to a running program, and look for its planted lock and culprit.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use locktune_core::attribution::HolderState;
use locktune_core::lock::{Observer, Scope};
use locktune_core::planner;
use locktune_core::policy::Policy;
use locktune_core::profile::{Profile, UNEXAMINED_WAITS};
use locktune_core::sample::Period;
use locktune_system::machine::{Sysroot, cgroups};

use crate::planted::{
    PLANTED, Ready, Running, SECONDS, TABLES, attach, build, busiest, first, scene, source, watch,
};
use crate::probing::can_trace;
use crate::sandbox::Sandbox;
use crate::{reserve_cpus, skip};

/// Attaches to the program that `command` makes, unless this machine cannot trace.
fn observe(command: impl FnOnce(&Sandbox) -> Command) -> Option<(Profile, u64)> {
    let sandbox = can_trace().then(Sandbox::new)?;
    let mut command = command(&sandbox);
    let _cpus = reserve_cpus();
    Some(attach(&sandbox, Ready::start(&mut command)))
}

/// The benchmark measures how close the two are. This only catches waits that are missed wholesale,
/// or counted twice.
#[track_caller]
fn assert_similar(profile: &Profile, own_ns: u64) {
    let user = profile.locks_of(Scope::User).unwrap();
    let ratio = user.iter().map(|lock| lock.wait_ns).sum::<u64>() as f64 / own_ns as f64;
    assert!((0.6..1.5).contains(&ratio), "{ratio}: {:#?}", profile.findings);
}

#[test]
fn each_kind_of_user_lock_is_first_with_its_waiter() {
    for (name, threads, lock_name, primitive, waiter) in [
        ("mutex", 4, "hot_lock", "pthread-mutex", "hot_section"),
        ("c11", 4, "c11_lock", "pthread-mutex", "c11_section"),
        ("shared", 4, "across_processes", "pthread-mutex", "across_processes"),
        ("spinlock", 2, "spin_word", "pthread-spinlock", "spinning_section"),
    ] {
        let Some((profile, own_ns)) = observe(|sandbox| scene(sandbox, name, threads)) else {
            return;
        };
        let (finding, lock) = first(&profile);
        assert_eq!(
            (&*finding.lock, lock.nature.primitive.as_deref()),
            (lock_name, Some(primitive))
        );
        assert_eq!(
            (lock.observed_by, lock.nature.instances.len()),
            (Some(Observer::Futexes), 1),
            "{name}"
        );
        assert_eq!((busiest(&lock.waiters), profile.lost_wait_events), (waiter, Some(0)));
        assert_similar(&profile, own_ns);
    }
}

#[test]
fn each_cause_gets_its_own_finding() {
    for (name, threads, cause, named) in [
        ("localtime", 4, "time-zone", "format_time"),
        ("malloc", 4, "one-arena", "allocate"),
        ("starved-writer", 5, "starved-writer", "update_keys"),
        ("herd", 16, "herd", "await_job"),
        ("readers", 2, "bouncing-readers", "read_keys"),
        ("mprotect", 2, "one-address-space", "protect_page"),
    ] {
        let one_arena = |sandbox: &Sandbox| {
            let mut command = scene(sandbox, name, threads);
            command.env("MALLOC_ARENA_MAX", "1");
            command
        };
        let Some((profile, own_ns)) = observe(one_arena) else { return };
        let (finding, _) = first(&profile);
        assert!(finding.id == cause && finding.cause.contains(named), "{name}: {finding:#?}");
        if own_ns > 0 {
            assert_similar(&profile, own_ns);
        }
    }
}

#[test]
fn waits_in_the_queue_of_a_policy_are_not_taken_for_idleness() {
    let tuned = |sandbox: &Sandbox| {
        let mut command = sandbox.command(crate::BINARY);
        command.args(["run", "--policy", "cst", "--"]).arg(&*PLANTED).args(["mutex", "8", SECONDS]);
        command
    };
    let Some((profile, own_ns)) = observe(tuned) else { return };
    assert_eq!(busiest(&first(&profile).1.waiters), "hot_section");
    assert_similar(&profile, own_ns);
}

#[test]
fn a_pool_that_lacks_work_is_no_finding() {
    let Some((profile, _)) = observe(|sandbox| scene(sandbox, "idle", 16)) else { return };
    assert_eq!(profile.findings.as_deref(), Some(&[][..]));
    assert_eq!(busiest(&profile.other_waits), "await_job");
}

#[test]
fn a_lock_is_not_hidden_by_idle_threads_that_sleep_at_the_same_depth() {
    let Some((profile, own_ns)) = observe(|sandbox| scene(sandbox, "lookalike", 4)) else { return };
    assert_similar(&profile, own_ns);
    assert_eq!(profile.gap(UNEXAMINED_WAITS), None);
}

#[test]
fn waits_whose_stacks_could_not_be_read_are_a_gap_and_no_all_clear() {
    let Some((profile, _)) = observe(|sandbox| scene(sandbox, "futures", 16)) else { return };
    let period = Period::of_profile(&profile).unwrap();
    assert!(period.blind_spots.iter().any(|gap| gap.what == UNEXAMINED_WAITS), "{period:#?}");
}

/// Most waiters are woken by another victim, and the culprit's frame is gone when it unlocks.
#[test]
fn the_slow_holder_gets_the_blame_and_not_the_victims_that_pass_the_lock_on() {
    let Some((profile, _)) = observe(|sandbox| scene(sandbox, "slow-holder", 8)) else { return };
    let (finding, lock) = first(&profile);
    let blamed = lock.holders.share(|holder| holder.functions().any(|name| name == "slow_holder"));
    assert!(blamed > Some(0.6) && finding.cause.contains("slow_holder"), "{finding:#?} {blamed:?}");
    assert_eq!(busiest(&lock.waiters), "quick_victim");
    let stack = &lock.waiters[0].stack;
    assert!(stack.iter().any(|frame| frame.starts_with("quick_victim at planted.c:")), "{stack:?}");
    assert!(stack.iter().any(|frame| frame.starts_with("run_thread")), "{stack:?}");
}

#[test]
fn locks_of_one_wrapper_are_apart_and_a_sleeping_holder_gets_no_policy() {
    let Some((profile, own_ns)) = observe(|sandbox| scene(sandbox, "wrapper", 6)) else { return };
    let (finding, lock) = first(&profile);
    assert_eq!((&*finding.lock, &*finding.id), ("log_flush", "holder-sleeps"));
    let holder = &lock.holders[0];
    assert_eq!(
        (holder.state, holder.call.as_deref()),
        (Some(HolderState::Sleeping), Some("clock_nanosleep"))
    );
    assert_eq!(profile.locks_of(Scope::User).unwrap()[1].name, "cache_lookup");
    assert_similar(&profile, own_ns);

    let choice = &planner::plan(&profile).unwrap().locks[0];
    assert!(
        choice.policy == Policy::Stock
            && choice.reason.as_ref().unwrap().contains("log_flush sleeps")
    );
}

#[test]
fn a_holder_that_syncs_a_file_is_named_with_its_call() {
    let on_disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let in_folder = |sandbox: &Sandbox| {
        let mut command = scene(sandbox, "io", 4);
        command.current_dir(&on_disk);
        command
    };
    let Some((profile, _)) = observe(in_folder) else { return };
    // Whether the wait counts as I/O, and how long it is, depends on the file system.
    let holders = &first(&profile).1.holders;
    let calls = holders.grouped(|holder| holder.call.as_deref());
    assert!(
        busiest(holders) == "commit" && calls.first().is_none_or(|it| it.0 == "fdatasync"),
        "{holders:#?}"
    );
}

#[test]
fn the_locks_of_other_languages_are_recognised() {
    let with = |program: PathBuf, arguments: &'static [&str]| {
        move |sandbox: &Sandbox| {
            let mut command = sandbox.command(program);
            command.args(arguments).arg(SECONDS);
            command
        }
    };
    let Some((profile, own_ns)) = observe(with(TABLES.clone(), &[])) else { return };
    let holders = &first(&profile).1.holders;
    assert!(holders[0].functions().any(|name| name == "db::Table<long>::rebuild"), "{holders:#?}");
    assert_similar(&profile, own_ns);

    let (profile, own_ns) = observe(with(build("rustc -O", "ledger.rs", "ledger"), &[])).unwrap();
    let (finding, lock) = first(&profile);
    assert_eq!(
        (&*finding.lock, lock.nature.primitive.as_deref()),
        ("ledger::post_entry", Some("rust-mutex"))
    );
    assert_similar(&profile, own_ns);

    let python = |sandbox: &Sandbox| {
        let mut command = sandbox.command("/usr/bin/python3");
        command.arg(source("gil.py")).arg(SECONDS);
        command
    };
    let (profile, own_ns) = observe(python).unwrap();
    assert_eq!(first(&profile).0.id, "gil");
    assert_similar(&profile, own_ns);
}

/// The JVM has no frame pointers and no perf map here, and a pool of its threads is idle.
#[test]
fn javas_locks_are_told_from_its_idle_threads_by_their_java_frames() {
    let classes = tempfile::tempdir().unwrap();
    Command::new("javac")
        .arg("-d")
        .arg(classes.path())
        .arg(source("Locks.java"))
        .assert()
        .success();
    for (lock, primitive) in [("monitor", "java-monitor"), ("reentrant", "java-lock")] {
        let java = |sandbox: &Sandbox| {
            let mut command = sandbox.command("java");
            command.arg("-cp").arg(classes.path()).args(["Locks", lock, SECONDS]);
            command
        };
        let Some((profile, own_ns)) = observe(java) else { return };
        let (finding, lock) = first(&profile);
        assert!(
            finding.lock.starts_with("Locks")
                && lock.nature.primitive.as_deref() == Some(primitive),
            "{lock:#?}"
        );
        assert!(
            lock.waiters[0].functions().any(|name| name == "java.lang.Thread.run"),
            "{lock:#?}"
        );
        assert!(profile.gap("virtual threads").is_some());
        assert_similar(&profile, own_ns);
    }
}

#[test]
fn a_kernel_lock_has_one_name_with_its_instance_and_user_stacks() {
    let sandbox = Sandbox::new();
    if !can_trace() {
        return;
    }
    let _cpus = reserve_cpus();
    let (profile, _) = attach(&sandbox, Ready::start(&mut scene(&sandbox, "directory", 4)));
    let (finding, lock) = first(&profile);
    assert_eq!(
        (&*finding.lock, &*finding.id, busiest(&lock.waiters)),
        ("inode.i_rwsem", "one-directory", "replace_file")
    );
    assert!(
        finding.cause.contains(sandbox.path("").to_str().unwrap().trim_end_matches('/')),
        "{finding:#?}"
    );
    assert!(
        lock.call_sites.len() > 1 && lock.waiters[0].stack[0].ends_with("[kernel]"),
        "{lock:#?}"
    );
    // The module selects this lock by its type, whichever function takes it.
    let planned = planner::plan(&profile).unwrap().locks;
    assert!(planned.iter().any(|choice| choice.name == "inode.i_rwsem"), "{planned:#?}");

    let (profile, _) = attach(&sandbox, Ready::start(&mut scene(&sandbox, "pipe", 4)));
    let lock = first(&profile).1;
    assert!(lock.name == "pipe_inode_info.mutex" && lock.call_sites.len() > 1, "{lock:#?}");
    // Its waiters spin, so no wake-up shows the holder.
    assert!(
        busiest(&lock.holders) == "use_pipe" && lock.holders.total_ns() > lock.wait_ns / 10,
        "{lock:#?}"
    );
}

#[test]
fn a_process_outside_the_watch_is_found_holding_the_lock() {
    if !can_trace() {
        return;
    }
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let program = Ready::start(&mut scene(&sandbox, "mmap", 4));
    let script = "import sys\nwhile open(f'/proc/{sys.argv[1]}/smaps_rollup').read(): pass";
    let mut monitor = sandbox.command("/usr/bin/python3");
    let monitor = Running(
        monitor
            .args(["-c", script, &program.pid()])
            .stderr(std::process::Stdio::null())
            .spawn()
            .unwrap(),
    );
    let (profile, _) = attach(&sandbox, program);
    let (finding, lock) = first(&profile);
    assert_eq!((&*finding.id, lock.holders[0].pid), ("smaps-reader", monitor.0.id()), "{lock:#?}");
}

#[test]
fn an_allocators_purge_is_blamed_for_its_shootdowns() {
    let purging = |sandbox: &Sandbox| {
        let mut command = scene(sandbox, "purge", 2);
        command.env("LD_PRELOAD", "libjemalloc.so.2").env("MALLOC_CONF", "dirty_decay_ms:0");
        command
    };
    let Some((profile, _)) = observe(purging) else { return };
    assert_eq!(first(&profile).0.id, "allocator-purge");
    let abis = planner::plan(&profile).unwrap().abis.unwrap();
    assert!(!abis.enabled && abis.reason.unwrap().contains("dirty_decay_ms"));
}

#[test]
fn a_wait_that_began_before_the_probe_is_seen_with_its_stack() {
    if !can_trace() {
        return;
    }
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let mut program =
        Ready::start(sandbox.command(&*PLANTED).args(["starved-writer", "8", "60", "500"]));
    program.begin();
    let mut stat = sandbox.locktune("stat --json -n 3 --interval 0.2 --pid");
    let output = stat.arg(program.pid()).assert().success().get_output().stdout.clone();
    let last = String::from_utf8(output).unwrap().lines().last().unwrap().to_owned();
    let period: locktune_core::sample::Period = serde_json::from_str(&last).unwrap();
    let lock = &period.locks[0];
    assert_eq!((&*lock.id.name, busiest(&lock.waiters)), ("keys_lock", "update_keys"));
    // Each period gets its own part of the one long wait.
    assert!((0.5..1.5).contains(&period.waiting(lock.wait_ns())), "{period:#?}");
}

/// A cgroup of the test's own, in the hierarchy that has the CPU controller.
struct OwnCgroup(PathBuf);

impl OwnCgroup {
    fn with_quota(name: &str, percent: u32) -> Option<Self> {
        let (name, micros) =
            (format!("locktune-{}-{name}.service", std::process::id()), percent * 1000);
        cgroups::mounts(&Sysroot::new("/")).into_iter().find_map(|mount| {
            let file = if mount.is_version_2() { "cpu.max" } else { "cpu.cfs_quota_us" };
            let has_cpu = mount.version_1_options.is_none_or(|it| it.contains(&"cpu".into()));
            let folder =
                Some(mount.point.join(&name)).filter(|it| has_cpu && fs::create_dir(it).is_ok())?;
            Some(Self(folder)).filter(|it| {
                it.0.join(file).exists() && fs::write(it.0.join(file), micros.to_string()).is_ok()
            })
        })
    }

    fn admit(&self, pid: &str) {
        fs::write(self.0.join("cgroup.procs"), pid).unwrap();
    }
}

impl Drop for OwnCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_unit_is_followed_as_processes_join_it_and_its_quota_is_blamed() {
    let Some(group) = OwnCgroup::with_quota("throttled", 20).filter(|_| can_trace()) else {
        return skip("no cgroup with a CPU quota can be made");
    };
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    let resident = Running(sandbox.command("sleep").arg("60").spawn().unwrap());
    group.admit(&resident.0.id().to_string());
    let mut newcomer = Ready::start(sandbox.command(&*PLANTED).args(["mutex", "4", "2"]));
    let mut bystander = Ready::start(&mut scene(&sandbox, "starved-writer", 5));

    let profile =
        watch(&sandbox, &["--unit", group.0.file_name().unwrap().to_str().unwrap()], || {
            group.admit(&newcomer.pid());
            bystander.begin();
            newcomer.begin();
            newcomer.finish();
        });

    let finding = first(&profile).0;
    assert_eq!((&*finding.lock, &*finding.id), ("hot_lock", "throttled"), "{finding:#?}");
    assert!(profile.locks.unwrap().iter().all(|lock| lock.name != "keys_lock"));
}

#[test]
fn several_processes_are_watched_at_once_and_one_is_in_a_container() {
    if !can_trace() {
        return;
    }
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    // Its file exists only inside its own mount namespace.
    let script = r#"mount -t tmpfs none run && cp "$0" run/boxed && exec run/boxed wrapper 4 "$1""#;
    let mut container = sandbox.command("unshare");
    container
        .args(["--mount", "--pid", "--kill-child", "sh", "-c", script])
        .arg(&*PLANTED)
        .arg(SECONDS);
    let mut programs =
        [Ready::start(&mut container), Ready::start(&mut scene(&sandbox, "starved-writer", 5))];

    let pids = programs.each_ref().map(Ready::pid).join(" ");
    let profile = watch(&sandbox, &["--pid", &pids], || {
        programs.iter_mut().for_each(Ready::begin);
        programs.iter_mut().for_each(|program| _ = program.finish());
    });

    let locks = profile.locks.unwrap();
    let program_of = |name| locks.iter().find(|lock| lock.name == name)?.nature.program.as_deref();
    assert_eq!(
        [program_of("log_flush"), program_of("keys_lock")],
        [Some("boxed"), Some("planted")]
    );
}
