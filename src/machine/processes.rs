// SPDX-License-Identifier: MIT
//! The process tree.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Sysroot;

/// One process of the running machine, even after its pid has passed to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    started: u64,
}

impl Process {
    pub fn of(pid: u32) -> Result<Self> {
        let started = start_time(&Sysroot::live(), pid);
        Ok(Self { pid, started: started.with_context(|| format!("there is no process {pid}"))? })
    }

    pub fn own() -> Result<Self> {
        Self::of(std::process::id())
    }

    pub fn is_running(self) -> bool {
        running(&Sysroot::live(), self.pid).is_some() && Self::of(self.pid).ok() == Some(self)
    }
}

/// `pid` and everything below it, now.
pub fn family(root: &Sysroot, pid: u32) -> Vec<u32> {
    let mut children = BTreeMap::<u32, Vec<u32>>::new();
    for child in root.numbered("proc", "") {
        if let Some(parent) = status_number(root, child, "PPid") {
            children.entry(parent).or_default().push(child);
        }
    }
    let (mut family, mut unvisited) = (Vec::new(), vec![pid]);
    while let Some(pid) = unvisited.pop() {
        family.push(pid);
        unvisited.extend(children.remove(&pid).unwrap_or_default());
    }
    family
}

/// Unlike [`family`], this does not read every process on the machine.
pub fn is_in_family(root: &Sysroot, member: u32, head: u32) -> bool {
    member == head || lineage(root, member).any(|pid| pid == head)
}

/// The process that the process or thread `id` belongs to, unless it has ended.
pub fn running(root: &Sysroot, id: u32) -> Option<u32> {
    // A process whose first thread alone has exited shows as a zombie too.
    let ended = status_field(root, id, "State")?.starts_with('Z')
        && status_number(root, id, "Threads")? <= 1;
    status_number(root, id, "Tgid").filter(|_| !ended)
}

/// The process of `id`, its parent, and so on up.
pub fn lineage(root: &Sysroot, id: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(running(root, id), |&pid| status_number(root, pid, "PPid"))
}

/// In clock ticks since boot. It tells a process from a later one with the same pid.
pub fn start_time(root: &Sysroot, process: impl std::fmt::Display) -> Option<u64> {
    let stat = root.read(format!("proc/{process}/stat")).ok()?;
    // Field 22. The second is the name, in brackets, and may contain anything.
    stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()
}

/// The effective user id.
pub fn user(root: &Sysroot, pid: u32) -> Option<u32> {
    status_field(root, pid, "Uid")?.split_whitespace().nth(1)?.parse().ok()
}

/// A field of `/proc/{process}/status`.
pub fn status_field(root: &Sysroot, process: impl std::fmt::Display, name: &str) -> Option<String> {
    let status = root.read(format!("proc/{process}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

fn status_number(root: &Sysroot, pid: u32, name: &str) -> Option<u32> {
    status_field(root, pid, name)?.parse().ok()
}
