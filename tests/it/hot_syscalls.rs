// SPDX-License-Identifier: MIT
//! Tests of the probe for hot system calls, on workloads that the tests start. Nothing here depends
//! on speed.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use locktune::text;
use locktune_core::model::bypass::Model;
use locktune_core::plan::Plan;
use locktune_core::planner;
use locktune_core::profile::{Executable, Profile, SyscallSite};
use locktune_core::users::User;
use locktune_system::probe::syscall::hot::{self, CHAINABLE};

use crate::probing::can_trace;
use crate::sandbox::Sandbox;
use crate::{BINARY, compile, in_checkout, json, reserve_cpus};

static CALLS: LazyLock<PathBuf> =
    LazyLock::new(|| compile(&in_checkout("tests/it/calls.c"), "calls", &["-fPIE", "-pie"]));

fn copy(sandbox: &Sandbox, name: &str) -> PathBuf {
    // A descriptor open for writing here could leak into another test's child, and block the exec.
    assert!(Command::new("cp").arg(&*CALLS).arg(sandbox.path(name)).status().unwrap().success());
    sandbox.path(name).canonicalize().unwrap()
}

fn probe(sandbox: &Sandbox, target: &[&str]) -> Profile {
    serde_json::from_value(json(sandbox.locktune("probe --only syscall").args(target))).unwrap()
}

fn find<'a>(profile: &'a Profile, path: &Path) -> &'a Executable {
    let hot = profile.hot_syscalls().unwrap_or_else(|| panic!("{:?}", profile.unavailable));
    let found = hot.executables.iter().find(|program| Path::new(&program.path) == path);
    found.unwrap_or_else(|| panic!("no {path:?} in {hot:#?}"))
}

fn site<'a>(program: &'a Executable, syscall: &str) -> &'a SyscallSite {
    program.sites.iter().find(|site| site.syscall == syscall).unwrap()
}

/// Plans the profile as if a system call cost 100 µs, so that bypassing short paths pays whatever
/// this machine's real cost is.
fn plan_for_dear_crossings(mut profile: Profile) -> Plan {
    let measured = profile.syscall.as_mut().unwrap();
    measured.cost_ns = Some(1e5);
    let model = Model::of(measured);
    hot::rank(measured.hot.as_mut().unwrap(), model.as_ref());
    planner::plan(&profile).unwrap()
}

#[test]
fn a_proposal_covers_who_ran_the_program_and_never_a_file_of_theirs() {
    if !can_trace() {
        return;
    }
    let (_cpus, sandbox) = (reserve_cpus(), Sandbox::new());
    let [roots, theirs, contained] =
        ["roots", "theirs", "contained"].map(|name| copy(&sandbox, name));
    fs::set_permissions(roots.parent().unwrap(), fs::Permissions::from_mode(0o755)).unwrap();
    chown(&theirs, Some(3_999_998), None).unwrap();
    let script = "for name in roots theirs; do \
                  setpriv --ruid=3999998 --euid=3999999 ./$name short 0.5 & done; \
                  unshare --user ./contained short 0.5; wait";
    let found = probe(&sandbox, &["--", "sh", "-c", script]);

    let (program, users) = (find(&found, &roots), [3_999_998, 3_999_999].map(User::Id).to_vec());
    assert_eq!((&program.users, &program.path_problem), (&users, &None));
    assert!(find(&found, &theirs).path_problem.as_ref().unwrap().contains("another user can"));
    assert!(find(&found, &contained).native.values().sum::<f64>() > 0.99);
    let plan = plan_for_dear_crossings(found.clone());
    let chosen: Vec<_> = plan.bypass.iter().map(|it| (Path::new(&it.exe), &it.users)).collect();
    assert_eq!(
        chosen,
        Vec::from_iter(program.native.is_empty().then_some((&*roots, &Some(users))))
    );
}

