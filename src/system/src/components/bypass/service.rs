// SPDX-License-Identifier: MIT
//! The translator service as a process: starting it detached, and ending it.
//!
//! The module reports the service's pid, so there is no pid file to go stale.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::counters::Clients;
use super::coverage::Planned;
use crate::machine::control::Daemon;
use crate::machine::{Machine, Sysroot, processes};

/// The hidden locktune command that runs the service.
pub const COMMAND: &str = "bypass-service";
const LOG: &str = "var/lib/locktune/bypass.log";

const STOP_LIMIT: Duration = Duration::from_secs(5);

/// Returns the path of the log in which the service records why a process stays native.
pub fn log(root: &Sysroot) -> PathBuf {
    root.path(LOG)
}

/// Starts the service for `executables`, and returns once they are hooked.
pub fn start(machine: &Machine, executables: &[Planned]) -> Result<()> {
    let path = log(&machine.root);
    let log = (File::options().create(true).read(true).append(true).mode(0o600).open(&path))
        .with_context(|| format!("cannot open {}", path.display()))?;
    let arguments = executables.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
    let service =
        Daemon { command: COMMAND, arguments, input: None, log, keeps_environment: false };
    machine.control.start_daemon(service).map(drop).context("the translator service did not start")
}

/// Ends the service, if there is one. The module removes its hooks when its control file is closed.
pub fn stop(machine: &Machine) -> Result<()> {
    let root = &machine.root;
    let service = || Clients::read(root).map(|clients| clients.service);
    let Some(pid) = service()? else { return Ok(()) };
    let id = Pid::from_raw(pid.try_into()?).context(
        "the translator service is outside this pid namespace; run this where it was started",
    )?;
    // The service has nothing to save, and only SIGKILL ends a process that is stopped.
    let handle = (machine.control.kill(id, &|| Ok(service()? == Some(pid))))
        .with_context(|| format!("cannot end the translator service (pid {pid})"))?;
    // The hooks are removed as the service exits, so wait for the exit to finish.
    let is_exiting = || handle.is_some() && processes::running(root, pid).is_some();
    ensure!(
        poll_until(|| Ok(!is_exiting() && service()?.is_none()))?,
        "the translator service (pid {pid}) was killed, but has not ended after {STOP_LIMIT:?}; \
         try again"
    );
    if let Some(handle) = handle {
        // Reap the service, which is our child if this same command started it.
        let _ =
            waitid(WaitId::PidFd(handle.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
    }
    Ok(())
}

/// Polls `holds`, and returns whether it came true within the time that the service and the tasks
/// in the module are given to leave.
pub fn poll_until(holds: impl Fn() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + STOP_LIMIT;
    while Instant::now() < deadline {
        if holds()? {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    holds()
}

/// Removes the service's log if it is empty.
pub fn remove_empty_log(root: &Sysroot) {
    if fs::metadata(log(root)).is_ok_and(|found| found.len() == 0) {
        let _ = fs::remove_file(log(root));
    }
}

/// Whether a signal has stopped process `pid`.
pub fn is_stopped(root: &Sysroot, pid: u32) -> bool {
    processes::status(root, pid).is_some_and(|status| status.state.starts_with('T'))
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;
    use rustix::process::getsid;

    use super::*;
    use crate::daemon::tests::shell;
    use crate::daemon::{self, START_LIMIT};
    use crate::testing::fake;

    #[test]
    fn the_service_keeps_nothing_of_ours_and_is_ended_even_if_stopped() {
        let stats = "proc/locktune_bypass/stats";
        let (_dir, root) = fake(&[(stats, "")]);
        let machine = crate::testing::with_live_control(root.clone());
        // Unlike what std opens, this would survive an exec.
        let _inheritable = rustix::io::dup(File::open(root.path(stats)).unwrap()).unwrap();
        let script = "echo ready; kill -STOP $$";
        let log = tempfile::tempfile().unwrap();
        let pid = daemon::launch(shell(script), log, START_LIMIT).map(|child| child.id()).unwrap();
        let (id, live) = (Pid::from_raw(pid as i32).unwrap(), Sysroot::new("/"));
        assert!(poll_until(|| Ok(is_stopped(&live, pid))).unwrap());
        let found = (
            getsid(Some(id)).unwrap(),
            fs::read_link(format!("/proc/{pid}/cwd")).unwrap(),
            live.numbered(format!("proc/{pid}/fd"), ""),
        );

        fs::write(root.path(stats), format!("service pid={pid}\n")).unwrap();
        std::thread::scope(|scope| {
            // This thread stands in for the module, which stops listing a service that has ended.
            scope.spawn(|| {
                poll_until(|| Ok(processes::running(&live, pid).is_none())).unwrap();
                fs::write(root.path(stats), "").unwrap();
            });
            stop(&machine).unwrap();
        });
        assert_eq!(rustix::process::test_kill_process(id), Err(Errno::SRCH));
        assert_eq!(found, (id, "/".into(), vec![0, 1, 2]));

        fs::write(root.path(stats), "service pid=0\n").unwrap();
        assert!(stop(&machine).unwrap_err().to_string().contains("pid namespace"));
    }
}
