// SPDX-License-Identifier: MIT
//! The running processes that a user chooses to watch, by process id, cgroup or systemd unit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, Result, bail, ensure};

use super::cgroups::{self, Mount};
use super::{Sysroot, processes};

/// The endings of the systemd units that have a cgroup.
const UNIT_TYPES: [&str; 3] = [".service", ".scope", ".slice"];

/// A cgroup that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    /// Its path, as `/proc/PID/cgroup` gives it.
    pub path: PathBuf,
    /// Its folder, relative to the sysroot.
    folder: PathBuf,
}

/// Returns the mounted hierarchies, with version 2 first.
fn hierarchies(root: &Sysroot) -> Vec<Mount> {
    let mut mounts = cgroups::mounts(root);
    mounts.sort_by_key(|mount| !mount.is_version_2());
    mounts
}

impl Cgroup {
    fn at(root: &Sysroot, mount: &Mount, path: PathBuf) -> Option<Self> {
        let folder = mount.folder_of(&path).filter(|it| root.exists(it.join("cgroup.procs")))?;
        Some(Self { path, folder })
    }

    /// Finds a cgroup by its path or by its folder.
    pub fn find(root: &Sysroot, typed: &Path) -> Result<Self> {
        let (mounts, path) = (hierarchies(root), Path::new("/").join(typed));
        let by_folder = |mount: &Mount| {
            Self::at(root, mount, mount.top.join(path.strip_prefix(&mount.point).ok()?))
        };
        let by_path = |mount| Self::at(root, mount, path.clone());
        let found = mounts.iter().find_map(by_folder).or_else(|| mounts.iter().find_map(by_path));
        found.with_context(|| format!("there is no cgroup {}", typed.display()))
    }

    /// Finds the cgroup of a running systemd unit. A name without a type is a service's.
    pub fn of_unit(root: &Sysroot, typed: &str) -> Result<Self> {
        let has_type = UNIT_TYPES.iter().any(|ending| typed.ends_with(ending));
        let unit = if has_type { typed.into() } else { format!("{typed}.service") };
        let tops = hierarchies(root).into_iter();
        for top in tops.filter_map(|mount| Self::at(root, &mount, mount.top.clone())) {
            // The system's units lie nearer the top than those of a user or a container.
            let mut level = top.children(root);
            while !level.is_empty() {
                match &Vec::from_iter(level.iter().filter(|it| it.path.ends_with(&unit)))[..] {
                    [] => level = level.iter().flat_map(|it| it.children(root)).collect(),
                    [only] => return Ok((*only).clone()),
                    [one, other, ..] => bail!(
                        "{unit} is both {} and {}; choose one with --cgroup",
                        one.path.display(),
                        other.path.display()
                    ),
                }
            }
        }
        bail!("the unit {unit} is not running")
    }

    /// Returns the oldest process in this cgroup or below it. In a service, that is the main one.
    pub fn oldest_member(&self, root: &Sysroot) -> Option<u32> {
        let mut members = BTreeSet::new();
        self.collect(root, &mut members);
        let started = |pid| Some((processes::start_time(root, pid)?, pid));
        members.into_iter().filter_map(started).min().map(|(_, pid)| pid)
    }

    fn children(&self, root: &Sysroot) -> Vec<Self> {
        let entries = fs::read_dir(root.path(&self.folder)).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        let child = |name| Self { path: self.path.join(&name), folder: self.folder.join(&name) };
        folders.map(|entry| child(entry.file_name())).collect()
    }

    /// Adds the processes that are in this cgroup or below it.
    fn collect(&self, root: &Sysroot, members: &mut BTreeSet<u32>) {
        let listed = root.read(self.folder.join("cgroup.procs")).unwrap_or_default();
        // A process outside our pid namespace is listed as 0.
        members
            .extend(listed.lines().filter_map(|pid| pid.parse::<u32>().ok()).filter(|&it| it != 0));
        self.children(root).iter().for_each(|child| child.collect(root, members));
    }
}

/// Some processes with their descendants, and whatever is in some cgroups.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub pids: Vec<u32>,
    pub cgroups: Vec<Cgroup>,
}

impl Selection {
    pub fn of_process(pid: u32) -> Self {
        Self { pids: vec![pid], cgroups: Vec::new() }
    }

