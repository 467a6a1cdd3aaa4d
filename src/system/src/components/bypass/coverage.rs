// SPDX-License-Identifier: MIT
//! Which processes of a planned executable are bypassed. The module makes that decision, in
//! `kernel/bypass/executables.c`. This file builds the conditions that the module is given, and
//! explains them to the user.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use locktune_core::cgroup;
use locktune_core::plan::Bypass;
use locktune_core::users;
use serde::{Deserialize, Serialize};

use super::cgroup_path;
use crate::machine::users::{uid_of, user_of};
use crate::machine::{Sysroot, cgroups, processes};

const ROOT: u32 = 0;

/// The conditions on users and cgroup under which a task is bypassed. A task must meet both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Coverage {
    /// The allowed uids. Each of the task's uids must be one of these; an empty set allows any
    /// user.
    pub users: BTreeSet<u32>,
    /// The cgroup that the task must be in or below, or `None` for any cgroup.
    pub cgroup: Option<String>,
    /// Whether the task may have a seccomp filter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seccomp: bool,
}

impl Default for Coverage {
    /// By default, only root's processes are covered.
    fn default() -> Self {
        Self { users: [ROOT].into(), cgroup: None, seccomp: false }
    }
}

impl Coverage {
    /// Resolves a `[[bypass]]` table on this machine.
    pub fn resolve(root: &Sysroot, table: &Bypass) -> Result<Self> {
        let (users, cgroup) = (table.users.as_deref(), table.cgroup.as_deref());
        if users.is_none() && cgroup.is_none() {
            return Ok(Self::default());
        }
        users.map(users::check).transpose()?;
        Ok(Self {
            users: users.into_iter().flatten().map(uid_of).collect::<Result<_>>()?,
            cgroup: cgroup.map(|given| cgroup_path::resolve(root, given)).transpose()?,
            seccomp: table.seccomp,
        })
    }

    pub fn covers(&self, process: &Identity) -> bool {
        let is_listed =
            |uid: &u32| self.users.contains(uid) && !(*uid == ROOT && process.in_user_namespace);
        (self.users.is_empty() || process.users.iter().all(is_listed))
            && self.cgroup.as_ref().is_none_or(|outer| cgroup::contains(outer, &process.cgroup))
    }
}

fn names(uids: &BTreeSet<u32>) -> String {
    users::list(&uids.iter().copied().map(user_of).collect::<Vec<_>>())
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let users = if self.users.is_empty() { "any user".into() } else { names(&self.users) };
        write!(f, "the processes of {users}")?;
        self.cgroup.iter().try_for_each(|cgroup| write!(f, " in the cgroup {cgroup}"))?;
        f.write_str(if self.seccomp { ", also under seccomp" } else { "" })
    }
}

/// The properties of a running process that decide whether it is covered.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The process's real, effective, saved and file system uids.
    pub users: BTreeSet<u32>,
    pub cgroup: String,
    /// Whether the process is in a different user namespace from ours.
    pub in_user_namespace: bool,
}

