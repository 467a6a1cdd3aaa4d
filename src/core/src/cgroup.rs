// SPDX-License-Identifier: MIT
//! The paths of cgroups, as `/proc/PID/cgroup` and plans give them.

use std::path::{Component, Path};

use anyhow::{Result, ensure};

use crate::c_constants::UB_CGROUP_BYTES;

/// Fails unless `path` is a valid cgroup path for a plan. It does not check that the cgroup exists.
pub fn check_path(path: &str) -> Result<()> {
    ensure!(
        path.len() < UB_CGROUP_BYTES as usize,
        "a cgroup's path has at most {} bytes",
        UB_CGROUP_BYTES - 1
    );
    ensure!(
        path.starts_with('/'),
        "the cgroup {path:?} is not a whole path, such as \"/system.slice/redis.service\""
    );
    let climbs = Path::new(path).components().any(|part| part == Component::ParentDir);
    ensure!(
        !climbs && !path.contains(['\0', '\n']),
        "the cgroup {path:?} has \"..\", a newline or a NUL in it"
    );
    Ok(())
}

/// Whether the cgroup `inner` is `outer` or one of its descendants.
pub fn contains(outer: &str, inner: &str) -> bool {
    Path::new(inner).starts_with(outer)
}

/// Returns the deepest cgroup that contains both of the given ones.
pub fn common_ancestor(one: &str, other: &str) -> String {
    let shared = Path::new(one).ancestors().find(|outer| Path::new(other).starts_with(outer));
    shared.and_then(Path::to_str).unwrap_or("/").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_compared_by_whole_names() {
        assert!(contains("/a", "/a/b") && contains("/", "/a") && !contains("/a", "/ab"));
        assert_eq!([common_ancestor("/a/b", "/a/bc/d"), common_ancestor("/a", "/b")], ["/a", "/"]);
    }
}
