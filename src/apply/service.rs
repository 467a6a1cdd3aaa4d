// SPDX-License-Identifier: MIT
//! The translator service as a process: starting it detached, and ending it.
//!
//! It is this binary, run with a hidden command. The module says which process it is, so there is
//! no pid file to go stale. `unsafe` is needed for what happens between fork and exec.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal,
    set_parent_process_death_signal, setsid, waitid,
};

use crate::bypass::counters::Users;
use crate::machine::{Sysroot, processes};

pub const COMMAND: &str = "bypass-service";
pub const LOG: &str = "/var/lib/locktune/bypass.log";

/// Hooking waits for grace periods, which a busy machine stretches.
const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(5);

/// Returns once the executables are hooked.
pub fn start(executables: &[PathBuf]) -> Result<()> {
    // This is the running binary even if its file has been replaced.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("locktune").arg(COMMAND).args(executables);
    launch(command, Path::new(LOG), START_LIMIT)
        .map(drop)
        .context("the translator service did not start")
}

/// Runs `command` detached, waits for a byte on its stdout, and returns its pid.
fn launch(mut command: Command, log: &Path, limit: Duration) -> Result<u32> {
    let mut log = (File::options().create(true).read(true).append(true).mode(0o600).open(log))
        .with_context(|| format!("cannot open {}", log.display()))?;
    let news = log.seek(SeekFrom::End(0))?;
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(limit))?;
    command.current_dir("/").env_clear();
    command.stdin(Stdio::null()).stdout(OwnedFd::from(theirs)).stderr(log.try_clone()?);
    // SAFETY: `detach` makes system calls and nothing else.
    let mut child = unsafe { command.pre_exec(detach) }.spawn()?;
    // It holds the other end, which would hide the child's exit.
    drop(command);

    let Err(silence) = ours.read_exact(&mut [0]) else { return Ok(child.id()) };
    child.kill()?;
    let status = child.wait()?;
    ensure!(silence.kind() != io::ErrorKind::WouldBlock, "it was not ready after {limit:?}");
    let mut said = Vec::new();
    log.seek(SeekFrom::Start(news))?;
    log.read_to_end(&mut said)?;
    match String::from_utf8_lossy(&said).trim() {
        "" => bail!("it ended without a word ({status})"),
        said => bail!("{}", said.trim_start_matches("locktune: ")),
    }
}

fn detach() -> io::Result<()> {
    setsid()?;
    // Until it is ready: a killed apply must not leave a service that the module cannot name yet.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // What our caller left open may be a lock, or a pipe whose reader waits for its end.
    // SAFETY: this closes nothing before the exec.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The service calls this once it has hooked its executables.
pub fn announce_ready() {
    // It was started as `exe`.
    let _ = rustix::thread::set_name(c"locktune-bypass");
    let _ = set_parent_process_death_signal(None);
    // If this fails, whoever waits for it ends the service.
    let _ = writeln!(io::stdout(), "ready");
    let _ = File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stdout);
}

/// Ends the service, if there is one. The module unhooks when its control file closes.
pub fn stop(root: &Sysroot) -> Result<()> {
    let service = || Users::read(root).map(|users| users.service);
    let Some(pid) = service()? else { return Ok(()) };
    let id = Pid::from_raw(pid.try_into()?).context(
        "the translator service is outside this pid namespace; run this where it was started",
    )?;
    let failed = || format!("cannot end the translator service (pid {pid})");
    let handle = match pidfd_open(id, PidfdFlags::empty()) {
        Err(Errno::SRCH) => None,
        handle => Some(handle.with_context(failed)?),
    };
    // The pid could have passed to another process before it was opened.
    let handle = if service()? == Some(pid) { handle } else { None };
    // It has nothing to save, and no other signal ends a process that is stopped.
    match handle.as_ref().map(|handle| pidfd_send_signal(handle, Signal::KILL)) {
        None | Some(Err(Errno::SRCH)) => {}
        Some(sent) => sent.with_context(failed)?,
    }
    // The unhooking is a part of its exit.
    let is_exiting = || handle.is_some() && processes::running(root, pid).is_some();
    ensure!(
        soon(|| Ok(!is_exiting() && service()?.is_none()))?,
        "the translator service (pid {pid}) was killed, but has not ended after {STOP_LIMIT:?}; \
         try again"
    );
    if let Some(handle) = handle {
        // It is our child if this same command started it.
        let _ =
            waitid(WaitId::PidFd(handle.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
    }
    Ok(())
}

/// Whether `holds` comes true within the time that a service and its tasks get to leave.
pub fn soon(holds: impl Fn() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + STOP_LIMIT;
    while Instant::now() < deadline {
        if holds()? {
            return Ok(true);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    holds()
}

/// A log that says something is kept.
pub fn remove_empty_log() {
    if fs::metadata(LOG).is_ok_and(|found| found.len() == 0) {
        let _ = fs::remove_file(LOG);
    }
}

/// Whether a signal has stopped it.
pub fn is_stopped(root: &Sysroot, pid: u32) -> bool {
    processes::status_field(root, pid, "State").is_some_and(|state| state.starts_with('T'))
}

#[cfg(test)]
mod tests {
    use rustix::process::getsid;

    use super::*;
    use crate::machine::fake;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_failure_to_start_brings_its_own_words_only() {
        let log = tempfile::NamedTempFile::new().unwrap();
        for (script, limit_ms, error) in [
            ("echo 'locktune: it is busy' >&2; exit 1", 60_000, "it is busy"),
            ("exit 3", 60_000, "it ended without a word (exit status: 3)"),
            ("exec /bin/sleep 60", 50, "it was not ready after 50ms"),
        ] {
            let launched = launch(shell(script), log.path(), Duration::from_millis(limit_ms));
            assert_eq!(launched.unwrap_err().to_string(), error);
        }
    }

    #[test]
    fn the_service_keeps_nothing_of_ours_and_is_ended_even_if_stopped() {
        let stats = "proc/locktune_bypass/stats";
        let (_dir, root) = fake(&[(stats, "")]);
        // Unlike what std opens, this would survive an exec.
        let _inheritable = rustix::io::dup(File::open(root.path(stats)).unwrap()).unwrap();
        let script = "echo ready; kill -STOP $$";
        let pid = launch(shell(script), &root.path("log"), START_LIMIT).unwrap();
        let (id, live) = (Pid::from_raw(pid as i32).unwrap(), Sysroot::live());
        assert!(soon(|| Ok(is_stopped(&live, pid))).unwrap());
        let found = (
            getsid(Some(id)).unwrap(),
            fs::read_link(format!("/proc/{pid}/cwd")).unwrap(),
            live.numbered(format!("proc/{pid}/fd"), ""),
        );

        fs::write(root.path(stats), format!("service pid={pid}\n")).unwrap();
        std::thread::scope(|scope| {
            // The module's part.
            scope.spawn(|| {
                soon(|| Ok(processes::running(&live, pid).is_none())).unwrap();
                fs::write(root.path(stats), "").unwrap();
            });
            stop(&root).unwrap();
        });
        assert_eq!(rustix::process::test_kill_process(id), Err(Errno::SRCH));
        assert_eq!(found, (id, "/".into(), vec![0, 1, 2]));

        fs::write(root.path(stats), "service pid=0\n").unwrap();
        assert!(stop(&root).unwrap_err().to_string().contains("pid namespace"));
    }
}
