// SPDX-License-Identifier: MIT
//! A process that clears up after a `tune` that was killed. It ends the running trial's command, and
//! gives a server back its rules. The kernel is put back by a guard instead.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use locktune_system::components::pthread::rules::Rules;
use locktune_system::components::pthread::segment::Segment;
use locktune_system::daemon;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

pub const COMMAND: &str = "tune-cleanup";

#[derive(Serialize, Deserialize)]
pub enum Notice {
    /// A process group of tune's has begun.
    Running(u32),
    Ended(u32),
    /// A segment, and its rules before the trials.
    Switching(PathBuf, Rules),
    Restored,
}

/// Dropping it has the same effect as a crash.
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
        // This closes its input first.
        let _ = self.0.wait();
    }
}

/// The main function of the cleanup process. Its input ends when tune does.
pub fn run() -> Result<()> {
    // A signal that is sent to every locktune must not end this one first.
    daemon::catch_signals()?;
    // The manual gives this name.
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
