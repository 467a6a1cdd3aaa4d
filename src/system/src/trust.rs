// SPDX-License-Identifier: MIT
//! Keeps another user from planting or redirecting what locktune loads, runs or writes.

use std::fs::{DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{Uid, geteuid};
use tempfile::TempDir;

/// Returns `path` with symbolic links resolved. Fails if a user other than root and this one can
/// change the file, or any folder or link that leads to it.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    resolve_for(path, geteuid())
}

/// Does the same as [`resolve`], but trusts only root. Use it for what the kernel or root will run,
/// because this process may have capabilities that the user's other processes lack.
pub fn resolve_for_root(path: &Path) -> Result<PathBuf> {
    resolve_for(path, Uid::ROOT)
}

fn resolve_for(path: &Path, user: Uid) -> Result<PathBuf> {
    // This also fails for links that form a loop.
    let real = path.canonicalize()?;
    check_path(&path::absolute(path)?, &real, user)?;
    Ok(real)
}

/// Checks that only root and `user` can change each component of `path`, and of the target of each
/// symbolic link in it. `end` is the fully resolved path.
fn check_path(path: &Path, end: &Path, user: Uid) -> Result<()> {
    // Drop any trailing slash, with which a link would be followed and not checked.
    for part in path.components().collect::<PathBuf>().ancestors() {
        let found = part.symlink_metadata()?;
        // In a sticky folder such as /tmp, others can add entries but cannot replace ours.
        let protects_entries =
            found.mode() & 0o1000 != 0 && found.is_dir() && part.canonicalize()? != end;
        let is_closed = found.mode() & 0o022 == 0 || found.is_symlink() || protects_entries;
        ensure!(
            is_closed && [0, user.as_raw()].contains(&found.uid()),
            "another user can change {}, so it is not trusted",
            part.display()
        );
        if let Some(folder) = part.parent().filter(|_| found.is_symlink()) {
            check_path(&folder.join(part.read_link()?), end, user)?;
        }
    }
    Ok(())
}

/// Creates the folder `path` if it is missing, and then checks and resolves it with [`resolve`].
pub fn folder(path: &Path) -> Result<PathBuf> {
    (DirBuilder::new().recursive(true).mode(0o755).create(path))
        .with_context(|| format!("cannot create {}", path.display()))?;
    resolve(path)
}

/// Creates a temporary folder in `parent` that no other user can enter.
pub fn scratch_in(parent: &Path) -> io::Result<TempDir> {
    let closed = Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("locktune-").permissions(closed).tempdir_in(parent)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{lchown, symlink};

    use super::*;

    #[test]
    fn every_component_of_a_path_must_be_closed_to_others() {
        let dir = tempfile::tempdir().unwrap();
        let [outer, link] = ["outer", "link"].map(|name| dir.path().join(name));
        let inner = folder(&outer.join("inner")).unwrap();
        symlink(&inner, &link).unwrap();
        let trusted = |mode| {
            fs::set_permissions(&outer, Permissions::from_mode(mode)).unwrap();
            [&outer, &inner, &link].map(|path| resolve(path).is_ok())
        };
        assert_eq!(trusted(0o775), [false; 3]);
        assert_eq!(trusted(0o1777), [false, true, true]);
        assert_eq!(trusted(0o755), [true; 3]);
        // Only root can give a file away.
        if lchown(&link, Some(65534), None).is_ok() && geteuid().is_root() {
            assert_eq!(trusted(0o755), [true, true, false]);
            assert!(resolve_for(&link, Uid::from_raw(65534)).is_ok());
            assert!(resolve_for_root(&link).is_err());
        }
    }

    #[test]
    fn a_link_between_two_others_is_checked_too() {
        let dir = tempfile::tempdir().unwrap();
        let [end, between] = ["end", "between"].map(|name| folder(&dir.path().join(name)).unwrap());
        let first = dir.path().join("first");
        symlink("../end", between.join("second")).unwrap();
        symlink("between/second/", &first).unwrap();
        assert_eq!(resolve(&first).unwrap(), end);
        fs::set_permissions(&between, Permissions::from_mode(0o777)).unwrap();
        assert!(resolve(&first).unwrap_err().to_string().contains("between"));
    }
}
