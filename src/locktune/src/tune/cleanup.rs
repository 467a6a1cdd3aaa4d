// SPDX-License-Identifier: MIT
//! A helper process that cleans up if `tune` is killed. It ends the running trial's command, and
//! restores a server's rules. The kernel is restored by the transaction's guard process instead.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use locktune_system::components::pthread::rules::Rules;
use locktune_system::components::pthread::segment::Segment;
use locktune_system::daemon;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

/// The hidden subcommand that runs the cleanup process.
pub const COMMAND: &str = "tune-cleanup";

/// A message from `tune` to the cleanup process.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// `tune` has started the process group with this id.
    Running(u32),
    /// The process group with this id no longer needs to be killed.
    Ended(u32),
    /// A server is about to be switched. These are the path of its segment, and its rules before
    /// the trials.
    Switching(PathBuf, Rules),
    /// The server has its own rules back.
    Restored,
}

/// `tune`'s handle to the cleanup process. Dropping it triggers the cleanup, as a crash would.
pub struct Cleanup(Child);

impl Cleanup {
    pub fn start() -> Result<Self> {
        let mut command = daemon::command(COMMAND);
        command.stdin(Stdio::piped());
        let child = daemon::launch(command, tempfile::tempfile()?, daemon::START_LIMIT);
        child.map(Self).context("the cleanup process did not start")
    }

    pub fn tell(&self, notice: &Notice) -> Result<()> {
        let mut pipe = self.0.stdin.as_ref().context("the cleanup process has no input")?;
        pipe.write_all(&serde_json::to_vec(notice)?).context("the cleanup process has been killed")
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // `wait` first closes the child's stdin, which tells it to clean up and exit.
        let _ = self.0.wait();
    }
}

/// The main function of the cleanup process. It reads notices until `tune` ends, and then undoes
/// whatever is outstanding.
pub fn run() -> Result<()> {
    // A signal that is sent to every locktune must not end this one first.
    daemon::catch_signals()?;
    // The manual documents this process name.
    daemon::announce_ready(c"lt-keeper");
    let (mut groups, mut program) = (Vec::new(), None);
    let notices = serde_json::Deserializer::from_reader(io::stdin().lock()).into_iter();
    for notice in notices.map_while(Result::ok) {
        match notice {
            Notice::Running(group) => groups.push(group),
            Notice::Ended(group) => groups.retain(|&other| other != group),
            Notice::Switching(segment, rules) => program = Some((segment, rules)),
            Notice::Restored => program = None,
        }
    }
    for group in groups.into_iter().filter_map(|group| Pid::from_raw(group as i32)) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    let Some((segment, rules)) = program else { return Ok(()) };
    Segment::open(&segment, true)?.change_rules(|_| Ok(rules)).map(drop)
}
