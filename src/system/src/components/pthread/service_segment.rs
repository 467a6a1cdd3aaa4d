// SPDX-License-Identifier: MIT
//! The segment of a systemd service.
//!
//! It is made before the service starts, when a dynamic user has no uid yet, and a daemon may change
//! its user later. So anyone may open the file who knows its name, and only the service learns that:
//! the name is random, and lies in a folder that only root can list.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::layout::{FILTERS_UNCOUNTED, Settings};
use super::segment::{self, Segment, Setup};
use crate::machine::Machine;

/// The start of the folder's name, which has the form `locktune-service-RANDOM-UNIT`.
const PREFIX: &str = "locktune-service-";
const SECRET_CHARACTERS: usize = 32;
/// The owner of the file if the service does not start as root. The library then keeps out of the
/// helpers that systemd runs as root for it.
const NOBODY: u32 = 65534;

/// What a segment must say of a service, whose limits are not those of the process that makes it.
pub struct Traits<'a> {
    pub unit: &'a str,
    pub starts_as_root: bool,
    pub usable_cpus: usize,
    pub quota_cpus: Option<f64>,
}

/// Returns a name that cannot be guessed. The generator behind temporary names makes no such promise.
fn secret() -> Result<String> {
    let mut bytes = [0; SECRET_CHARACTERS / 2];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// Creates the segment. It is removed on drop, unless it is kept.
pub fn create(machine: &Machine, setup: &Setup, traits: &Traits) -> Result<Segment> {
    let settings = Settings {
        pid: 0,
        started: 0,
        stderr_device: 0,
        stderr_inode: 0,
        filters: FILTERS_UNCOUNTED,
        // A service's wrappers and helpers lack its locks, and must not each say so.
        name_warnings: u32::MAX,
        usable_cpus: traits.usable_cpus as u32,
        quota_millicpus: traits.quota_cpus.map_or(0, |cpus| (cpus * 1e3).ceil() as u32),
        ..segment::settings(machine, setup)?
    };
    let folder = (tempfile::Builder::new().prefix(PREFIX).suffix(&format!("-{}", traits.unit)))
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(machine.segments.canonicalize()?)?;
    let segment = Segment::create_in(folder.path(), &secret()?, settings, setup)?;
    fs::set_permissions(&segment.path, Permissions::from_mode(0o666))?;
    chown(&segment.path, (!traits.starts_as_root).then_some(NOBODY), None)?;
    fs::set_permissions(folder.keep(), Permissions::from_mode(0o711))?;
    Ok(segment)
}

/// If `folder` is one that [`create`] made, returns the unit and the path of its segment.
pub fn in_folder(folder: &Path) -> Option<(String, PathBuf)> {
    let (_, unit) = folder.file_name()?.to_str()?.strip_prefix(PREFIX)?.split_once('-')?;
    folder.symlink_metadata().ok().filter(|found| found.is_dir() && found.uid() == 0)?;
    Some((unit.into(), fs::read_dir(folder).ok()?.next()?.ok()?.path()))
}
