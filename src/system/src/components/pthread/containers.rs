// SPDX-License-Identifier: MIT
//! Finds the segments of programs in containers, which have their own `/dev/shm` and know
//! themselves by other pids.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::segment::Segment;
use crate::machine::maps::Maps;
use crate::machine::{DEFAULT_SEGMENTS, Sysroot, processes};

/// The processes of other mount namespaces that see one folder of segments.
pub struct Container {
    /// The path by which the folder is reached from here.
    pub folder: PathBuf,
    members: Vec<u32>,
}

fn namespace(root: &Sysroot, process: impl std::fmt::Display, kind: &str) -> Option<PathBuf> {
    fs::read_link(root.path(format!("proc/{process}/ns/{kind}"))).ok()
}

fn identity(folder: &Path) -> Option<(u64, u64)> {
    folder.metadata().ok().map(|found| (found.dev(), found.ino()))
}

impl Container {
    /// Finds the containers whose processes this user may inspect. Those that see `own_folder`,
    /// and differ from this process only in their pids, are returned as the first.
    pub fn all(root: &Sysroot, own_folder: &Path) -> (Self, Vec<Self>) {
        let (ours, mut by_namespace) =
            (namespace(root, "self", "mnt"), BTreeMap::<_, Vec<_>>::new());
        for pid in root.numbered("proc", "") {
            if let Some(other) = namespace(root, pid, "mnt").filter(|it| Some(it) != ours.as_ref())
            {
                by_namespace.entry(other).or_default().push(pid);
            }
        }
        let mut by_folder = BTreeMap::new();
        for members in by_namespace.into_values() {
            let folder = root.path(format!("proc/{}/root{DEFAULT_SEGMENTS}", members[0]));
            let Some(id) = identity(&folder) else { continue };
            by_folder
                .entry(id)
                .or_insert(Self { folder, members: Vec::new() })
                .members
                .extend(members);
        }
        let sharing = identity(own_folder).and_then(|id| by_folder.remove(&id));
        let (mut members, our_pids) =
            (sharing.map(|it| it.members).unwrap_or_default(), namespace(root, "self", "pid"));
        members.retain(|pid| namespace(root, pid, "pid") != our_pids);
        (Self { folder: own_folder.into(), members }, by_folder.into_values().collect())
    }

    /// Returns our pid for the member that created the segment, if that is still running.
    pub fn creator_of(&self, root: &Sysroot, segment: &Segment) -> Option<u32> {
        let own_pid = |pid| Some(*processes::status(root, pid)?.nspid?.last()? as u32);
        self.members.iter().copied().find(|&pid| {
            processes::start_time(root, pid) == Some(segment.settings.started)
                && own_pid(pid) == Some(segment.settings.pid)
        })
    }

    /// Returns our pid for a member that maps the segment, as a daemon does whose parent has ended.
    pub fn user_of(&self, root: &Sysroot, segment: &Segment) -> Option<u32> {
        let maps_it = |&pid: &u32| Maps::read(root, pid).is_ok_and(|maps| maps.has(&segment.path));
        segment.is_mapped().then(|| self.members.iter().copied().find(maps_it))?
    }
}