#[test]
fn short_paths_are_found_and_long_ones_are_not() {
    if !can_trace() {
        return;
    }
    let (_cpus, sandbox) = (reserve_cpus(), Sandbox::new());
    let [short, long] = ["sh\u{1b}[2J \"ort", "long"].map(|name| copy(&sandbox, name));
    std::os::unix::fs::symlink(&short, sandbox.path("link")).unwrap();
    // Both workloads have exited before the probe ends.
    let found = probe(&sandbox, &["--", "sh", "-c", "./long long 0.8 & ./link short 0.8; wait"]);
    let hot = found.hot_syscalls().unwrap();
    assert!(hot.bursts > 1 && hot.traced_s < found.duration_s().unwrap() && !hot.whole_machine);
    assert_eq!(hot.lost_events, 0);

    let (fast, slow) = (find(&found, &short), find(&found, &long));
    assert!(fast.processes == 2 && fast.threads >= 4 && fast.path_problem.is_none(), "{fast:?}");
    let code = fs::read(&short).unwrap();
    let offset = 2 + code.windows(9).position(|at| at == b"\x0f\x05\x0f\x1f\x80SITE").unwrap();
    let (fast_site, slow_site) = (site(fast, "pread64"), site(slow, "pread64"));
    assert_eq!(slow_site.name, format!("long+{offset:#x}"));
    assert!(fast_site.short_share > 0.8 && fast_site.slept_share < 0.1, "{fast_site:?}");
    assert!(slow_site.short_share == 0.0 && slow_site.saved_ns_per_s == Some(0.0), "{slow:?}");
    assert!(!text::profile(&found).contains('\u{1b}'));

    let plan = plan_for_dear_crossings(found.clone());
    let chosen: Vec<_> = plan.bypass.iter().map(|entry| Path::new(&entry.exe)).collect();
    assert_eq!(chosen, Vec::from_iter(fast.native.is_empty().then_some(&*short)), "{plan:?}");
}

#[test]
fn sleepers_filters_and_deleted_files_are_reported() {
    if !can_trace() {
        return;
    }
    let (_cpus, sandbox) = (reserve_cpus(), Sandbox::new());
    let [sleepy, filtered] = ["sleepy", "filtered"].map(|name| copy(&sandbox, name));
    let script = "./sleepy sleepy 0.4 & ./filtered filtered 0.4; wait; rm sleepy";
    let found = probe(&sandbox, &["--", "sh", "-c", script]);

    let (sleepy, filtered) = (find(&found, &sleepy), find(&found, &filtered));
    let poll = site(sleepy, "poll");
    assert!(poll.name.starts_with("libc") && poll.slept_share > 0.5, "{poll:?}");
    assert!(sleepy.path_problem.as_ref().unwrap().contains("deleted"));
    assert!(filtered.native["seccomp"] > 0.9 && site(filtered, "pread64").bypassable_share > 0.5);
    assert_eq!(planner::plan(&found).unwrap().bypass, []);
}

#[test]
fn a_running_process_is_seen_and_the_shortest_command_has_a_burst_to_itself() {
    if !can_trace() {
        return;
    }
    let (_cpus, sandbox) = (reserve_cpus(), Sandbox::new());
    let mut busy = Command::new(&*CALLS);
    let busy = std::os::unix::process::CommandExt::process_group(&mut busy, 0);
    let mut busy = busy.args(["sleepy", "30"]).spawn().unwrap();
    let watched = probe(&sandbox, &["--duration", "0.2", "--pid", &busy.id().to_string()]);
    let mut contained = sandbox.command("unshare");
    contained.args(["--pid", "--fork", "--mount-proc", BINARY]);
    contained.args(["probe", "--only", "syscall", "--", "/bin/true"]);
    let brief: Profile = serde_json::from_value(json(&mut contained.into())).unwrap();
    let group = rustix::process::Pid::from_child(&busy);
    rustix::process::kill_process_group(group, rustix::process::Signal::KILL).unwrap();
    busy.wait().unwrap();

    let program = find(&watched, &CALLS.canonicalize().unwrap());
    let named = watched.hot_syscalls().unwrap().process.as_ref().unwrap();
    assert_eq!((program.processes, &program.users), (2, &named.users));
    assert_eq!(
        (named.exe.as_ref(), Some(&named.cgroup)),
        (Some(&program.path), program.cgroup.as_ref())
    );
    let only = find(&brief, &fs::canonicalize("/bin/true").unwrap());
    assert_eq!(brief.hot_syscalls().unwrap().executables, std::slice::from_ref(only));
}

#[test]
fn the_chainable_calls_are_the_modules() {
    let source = fs::read_to_string(in_checkout("kernel/bypass/syscalls.c")).unwrap();
    let entries =
        source.lines().filter_map(|line| line.trim().strip_prefix("[__NR_")?.split_once(']'));
    let mut theirs: Vec<_> = entries.map(|(name, _)| name).collect();
    let mut ours: Vec<_> = CHAINABLE.iter().map(|call| call.name()).collect();
    theirs.sort_unstable();
    ours.sort_unstable();
    assert_eq!(ours, theirs);
}
