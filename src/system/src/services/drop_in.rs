// SPDX-License-Identifier: MIT
//! The files that locktune adds to systemd's configuration for a service.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::components::pthread::service_environment as environment;
use crate::files;
use crate::machine::Sysroot;
use crate::persist::unit::{STAMP, text_for_this_binary};

const LASTING: &str = "etc/systemd/system";
const UNTIL_REBOOT: &str = "run/systemd/system";
/// Drop-ins are read in the order of their names. This one comes late, so that no other resets it.
const NAME: &str = "zz-locktune.conf";
const HELPER: &str = "locktune-prepare";

fn path(root: &Sysroot, folder: &str, unit: &str) -> PathBuf {
    root.path(format!("{folder}/{unit}.d/{NAME}"))
}

fn helper_path(root: &Sysroot) -> PathBuf {
    root.path(format!("{LASTING}/{HELPER}@.service"))
}

/// Returns the units that have a drop-in of ours.
pub fn units(root: &Sysroot) -> BTreeSet<String> {
    let in_folder = |folder| {
        let units =
            root.list(folder).into_iter().filter_map(|it| Some(it.strip_suffix(".d")?.to_owned()));
        units.filter(move |unit| path(root, folder, unit).exists())
    };
    in_folder(LASTING).chain(in_folder(UNTIL_REBOOT)).collect()
}

pub fn exist(root: &Sysroot) -> bool {
    helper_path(root).exists() || !units(root).is_empty()
}

pub fn is_lasting(root: &Sysroot, unit: &str) -> bool {
    path(root, LASTING, unit).exists()
}

fn write_with(root: &Sysroot, folder: &str, unit: &str, dependencies: &str) -> Result<()> {
    let variables = Path::new("/").join(environment::relative_path(unit));
    let text =
        format!("{STAMP}{dependencies}[Service]\nEnvironmentFile=-{}\n", variables.display());
    let path = path(root, folder, unit);
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    files::write(&path, text.as_bytes())
}

/// Writes the drop-in that has the helper run before each start.
pub fn write(root: &Sysroot, unit: &str) -> Result<()> {
    let helper = format!("{HELPER}@{unit}.service");
    write_with(root, LASTING, unit, &format!("[Unit]\nWants={helper}\nAfter={helper}\n\n"))
}

/// Writes a drop-in for one start, whose environment file the caller writes.
pub fn write_for_trial(root: &Sysroot, unit: &str) -> Result<()> {
    write_with(root, UNTIL_REBOOT, unit, "")
}

/// Removes both kinds of drop-in.
pub fn remove(root: &Sysroot, unit: &str) -> Result<()> {
    for path in [LASTING, UNTIL_REBOOT].map(|folder| path(root, folder, unit)) {
        if files::remove(&path)? {
            // This fails, as it should, if the folder holds the administrator's drop-ins too.
            let _ = path.parent().map(fs::remove_dir);
        }
    }
    Ok(())
}

pub fn helper_text() -> Result<String> {
    text_for_this_binary(checkout_file!("packaging/locktune-prepare@.service"))
}

pub fn write_helper(root: &Sysroot, text: &str) -> Result<()> {
    files::write(&helper_path(root), text.as_bytes())
}

pub fn remove_helper(root: &Sysroot) -> Result<()> {
    files::remove(&helper_path(root)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    #[test]
    fn only_our_own_files_come_and_go() {
        let (_dir, root) = fake(&[("etc/systemd/system/a.service.d/override.conf", "[Service]")]);
        for unit in ["a.service", "b@1.service"] {
            write(&root, unit).unwrap();
        }
        write_for_trial(&root, "c.service").unwrap();
        let text = root.read("etc/systemd/system/b@1.service.d/zz-locktune.conf").unwrap();
        assert!(text.contains("\nWants=locktune-prepare@b@1.service.service\n"), "{text}");
        assert!(text.ends_with("\nEnvironmentFile=-/run/locktune/b@1.service.env"), "{text}");

        assert_eq!(units(&root).len(), 3);
        units(&root).iter().for_each(|unit| remove(&root, unit).unwrap());
        assert!(!exist(&root));
        assert_eq!([root.list(LASTING), root.list(UNTIL_REBOOT)].concat(), ["a.service.d"]);
    }
}
