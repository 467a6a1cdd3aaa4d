// SPDX-License-Identifier: MIT
//! Tells a probe whose events to count, through `probes/workload.h`.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::RecvTimeoutError::Timeout;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle, OpenObject};

use super::{decode, preset};
use crate::machine::Sysroot;
use crate::machine::selection::Selection;

/// How often cgroups are read again, unless that would take over [`POLLING_SHARE`] of a CPU.
const POLL: Duration = Duration::from_millis(100);
const POLLING_SHARE: f64 = 0.002;

/// The processes whose events a tracer counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    Machine,
    /// The selected processes, present and future.
    Selected(Selection),
    /// The processes that this process starts from now on.
    OwnChildren,
}

/// Keeps a probe's marks in step with the processes that are moved into and out of cgroups, until
/// it is dropped. The probe follows forks by itself.
#[derive(Default)]
pub(super) struct Marking {
    _stop: Option<Sender<()>>,
}

fn set_mark(marked: &MapHandle, pid: u32, is_marked: bool) -> Result<()> {
    let (key, bit) = ((pid / 64).to_ne_bytes(), 1 << (pid % 64));
    let word = marked.lookup(&key, MapFlags::ANY)?.context("the process id is too large")?;
    let word = decode::<u64>(&word)?;
    if (word & bit != 0) != is_marked {
        marked.update(&key, &(word ^ bit).to_ne_bytes(), MapFlags::ANY)?;
    }
    Ok(())
}

/// Marks the members of the selected cgroups, and unmarks those of `earlier` that have left.
fn mark_cgroups(
    root: &Sysroot,
    selection: &Selection,
    marked: &MapHandle,
    earlier: &BTreeSet<u32>,
) -> Result<BTreeSet<u32>> {
    let members = selection.in_cgroups(root);
    let by_pid = Selection { pids: selection.pids.clone(), cgroups: Vec::new() };
    let is_in_family = by_pid.membership(root);
    for &pid in members.union(earlier) {
        set_mark(marked, pid, members.contains(&pid) || is_in_family(pid))?;
    }
    Ok(members)
}

impl Filter {
    /// Sets the probe's `workload`, before the probe is loaded.
    pub(super) fn preset(&self, root: &Sysroot, open: &mut OpenObject) -> Result<()> {
        let namespace =
            root.path("proc/self/ns/pid").metadata().context("cannot read /proc/self/ns/pid")?;
        let launcher = if *self == Self::OwnChildren { std::process::id() } else { 0 };
        let fields = [(*self == Self::Machine).into(), launcher, namespace.ino() as u32];
        preset(open, "workload", bytemuck::bytes_of(&fields))
    }

    /// Marks the processes that exist already. Call it once the probe is following forks.
    pub(super) fn mark(&self, root: &Sysroot, marked: MapHandle) -> Result<Marking> {
        let Self::Selected(selection) = self.clone() else { return Ok(Marking::default()) };
        let root = root.clone();
        for pid in selection.in_families(&root) {
            set_mark(&marked, pid, true)?;
        }
        if selection.cgroups.is_empty() {
            return Ok(Marking::default());
        }
        let mut members = mark_cgroups(&root, &selection, &marked, &BTreeSet::new())?;
        let (stop, stopped) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let mut pause = POLL;
            while stopped.recv_timeout(pause) == Err(Timeout) {
                let started = Instant::now();
                members = mark_cgroups(&root, &selection, &marked, &members).unwrap_or(members);
                pause = POLL.max(started.elapsed().div_f64(POLLING_SHARE)).min(10 * POLL);
            }
        })?;
        Ok(Marking { _stop: Some(stop) })
    }
}
