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

/// The endings that a compressed module can have, each with the program that unpacks it.
pub const COMPRESSORS: [(&str, &str); 3] = [("xz", "xz"), ("zst", "zstd"), ("gz", "gzip")];

/// A process to leave running: this binary, with one of its hidden commands.
pub struct Daemon {
    pub command: &'static str,
    pub arguments: Vec<String>,
    pub input: Option<File>,
    /// It gets this file as its stderr.
    pub log: File,
    pub keeps_environment: bool,
}

/// A transaction changes a machine only through this trait, so a test can fail or kill it at any
/// step.
pub trait Control: Send + Sync {
    /// Loads a kernel module. If it is the kernel that refuses, the error is an [`Errno`].
    fn load_module(&self, file: &Path) -> Result<()>;

    fn unload_module(&self, name: &str) -> Result<()>;

    /// Gives `text` to a file in `/proc` or `/sys` in one write, and returns how much it took.
    fn write_setting(&self, file: &Path, text: &str) -> io::Result<usize>;

    /// Returns the daemon's pid once it is ready.
    fn start_daemon(&self, daemon: Daemon) -> Result<u32>;

    /// Kills the process `pid`, if `is_meant` still holds once that pid can no longer pass to another
    /// process. Returns a pidfd if a process may still be exiting.
    fn kill(&self, pid: Pid, is_meant: &dyn Fn() -> Result<bool>) -> Result<Option<OwnedFd>>;

    fn systemctl(&self, arguments: &[&str]) -> Result<()>;

    /// Lets the machine's uptime advance.
    fn sleep(&self, time: Duration);
}

pub(super) struct LiveControl;

/// `None` for a plain module. The kernel cannot be left to do this: it lacks the checksum that
/// some versions of DKMS give to xz.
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

    fn systemctl(&self, arguments: &[&str]) -> Result<()> {
        let output =
            Command::new("systemctl").args(arguments).output().context("cannot run systemctl")?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "systemctl {} failed: {}",
            arguments.join(" "),
            said.trim()
        );
        Ok(())
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}
