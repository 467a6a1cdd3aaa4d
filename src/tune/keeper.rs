// SPDX-License-Identifier: MIT
//! The keeper: a process that clears up after a `tune` that was killed. It ends the running trial's
//! command, and gives a server back its rules. The kernel has [a guard](crate::apply::guard).

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::daemon;
use crate::preload::rules::Rules;
use crate::preload::segment::Segment;

pub const COMMAND: &str = "tune-keeper";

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
pub struct Keeper(Child);

impl Keeper {
    pub fn start() -> Result<Self> {
        let mut command = daemon::command(COMMAND);
        command.stdin(Stdio::piped());
        let child = daemon::launch(command, tempfile::tempfile()?, daemon::START_LIMIT);
        child.map(Self).context("the keeper did not start")
    }

    pub fn tell(&self, notice: &Notice) -> Result<()> {
        let mut pipe = self.0.stdin.as_ref().context("the keeper has no input")?;
        pipe.write_all(&serde_json::to_vec(notice)?).context("the keeper has been killed")
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}

/// The keeper's own side. Its input ends when tune does.
pub fn keep() -> Result<()> {
    // A signal that is sent to every locktune must not end this one first.
    daemon::catch_signals()?;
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
