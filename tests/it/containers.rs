// SPDX-License-Identifier: MIT
//! Tests that a program in a container is seen and switched from outside it.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::sandbox::{CONTEND, Sandbox};
use crate::{json, reserve_cpus, skip};

/// Starts `$PROGRAM` by `script` in a container, and checks that the host can tune it.
fn is_tuned_from_the_host(script: &str) {
    if !rustix::process::geteuid().is_root() {
        return skip("only root can make a container");
    }
    let (sandbox, _cpus) = (Sandbox::new(), reserve_cpus());
    // Only the container has the program at this path.
    let setup = "mount -t tmpfs none /dev/shm && mkdir own && mount -t tmpfs none own && cp $0 own/contained";
    let mut container = sandbox.command("unshare");
    container.args(["--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c"]);
    container.arg(format!("{setup} && {script}")).arg(&*CONTEND);
    container.env_remove("LOCKTUNE_RUN_DIR").env("PROGRAM", sandbox.path("own/contained"));
    let mut container = container.stdin(Stdio::piped()).spawn().unwrap();

    let from_host = |words: &str| {
        let mut command = sandbox.locktune(words);
        command.env_remove("LOCKTUNE_RUN_DIR");
        command
    };
    let lock_when = |wanted: &dyn Fn(&Value) -> bool| {
        let started = Instant::now();
        loop {
            let status = json(&mut from_host("status --json"));
            let locks = status["locks"].as_array().unwrap();
            let name_of =
                |lock: &Value| std::fs::read_to_string(format!("/proc/{}/comm", lock["pid"]));
            let is_ours = |lock: &&Value| name_of(lock).is_ok_and(|name| name == "contained\n");
            if let Some(lock) = locks.iter().filter(is_ours).find(|lock| wanted(lock)) {
                return lock.clone();
            }
            assert!(started.elapsed() < Duration::from_secs(30), "still {status:#}");
        }
    };
    let pid = &lock_when(&|lock| lock["name"] == "hot_lock" && lock["policy"] == "stock")["pid"];
    // Delegation needs the program's code, which is read within its root.
    from_host(&format!("switch {pid} --policy tclock")).assert().success().stderr("");
    lock_when(&|lock| lock["combined"].as_u64() > Some(0));
    let sample = json(&mut from_host(&format!("stat --json --interval 0.1 -n 1 --pid {pid}")));
    let locks = sample["locks"].as_array().unwrap();
    assert!(locks.iter().any(|it| it["id"]["pid"] == *pid && it["policy"] == "tclock"), "{sample}");

    drop(container.stdin.take());
    assert!(container.wait().unwrap().success());
}

#[test]
fn the_containers_first_process() {
    is_tuned_from_the_host("exec $LOCKTUNE run -- $PROGRAM");
}

#[test]
fn a_daemon_whose_parent_has_ended() {
    is_tuned_from_the_host("exec 3<&0; $LOCKTUNE run -- sh -c '$PROGRAM <&3 &'; exec cat");
}
