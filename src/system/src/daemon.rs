// SPDX-License-Identifier: MIT
//! How work survives the end of a command: caught signals, and daemons, which are this binary run
//! with a hidden command.
//!
//! `unsafe` is needed for what happens between fork and exec.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

/// This path holds even if the binary is replaced meanwhile.
pub const OWN_PROGRAM: &str = "/proc/self/exe";
/// Hooking waits for grace periods, which a busy machine stretches.
pub const START_LIMIT: Duration = Duration::from_secs(60);

pub fn command(hidden: &str) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    command.arg0("locktune").arg(hidden).stdin(Stdio::null());
    command
}

/// Runs `command` detached, with `log` as its stderr, and waits for a byte on its stdout.
pub fn launch(mut command: Command, mut log: File, limit: Duration) -> Result<Child> {
    let news = log.seek(SeekFrom::End(0))?;
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(limit))?;
    command.current_dir("/");
    command.stdout(OwnedFd::from(theirs)).stderr(log.try_clone()?);
    // SAFETY: `detach` makes system calls and nothing else.
    let mut child = unsafe { command.pre_exec(detach) }.spawn()?;
    // It holds the other end, which would hide the child's exit.
    drop(command);

    let Err(silence) = ours.read_exact(&mut [0]) else { return Ok(child) };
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
    // Until it is ready: a killed caller must not leave a daemon that nothing knows of.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // What our caller left open may be a lock, or a pipe whose reader waits for its end.
    // SAFETY: this closes nothing before the exec.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The daemon calls this once it can do its job.
pub fn announce_ready(name: &CStr) {
    // It was started as `exe`.
    let _ = rustix::thread::set_name(name);
    let _ = set_parent_process_death_signal(None);
    // If this fails, whoever waits for it ends the daemon.
    let _ = writeln!(io::stdout(), "ready");
    let _ = File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stdout);
}

/// From here on, a signal that would end locktune sets the flag instead, so that it can clear up.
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
