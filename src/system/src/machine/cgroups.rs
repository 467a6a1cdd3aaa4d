// SPDX-License-Identifier: MIT
//! Where cgroups are mounted, and which one a process is in. A cgroup's path is as
//! `/proc/PID/cgroup` gives it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use procfs_core::process::{MountInfo, MountInfos};
use procfs_core::{ProcessCGroup, ProcessCGroups};

use super::{Sysroot, unescape};

/// A mounted cgroup file system.
pub struct Mount {
    pub point: PathBuf,
    /// The cgroup that appears at `point`. In a container it may not be the root cgroup.
    pub top: PathBuf,
    /// The mount's options, which name its controllers, or `None` for a mount of version 2.
    pub version_1_options: Option<Vec<String>>,
}

impl Mount {
    pub fn is_version_2(&self) -> bool {
        self.version_1_options.is_none()
    }

    /// Returns the cgroup's folder relative to the sysroot, if this mount shows it.
    pub fn folder_of(&self, cgroup: &Path) -> Option<PathBuf> {
        Some(self.point.strip_prefix("/").ok()?.join(cgroup.strip_prefix(&self.top).ok()?))
    }
}

pub fn mounts(root: &Sysroot) -> Vec<Mount> {
    let mount = |info: MountInfo| {
        let version_1_options = match &*info.fs_type {
            "cgroup" => Some(info.super_options.into_keys().collect()),
            "cgroup2" => None,
            _ => return None,
        };
        let (top, point) = (unescape(&info.root), unescape(info.mount_point.to_str()?));
        Some(Mount { top, point, version_1_options })
    };
    let all = root.parse::<MountInfos>("proc/self/mountinfo");
    all.into_iter().flatten().filter_map(mount).collect()
}

/// Whether a cgroup of version 2 exists, or `None` if no mount would show it.
pub fn exists(root: &Sysroot, path: &str) -> Option<bool> {
    let mut unified = mounts(root).into_iter().filter(Mount::is_version_2);
    unified.find_map(|mount| Some(root.path(mount.folder_of(path.as_ref())?).is_dir()))
}

/// Returns a process's cgroup of version 2, or `None` if the process has gone.
pub fn of_process(root: &Sysroot, process: impl Display) -> Option<String> {
    let unified = memberships(root, process)?.into_iter().find(|group| group.hierarchy == 0);
    // The kernel omits the line until version 2 has been mounted. Until then every process is in
    // the root cgroup.
    Some(unified.map_or("/".into(), |group| group.pathname))
}

/// Returns a process's cgroup in the version 1 hierarchy that has this controller, if there is one.
pub fn of_controller(root: &Sysroot, process: impl Display, controller: &str) -> Option<String> {
    let mut groups = memberships(root, process)?.into_iter();
    Some(groups.find(|group| group.controllers.iter().any(|name| name == controller))?.pathname)
}

fn memberships(root: &Sysroot, process: impl Display) -> Option<Vec<ProcessCGroup>> {
    Some(root.parse::<ProcessCGroups>(format!("proc/{process}/cgroup")).ok()?.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    #[test]
    fn a_cgroup_that_no_mount_shows_is_not_called_missing() {
        let part = r"30 24 0:26 /a\040b /mnt/my\040tree rw - cgroup2 none rw";
        let (_dir, root) = fake(&[("proc/self/mountinfo", part), ("mnt/my tree/c/file", "")]);
        let found = ["/a b/c", "/a b/d", "/c"].map(|path| exists(&root, path));
        assert_eq!(found, [Some(true), Some(false), None]);
    }
}
