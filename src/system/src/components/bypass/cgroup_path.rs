// SPDX-License-Identifier: MIT
//! Turns the `cgroup` of a `[[bypass]]` table into the path that the module gets.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use locktune_core::cgroup;

use crate::machine::{Sysroot, cgroups};

const USUAL_MOUNT: &str = "/sys/fs/cgroup";

/// Returns the cgroup's path as the kernel writes it in `/proc/PID/cgroup`. `given` is either such
/// a path or the cgroup's folder in the file system.
pub fn resolve(root: &Sysroot, given: &str) -> Result<String> {
    let mounts = cgroups::mounts(root);
    let inside = mounts.iter().filter_map(|mount| {
        Path::new(given).strip_prefix(&mount.point).ok().map(|rest| (mount, rest))
    });
    let path = match inside.min_by_key(|(_, rest)| rest.as_os_str().len()) {
        Some((mount, rest)) if mount.is_version_2() => mount.top.join(rest),
        Some(_) => bail!("{given} is a cgroup of version 1; name one of version 2, or users"),
        None => Path::new("/")
            .join(Path::new(given).strip_prefix(USUAL_MOUNT).unwrap_or(given.as_ref())),
    };
    let path = path.components().collect::<PathBuf>().to_string_lossy().into_owned();
    cgroup::check_path(&path).map(|()| path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    const UNIFIED: &str = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw";
    const HYBRID: &str = "30 24 0:26 / /sys/fs/cgroup ro - tmpfs tmpfs ro\n\
                          31 30 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
                          32 30 0:28 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory";
    const PART: &str = r"30 24 0:26 /a\040b /mnt/my\040tree rw - cgroup2 none rw";

    #[test]
    fn a_folder_or_a_path_becomes_the_kernels_path() {
        for (mounts, given, wanted) in [
            (UNIFIED, "/system.slice//./x.service/", Ok("/system.slice/x.service")),
            (UNIFIED, r"/sys/fs/cgroup/a\x2db.slice", Ok(r"/a\x2db.slice")),
            (UNIFIED, "/sys/fs/cgroup", Ok("/")),
            (UNIFIED, "/sys/fs/cgroups", Ok("/sys/fs/cgroups")),
            (HYBRID, "/sys/fs/cgroup/unified/a", Ok("/a")),
            (HYBRID, "/sys/fs/cgroup/a", Ok("/a")),
            (HYBRID, "/sys/fs/cgroup/memory/a", Err("version 1")),
            (PART, "/mnt/my tree/c", Ok("/a b/c")),
            ("", "/sys/fs/cgroup/a", Ok("/a")),
        ] {
            let (_dir, root) = fake(&[("proc/self/mountinfo", mounts)]);
            match (resolve(&root, given), wanted) {
                (Ok(found), Ok(wanted)) => assert_eq!(found, wanted),
                (Err(error), Err(cause)) => assert!(error.to_string().contains(cause), "{error}"),
                (found, _) => panic!("{given}: {found:?}"),
            }
        }
    }
}
