// SPDX-License-Identifier: MIT
//! The actions that change a running machine, apart from writing locktune's own files.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use rustix::system::{delete_module, finit_module, init_module};

use crate::{daemon, trust};

/// The file extensions of compressed modules, each with the program that decompresses it.
pub const COMPRESSORS: [(&str, &str); 3] = [("xz", "xz"), ("zst", "zstd"), ("gz", "gzip")];

/// A background process to start: this binary, with one of its hidden commands.
pub struct Daemon {
    pub command: &'static str,
    pub arguments: Vec<String>,
    /// The file to use as the daemon's stdin, if it needs one.
    pub input: Option<File>,
    /// The file to use as the daemon's stderr.
    pub log: File,
    pub keeps_environment: bool,
}

/// The actions that change a machine. A transaction acts only through this trait, so a test can
/// fail or kill it at any step.
pub trait Control: Send + Sync {
    /// Loads a kernel module. If it is the kernel that refuses, the error is an [`Errno`].
    fn load_module(&self, file: &Path) -> Result<()>;

    fn unload_module(&self, name: &str) -> Result<()>;

    /// Writes `text` to a file in `/proc` or `/sys` in one call, and returns how many bytes the
    /// kernel accepted.
    fn write_setting(&self, file: &Path, text: &str) -> io::Result<usize>;

    /// Starts a daemon, and returns its pid once it is ready.
    fn start_daemon(&self, daemon: Daemon) -> Result<u32>;

    /// Kills process `pid`. To guard against pid reuse, it first opens a pidfd, and sends the
    /// signal only if `is_meant` then confirms the process. Returns the pidfd if the process may
    /// still be exiting.
    fn kill(&self, pid: Pid, is_meant: &dyn Fn() -> Result<bool>) -> Result<Option<OwnedFd>>;

    /// Runs `systemctl`, and returns what it printed.
    fn systemctl(&self, arguments: &[&str]) -> Result<String>;

    /// Waits for `time`. A fake machine advances its uptime instead.
    fn sleep(&self, time: Duration);
}

/// The [`Control`] that acts on the real machine.
pub(super) struct LiveControl;

/// Decompresses a module file, or returns `None` if it is not compressed. The kernel cannot be left
/// to do this, because it does not support the checksum that some versions of DKMS use with xz.
fn decompressed(path: &Path) -> Result<Option<Vec<u8>>> {
    let found = COMPRESSORS.iter().find(|(ending, _)| path.extension() == Some(ending.as_ref()));
    let Some((_, program)) = found else { return Ok(None) };
    let output = Command::new(program).arg("-dc").arg(path).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(Some(output.stdout))
}

impl Control for LiveControl {
    fn load_module(&self, file: &Path) -> Result<()> {
        let path = trust::resolve_for_root(file)?;
        match decompressed(&path)? {
            Some(image) => Ok(init_module(&image, c"")?),
            None => Ok(finit_module(File::open(&path)?, c"", 0)?),
        }
    }

    fn unload_module(&self, name: &str) -> Result<()> {
        Ok(delete_module(&CString::new(name)?, libc::O_NONBLOCK)?)
    }

    fn write_setting(&self, file: &Path, text: &str) -> io::Result<usize> {
        File::options().write(true).open(file)?.write(text.as_bytes())
    }

    fn start_daemon(&self, daemon: Daemon) -> Result<u32> {
        let mut command = daemon::command(daemon.command);
        command.args(daemon.arguments);
        if let Some(input) = daemon.input {
            command.stdin(input);
        }
        if !daemon.keeps_environment {
            command.env_clear();
        }
        Ok(daemon::launch(command, daemon.log, daemon::START_LIMIT)?.id())
    }

    fn kill(&self, pid: Pid, is_meant: &dyn Fn() -> Result<bool>) -> Result<Option<OwnedFd>> {
        let handle = match pidfd_open(pid, PidfdFlags::empty()) {
            Err(Errno::SRCH) => return Ok(None),
            handle => handle?,
        };
        if !is_meant()? {
            return Ok(None);
        }
        match pidfd_send_signal(&handle, Signal::KILL) {
            Ok(()) | Err(Errno::SRCH) => Ok(Some(handle)),
            Err(error) => Err(error.into()),
        }
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        let output =
            Command::new("systemctl").args(arguments).output().context("cannot run systemctl")?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "systemctl {} failed: {}",
            arguments.join(" "),
            said.trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}
