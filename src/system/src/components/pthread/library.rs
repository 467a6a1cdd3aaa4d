// SPDX-License-Identifier: MIT
//! Puts the embedded library where the dynamic linker can load it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

use crate::check::{architecture, require};
use crate::machine::glibc;
use crate::{cache, trust};

/// The compiled preload library.
pub const BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/liblocktune.so"));
/// The same for a glibc before 2.34, whose functions lie in several libraries.
const BYTES_FOR_SPLIT_GLIBC: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/liblocktune-split-glibc.so"));
pub const VARIABLE: &str = "LD_PRELOAD";
/// The start of the unpacked library's file name.
pub const PREFIX: &str = "liblocktune-";
const SEPARATORS: &[u8] = b" :";

/// Writes the library to disk unless it is there already, and returns its path. It goes in `cache`
/// or, if that folder is unsuitable, in a temporary folder.
pub fn unpack(cache: &Path) -> Result<PathBuf> {
    require([architecture()])?;
    let own = format!("locktune-{}", geteuid().as_raw());
    unpack_in_first(&[cache.into(), env::temp_dir().join(&own), Path::new("/var/tmp").join(&own)])
}

fn unpack_in_first(folders: &[PathBuf]) -> Result<PathBuf> {
    let mut problems = Vec::new();
    for folder in folders {
        match unpack_in(folder) {
            Ok(library) => return Ok(library),
            Err(error) => problems.push(format!("{}: {error:#}", folder.display())),
        }
    }
    bail!("no folder can hold the library (fix: set LOCKTUNE_CACHE_DIR): {}", problems.join("; "))
}

/// Does the same in this one folder. A service may have temporary folders of its own.
pub fn unpack_in(folder: &Path) -> Result<PathBuf> {
    if !folder.exists() {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        // The mode must not depend on the umask, since a server's children may run as another user.
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    let folder = trust::resolve(folder)?;
    check_loadable(&folder)?;

    let bytes = if glibc::version() < [2, 34] { BYTES_FOR_SPLIT_GLIBC } else { BYTES };
    let library = folder.join(format!("{PREFIX}{}.so", cache::fingerprint([bytes])));
    if !fs::read(&library).is_ok_and(|found| found == bytes) {
        // Replace the file by a rename, because running programs have the old file mapped.
        let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
        draft.write_all(bytes)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(&library)?;
    }
    Ok(library)
}

/// Fails if the dynamic linker would skip a library at or under `path` and run the program without
/// it.
pub fn check_loadable(path: &Path) -> Result<()> {
    ensure!(
        !path.as_os_str().as_bytes().iter().any(|byte| SEPARATORS.contains(byte) || *byte == b'$'),
        "{VARIABLE} cannot carry a path with a space, colon or dollar sign"
    );
    ensure!(!statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    Ok(())
}

/// Returns a value for `LD_PRELOAD`: `inherited` without the library of any outer locktune,
/// followed by `library`. Ours goes last because a sanitizer's runtime has to be first.
pub fn preload_list(inherited: &OsStr, library: Option<&Path>) -> OsString {
    let is_ours = |entry: &OsStr| {
        let name = Path::new(entry).file_name().unwrap_or_default();
        name.as_bytes().starts_with(PREFIX.as_bytes())
    };
    let entries = inherited.as_bytes().split(|byte| SEPARATORS.contains(byte));
    let kept = entries.map(OsStr::from_bytes).filter(|entry| !entry.is_empty() && !is_ours(entry));
    kept.chain(library.map(Path::as_os_str)).collect::<Vec<_>>().join(":".as_ref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unfit_folders_are_passed_over_and_damage_is_repaired() {
        let dir = tempfile::tempdir().unwrap();
        let folders = ["a b", "a:b", "open", "good"].map(|name| dir.path().join(name));
        fs::create_dir(&folders[2]).unwrap();
        fs::set_permissions(&folders[2], Permissions::from_mode(0o777)).unwrap();
        let error = unpack_in_first(&folders[..3]).unwrap_err().to_string();
        assert!(error.contains("space, colon") && error.contains("another user"), "{error}");

        let library = unpack_in_first(&folders).unwrap();
        assert!(library.parent().unwrap().ends_with("good"));
        fs::write(&library, "damaged").unwrap();
        assert_eq!(unpack_in_first(&folders).unwrap(), library);
        assert!(fs::read(&library).unwrap() == BYTES);
        assert_eq!(library.metadata().unwrap().permissions().mode() & 0o777, 0o644);
    }

    #[test]
    fn other_libraries_stay_and_an_outer_locktunes_goes() {
        let inherited = OsStr::new("a.so /x/liblocktune-01.so::/b.so");
        assert_eq!(preload_list(inherited, Some(Path::new("/new.so"))), "a.so:/b.so:/new.so");
        assert_eq!(preload_list(inherited, None), "a.so:/b.so");
    }
}
