// SPDX-License-Identifier: MIT
//! Starts daemons, which are this binary run with a hidden command, and catches the signals that
//! would end a command before it has cleaned up.
//!
//! `unsafe` is needed for what happens between fork and exec.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// The path of this binary. It stays valid even if the file is replaced while we run.
pub const OWN_PROGRAM: &str = "/proc/self/exe";
/// How long a daemon may take to become ready. Hooking waits for grace periods, which take longer
/// on a busy machine.
pub const START_LIMIT: Duration = Duration::from_secs(60);

/// Builds a command that runs this binary with the subcommand `hidden`.
pub fn command(hidden: &str) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    command.arg0("locktune").arg(hidden).stdin(Stdio::null());
    command
}

/// Runs `command` detached, with `log` as its stderr, and waits up to `limit` for the byte on its
/// stdout that says that it is ready. If it exits instead, the error has what it logged.
pub fn launch(mut command: Command, mut log: File, limit: Duration) -> Result<Child> {
    let log_start = log.seek(SeekFrom::End(0))?;
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(limit))?;
    command.current_dir("/");
    command.stdout(OwnedFd::from(theirs)).stderr(log.try_clone()?);
    let open = fs::read_dir("/proc/self/fd")?.flatten();
    let open = Vec::from_iter(open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
    // SAFETY: `detach` makes system calls and nothing else.
    let mut child = unsafe { command.pre_exec(move || detach(&open)) }.spawn()?;
    // `command` holds the child's end of the socket, which would hide the child's exit from us.
    drop(command);

    let Err(read_error) = ours.read_exact(&mut [0]) else { return Ok(child) };
    child.kill()?;
    let status = child.wait()?;
    ensure!(read_error.kind() != io::ErrorKind::WouldBlock, "it was not ready after {limit:?}");
    let mut said = Vec::new();
    log.seek(SeekFrom::Start(log_start))?;
    log.read_to_end(&mut said)?;
    match String::from_utf8_lossy(&said).trim() {
        "" => bail!("it ended without a word ({status})"),
        said => bail!("{}", said.trim_start_matches("locktune: ")),
    }
}

fn detach(open: &[RawFd]) -> io::Result<()> {
    setsid()?;
    // Until the daemon is ready it dies with its parent, so that a killed caller leaves no daemon
    // that nothing knows of.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Inherit no descriptors: one may be a lock, or a pipe whose reader waits for it to close.
    for &descriptor in open.iter().filter(|&&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: this closes nothing before the exec, and fails harmlessly on one that is closed.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

/// Tells the process that waits in [`launch`] that this daemon can do its job, and sets the
/// daemon's process name to `name`.
pub fn announce_ready(name: &CStr) {
    // The process is called `exe` so far, after `/proc/self/exe`.
    let _ = rustix::thread::set_name(name);
    let _ = set_parent_process_death_signal(None);
    // If this write fails, the process that waits for it kills the daemon.
    let _ = writeln!(io::stdout(), "ready");
    let _ = File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stdout);
}

/// Catches SIGHUP, SIGINT, SIGQUIT and SIGTERM from now on. They set the returned flag instead of
/// ending locktune, so that it can clean up.
pub fn catch_signals() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn shell(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).stdin(Stdio::null());
        command
    }

    #[test]
    fn a_failure_to_start_brings_its_own_words_only() {
        let log = tempfile::tempfile().unwrap();
        for (script, limit_ms, error) in [
            ("echo 'locktune: it is busy' >&2; exit 1", 60_000, "it is busy"),
            ("exit 3", 60_000, "it ended without a word (exit status: 3)"),
            ("exec /bin/sleep 60", 50, "it was not ready after 50ms"),
        ] {
            let launched =
                launch(shell(script), log.try_clone().unwrap(), Duration::from_millis(limit_ms));
            assert_eq!(launched.unwrap_err().to_string(), error);
        }
    }
}
