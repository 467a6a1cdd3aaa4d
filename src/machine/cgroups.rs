// SPDX-License-Identifier: MIT
//! Where cgroups are mounted, and which one a process is in. A cgroup's path is as
//! `/proc/PID/cgroup` gives it.

use std::path::{Path, PathBuf};

use super::{Sysroot, unescape};

/// A mounted cgroup file system.
pub struct Mount {
    pub point: PathBuf,
    /// The cgroup that is seen at `point`. In a container that may not be the root.
    pub top: PathBuf,
    /// The mount's options, which name its controllers, if it is of version 1.
    pub version_1_options: Option<String>,
}

impl Mount {
    pub fn is_version_2(&self) -> bool {
        self.version_1_options.is_none()
    }

    /// The cgroup's folder below the sysroot, if this mount shows it.
    pub fn folder_of(&self, cgroup: &Path) -> Option<PathBuf> {
        Some(self.point.strip_prefix("/").ok()?.join(cgroup.strip_prefix(&self.top).ok()?))
    }
}

pub fn mounts(root: &Sysroot) -> Vec<Mount> {
    let mount = |line: &str| {
        let (place, file_system) = line.split_once(" - ")?;
        let version_1_options = match file_system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] => Some(options.to_owned()),
            ["cgroup2", ..] => None,
            _ => return None,
        };
        let mut paths = place.split(' ').skip(3).map(unescape);
        Some(Mount { top: paths.next()?, point: paths.next()?, version_1_options })
    };
    root.read("proc/self/mountinfo").unwrap_or_default().lines().filter_map(mount).collect()
}

/// Whether a cgroup of version 2 exists, or `None` if no mount would show it.
pub fn exists(root: &Sysroot, path: &str) -> Option<bool> {
    let mut unified = mounts(root).into_iter().filter(Mount::is_version_2);
    unified.find_map(|mount| Some(root.path(mount.folder_of(path.as_ref())?).is_dir()))
}

/// A process's cgroup of version 2, or `None` if the process has gone.
pub fn of_process(root: &Sysroot, pid: u32) -> Option<String> {
    let lines = root.read(format!("proc/{pid}/cgroup")).ok()?;
    // The line is left out until version 2 has been mounted, and all are in its root until then.
    Some(lines.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/").into())
}

/// Whether `inner` is `outer`, or below it.
pub fn contains(outer: &str, inner: &str) -> bool {
    Path::new(inner).starts_with(outer)
}

/// The lowest cgroup that contains both.
pub fn around(one: &str, other: &str) -> String {
    let shared = Path::new(one).ancestors().find(|outer| Path::new(other).starts_with(outer));
    shared.and_then(Path::to_str).unwrap_or("/").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fake;

    #[test]
    fn a_cgroup_that_no_mount_shows_is_not_called_missing() {
        let part = r"30 24 0:26 /a\040b /mnt/my\040tree rw - cgroup2 none rw";
        let (_dir, root) = fake(&[("proc/self/mountinfo", part), ("mnt/my tree/c/file", "")]);
        let found = ["/a b/c", "/a b/d", "/c"].map(|path| exists(&root, path));
        assert_eq!(found, [Some(true), Some(false), None]);
    }

    #[test]
    fn paths_are_compared_by_whole_names() {
        assert!(contains("/a", "/a/b") && contains("/", "/a") && !contains("/a", "/ab"));
        assert_eq!([around("/a/b", "/a/bc/d"), around("/a", "/b")], ["/a", "/"]);
    }
}