    /// Returns the selected process, if one process and nothing else was selected.
    pub fn only_process(&self) -> Option<u32> {
        self.pids.first().copied().filter(|_| self.pids.len() == 1 && self.cgroups.is_empty())
    }

    pub fn in_families(&self, root: &Sysroot) -> BTreeSet<u32> {
        self.pids.iter().flat_map(|&pid| processes::family(root, pid)).collect()
    }

    pub fn in_cgroups(&self, root: &Sysroot) -> BTreeSet<u32> {
        let mut members = BTreeSet::new();
        self.cgroups.iter().for_each(|cgroup| cgroup.collect(root, &mut members));
        members
    }

    /// Returns a test of whether a process is selected now.
    pub fn membership<'a>(&'a self, root: &'a Sysroot) -> impl Fn(u32) -> bool + 'a {
        let in_cgroups = self.in_cgroups(root);
        move |pid| {
            in_cgroups.contains(&pid)
                || self.pids.iter().any(|&head| processes::is_in_family(root, pid, head))
        }
    }

    /// Whether nothing is left to watch. A cgroup may fill again, as when its service restarts.
    pub fn has_ended(&self, root: &Sysroot) -> bool {
        self.cgroups.is_empty()
            && self.pids.iter().all(|&pid| processes::running(root, pid).is_none())
    }

    /// Fails if a cgroup has no process that can be seen from here, since it would look idle.
    pub fn require_members(&self, root: &Sysroot) -> Result<()> {
        for cgroup in &self.cgroups {
            let mut members = BTreeSet::new();
            cgroup.collect(root, &mut members);
            let path = cgroup.path.display();
            ensure!(!members.is_empty(), "the cgroup {path} has no process in this pid namespace");
        }
        Ok(())
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pids = self.pids.iter().map(|pid| format!("process {pid}"));
        let cgroups = self.cgroups.iter().map(|it| format!("cgroup {}", it.path.display()));
        f.write_str(&pids.chain(cgroups).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    const FILES: [(&str, &str); 9] = [
        (
            "proc/self/mountinfo",
            "2 0 0:2 / /cg/cpu rw - cgroup cgroup rw,cpu\n1 0 0:1 / /cg/v2 rw - cgroup2 none rw\n",
        ),
        ("cg/v2/cgroup.procs", "1\n"),
        ("cg/v2/system.slice/db.service/cgroup.procs", "7\n0\n"),
        ("cg/v2/system.slice/db.service/worker/cgroup.procs", "8\n"),
        ("cg/v2/user.slice/user-1.slice/db.service/cgroup.procs", "9\n"),
        ("cg/v2/a.slice/twin.scope/cgroup.procs", ""),
        ("cg/v2/b.slice/twin.scope/cgroup.procs", ""),
        ("cg/cpu/cgroup.procs", "1\n"),
        ("cg/cpu/old/cgroup.procs", "5\n"),
    ];

    #[test]
    fn a_cgroup_is_found_however_it_is_typed() {
        let (_dir, root) = fake(&FILES);
        let members = |cgroup: Result<Cgroup>| {
            Vec::from_iter(
                Selection { pids: vec![], cgroups: vec![cgroup.unwrap()] }.in_cgroups(&root),
            )
        };
        for typed in [
            "/system.slice/db.service",
            "system.slice/db.service/",
            "/cg/v2/system.slice/db.service",
        ] {
            assert_eq!(members(Cgroup::find(&root, typed.as_ref())), [7, 8], "{typed}");
        }
        assert_eq!(members(Cgroup::find(&root, "/old".as_ref())), [5]);
        assert_eq!(["db", "db.service"].map(|it| members(Cgroup::of_unit(&root, it))), [[7, 8]; 2]);
    }

    #[test]
    fn what_cannot_be_watched_is_refused_with_its_cause() {
        let (_dir, root) = fake(&FILES);
        let empty = Cgroup::find(&root, "a.slice/twin.scope".as_ref()).unwrap();
        for (error, cause) in [
            (Cgroup::find(&root, "/none".as_ref()).err(), "there is no cgroup /none"),
            (Cgroup::of_unit(&root, "web").err(), "web.service is not running"),
            (Cgroup::of_unit(&root, "twin.scope").err(), "choose one with --cgroup"),
            (
                Selection { pids: vec![], cgroups: vec![empty] }.require_members(&root).err(),
                "no process",
            ),
        ] {
            assert!(error.unwrap().to_string().contains(cause), "{cause}");
        }
    }
}