impl Identity {
    /// Reads the identity of process `pid`. Returns `None` if the process has gone.
    pub fn of(root: &Sysroot, pid: u32) -> Option<Self> {
        let status = processes::status(root, pid)?;
        let namespace = |of: &str| root.path(format!("proc/{of}/ns/user")).read_link().ok();
        Some(Self {
            users: [status.ruid, status.euid, status.suid, status.fuid].into(),
            cgroup: cgroups::of_process(root, pid)?,
            in_user_namespace: namespace(&pid.to_string()) != namespace("self"),
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = if self.in_user_namespace { ", in a user namespace," } else { "" };
        write!(f, "{}{namespace} in the cgroup {}", names(&self.users), self.cgroup)
    }
}

/// An executable that a plan bypasses, with the conditions that its processes must meet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Planned {
    pub path: PathBuf,
    pub coverage: Coverage,
}

impl Planned {
    /// Plans to bypass root's processes of the executable at `path`.
    pub fn for_root(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), coverage: Coverage::default() }
    }

    /// Returns warnings if fewer processes are bypassed than the plan's author is likely to expect.
    pub fn warnings(&self, root: &Sysroot) -> impl Iterator<Item = String> + use<> {
        self.missing_cgroup(root).into_iter().chain(self.left_out(root))
    }

    fn missing_cgroup(&self, root: &Sysroot) -> Option<String> {
        let (path, cgroup) = (self.path.display(), self.coverage.cgroup.as_ref()?);
        let problem = match cgroups::exists(root, cgroup) {
            Some(true) => return None,
            Some(false) => "which does not exist now; its processes are covered once it does",
            None => "and no mounted cgroup file system of version 2 shows that",
        };
        Some(format!("{path} is bypassed only in the cgroup {cgroup}, {problem}"))
    }

    /// Returns a warning that names a running process of the executable that is not covered.
    ///
    /// The purpose of `users` and `cgroup` is to leave some processes out, so a plan that sets them
    /// gets the warning only if no running process is covered.
    fn left_out(&self, root: &Sysroot) -> Option<String> {
        let file = self.path.canonicalize().ok()?;
        let runs_it = |pid: &u32| {
            root.path(format!("proc/{pid}/exe")).read_link().is_ok_and(|found| found == file)
        };
        let running = root.numbered("proc", "").into_iter().filter(runs_it);
        let (covered, left): (Vec<_>, Vec<_>) = running
            .filter_map(|pid| Some((pid, Identity::of(root, pid)?)))
            .partition(|(_, process)| self.coverage.covers(process));
        let (pid, process) = left.first()?;
        (covered.is_empty() || self.coverage == Coverage::default()).then(|| {
            format!(
                "{} is bypassed only for {}, so pid {pid} stays native: it runs as {process}; to \
                 cover it, set `users` or `cgroup` in its [[bypass]] table",
                self.path.display(),
                self.coverage
            )
        })
    }
}

/// Parses the JSON form in which the translator service receives each executable as an argument.
impl FromStr for Planned {
    type Err = serde_json::Error;

    fn from_str(argument: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(argument)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use locktune_core::users::User;

    use super::*;
    use crate::testing::fake;

    fn coverage(users: &[u32], cgroup: Option<&str>) -> Coverage {
        let users = users.iter().copied().collect();
        Coverage { users, cgroup: cgroup.map(Into::into), seccomp: false }
    }

    #[test]
    fn a_table_that_names_nobody_covers_root_alone() {
        let (_dir, root) = fake(&[]);
        let resolve = |users: Option<&[User]>, cgroup: Option<&str>| {
            let (users, cgroup) = (users.map(Vec::from), cgroup.map(Into::into));
            Coverage::resolve(&root, &Bypass { users, cgroup, ..Bypass::default() })
        };
        let users = [User::Name("root".into()), User::Name("3999999".into()), User::Id(0)];
        assert_eq!(resolve(None, None).unwrap(), coverage(&[0], None));
        assert_eq!(resolve(None, Some("/a/")).unwrap(), coverage(&[], Some("/a")));
        assert_eq!(
            resolve(Some(&users), Some("/sys/fs/cgroup/a")).unwrap().to_string(),
            "the processes of root, uid 3999999 in the cgroup /a"
        );
        assert!(resolve(Some(&[]), Some("/a")).is_err());
    }

    #[test]
    fn a_running_process_that_is_left_out_by_surprise_is_named() {
        let (_dir, root) = fake(&[
            ("server", ""),
            ("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 none rw"),
            ("cg/a/b/file", ""),
            ("proc/7/status", &locktune_fixtures::process_status(7, "Uid:\t0\t0\t0\t0")),
            ("proc/7/cgroup", "1:cpu:/x\n0::/a"),
            (
                "proc/8/status",
                &locktune_fixtures::process_status(8, "Uid:\t0\t3999999\t0\t3999999"),
            ),
            ("proc/8/cgroup", "0::/a/b"),
        ]);
        let path = root.path("server").canonicalize().unwrap();
        for link in ["proc/7/exe", "proc/8/exe"] {
            symlink(&path, root.path(link)).unwrap();
        }
        for (coverage, wanted) in [
            (coverage(&[0], None), &["pid 8 stays native: it runs as root, uid 3999999 in"][..]),
            (coverage(&[0, 3_999_999], None), &[]),
            (coverage(&[3_999_999], None), &["pid 7 stays native"]),
            (coverage(&[], Some("/a/b")), &[]),
            (coverage(&[], Some("/c")), &["does not exist now", "pid 7 stays native"]),
        ] {
            let found: Vec<_> = Planned { path: path.clone(), coverage }.warnings(&root).collect();
            assert_eq!(found.len(), wanted.len(), "{found:?}");
            assert!(found.iter().zip(wanted).all(|(said, part)| said.contains(part)), "{found:?}");
        }
    }
}
