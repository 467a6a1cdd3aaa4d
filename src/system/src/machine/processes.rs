// SPDX-License-Identifier: MIT
//! The process tree.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use procfs_core::process::{Stat, Status};
use serde::{Deserialize, Serialize};

use super::Sysroot;

/// The identity of a process: its pid and its start time. It stays unambiguous after the pid has
/// been reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    started: u64,
}

impl Process {
    pub fn of(root: &Sysroot, pid: u32) -> Result<Self> {
        let started =
            start_time(root, pid).with_context(|| format!("there is no process {pid}"))?;
        Ok(Self { pid, started })
    }

    pub fn own(root: &Sysroot) -> Result<Self> {
        Self::of(root, std::process::id())
    }

    pub fn is_running(self, root: &Sysroot) -> bool {
        running(root, self.pid).is_some() && Self::of(root, self.pid).ok() == Some(self)
    }
}

/// Returns `pid` and all its current descendants.
pub fn family(root: &Sysroot, pid: u32) -> Vec<u32> {
    let mut children = BTreeMap::<u32, Vec<u32>>::new();
    for child in root.numbered("proc", "") {
        if let Some(parent) = parent_of(root, child) {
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

/// Whether `member` is `head` or one of its descendants. Unlike [`family`], this does not read
/// every process on the machine.
pub fn is_in_family(root: &Sysroot, member: u32, head: u32) -> bool {
    member == head || lineage(root, member).any(|pid| pid == head)
}

/// Returns the pid of the process that the process or thread `id` belongs to, or `None` if it has
/// ended.
pub fn running(root: &Sysroot, id: u32) -> Option<u32> {
    let status = status(root, id)?;
    // A process whose first thread alone has exited shows as a zombie too.
    let has_ended = status.state.starts_with('Z') && status.threads <= 1;
    (!has_ended).then_some(status.tgid as u32)
}

/// Returns the process that `id` belongs to, followed by its ancestors, nearest first.
pub fn lineage(root: &Sysroot, id: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(running(root, id), |&pid| parent_of(root, pid))
}

/// Returns a process's start time in clock ticks since boot. That tells it from a later process
/// with the same pid.
pub fn start_time(root: &Sysroot, process: impl std::fmt::Display) -> Option<u64> {
    Some(root.parse::<Stat>(format!("proc/{process}/stat")).ok()?.starttime)
}

/// Returns a process's effective uid.
pub fn user(root: &Sysroot, pid: u32) -> Option<u32> {
    Some(status(root, pid)?.euid)
}

/// Parses `/proc/{process}/status`, or returns `None` if the process has gone.
pub fn status(root: &Sysroot, process: impl std::fmt::Display) -> Option<Status> {
    root.parse(format!("proc/{process}/status")).ok()
}

fn parent_of(root: &Sysroot, pid: u32) -> Option<u32> {
    Some(status(root, pid)?.ppid as u32)
}

#[cfg(test)]
mod tests {
    use locktune_fixtures::{folder_with, process_status};

    use super::*;

    #[test]
    fn a_process_is_found_whatever_bytes_its_name_has() {
        let status = [process_status(7, "PPid:\t3").as_bytes(), b"Name:\t\xff:)\n"].concat();
        let folder = folder_with(&[("proc/7/status", status)]);
        let root = Sysroot::new(folder.path());

        assert_eq!((running(&root, 7), family(&root, 3)), (Some(7), vec![3, 7]));
    }
}
