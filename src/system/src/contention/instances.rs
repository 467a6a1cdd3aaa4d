// SPDX-License-Identifier: MIT
//! Says which object a kernel lock belongs to: a path, a cgroup, a node or a device.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use locktune_core::catalogue::types::Instance;
use locktune_core::format::from_field;
use procfs_core::process::MountInfos;

use crate::machine::{Sysroot, unescape};
use crate::trace::waits::StackRecord;

/// The number of bits of the minor number in the kernel's own form of a device number.
const MINOR_BITS: u32 = 20;

/// Turns the labels in records into text.
pub struct Labels {
    root: Sysroot,
    /// The mounts of each process that has been asked about.
    mounts: HashMap<u32, Vec<Mount>>,
}

struct Mount {
    device: String,
    /// The folder of the file system that appears at `point`.
    top: PathBuf,
    point: PathBuf,
}

fn mounts(root: &Sysroot, process: impl std::fmt::Display) -> Option<Vec<Mount>> {
    let all = root.parse::<MountInfos>(format!("proc/{process}/mountinfo")).ok()?.into_iter();
    let mounts = all.map(|info| Mount {
        top: unescape(&info.root),
        point: unescape(&info.mount_point.to_string_lossy()),
        device: info.majmin,
    });
    Some(mounts.collect())
}

impl Labels {
    pub fn new(root: &Sysroot) -> Self {
        Self { root: root.clone(), mounts: HashMap::new() }
    }

    /// Forgets the mounts, which may have changed.
    pub fn clear(&mut self) {
        self.mounts.clear();
    }

    /// Returns a file's path as the process sees it, or else within its file system.
    fn path(&mut self, record: &StackRecord) -> String {
        let mut names: Vec<_> = record
            .label
            .iter()
            .map(|name| from_field(name))
            .take_while(|it| !it.is_empty())
            .collect();
        names.reverse();
        if names.len() == record.label.len() {
            return format!("…/{}", names.join("/"));
        }
        let inner = Path::new("/").join(names.join("/"));
        let (number, pid) = (record.label_number, record.who.pid);
        let device = format!("{}:{}", number >> MINOR_BITS, number % (1 << MINOR_BITS));
        let read =
            || mounts(&self.root, pid).or_else(|| mounts(&self.root, "self")).unwrap_or_default();
        let showing =
            self.mounts.entry(pid).or_insert_with(read).iter().filter(|it| it.device == device);
        let mut paths =
            showing.filter_map(|it| Some(it.point.join(inner.strip_prefix(&it.top).ok()?)));
        match paths.next() {
            Some(path) => PathBuf::from_iter(path.components()).display().to_string(),
            None => format!("{} on device {device}", inner.display()),
        }
    }

    pub fn of(&mut self, instance: &Instance, record: &StackRecord) -> Option<String> {
        match instance {
            Instance::Number { label, .. } => {
                Some(label.replace("{}", &record.label_number.to_string()))
            }
            Instance::Text { label, .. } => {
                let text = Some(from_field(&record.label[0])).filter(|text| !text.is_empty());
                text.map(|text| label.replace("{}", &text))
            }
            // An inode that has no name in the cache gives no device either.
            Instance::File { .. } => (record.label_number != 0).then(|| self.path(record)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    #[test]
    fn a_path_is_the_one_that_the_process_uses() {
        let table =
            "1 0 8:1 /other /x rw - ext4 a rw\n2 0 8:1 /volumes/db /my\\040data rw - ext4 a rw\n";
        let (_dir, root) = fake(&[("proc/7/mountinfo", table)]);
        let path = |minor: u32, names: &[&str]| {
            let mut record: Box<StackRecord> = bytemuck::zeroed_box();
            (record.who.pid, record.label_number) = (7, 8 << MINOR_BITS | minor);
            for (field, name) in record.label.iter_mut().zip(names) {
                field[..name.len()].copy_from_slice(name.as_bytes());
            }
            Labels::new(&root).path(&record)
        };
        assert_eq!(path(1, &["tmp", "db", "volumes"]), "/my data/tmp");
        assert_eq!(path(1, &["db", "volumes"]), "/my data");
        assert_eq!(path(2, &["b", "a"]), "/a/b on device 8:2");
    }
}
