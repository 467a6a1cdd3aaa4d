// SPDX-License-Identifier: MIT
//! The CPU quota that applies to a process, under cgroup v1 or v2.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

use locktune_core::attribution::Throttling;

use super::{Sysroot, cgroups};

/// The limits of a process's cgroup and of those of its ancestors that can be seen from here.
#[derive(Clone, Debug)]
pub struct Quota {
    root: Sysroot,
    /// The folders of the cgroups that have a limit.
    groups: Vec<PathBuf>,
    /// The lowest limit, in CPUs: 0.5 is half of one CPU's time.
    pub cpus: f64,
    /// The least CPU time that any of the cgroups gets in one of its periods.
    pub per_period: Duration,
}

impl Quota {
    /// Reads this process's quota. Returns `None` if there is no limit below `online_cpus`, since
    /// nothing can then be throttled.
    pub fn read(root: &Sysroot, online_cpus: usize) -> Option<Self> {
        Self::of_group(root, &CpuGroup::of(root, "self")?, online_cpus)
    }

    /// Works as [`Self::read`] does, for the processes in `group`.
    pub fn of_group(root: &Sysroot, group: &CpuGroup, online_cpus: usize) -> Option<Self> {
        let (mut groups, mut cpus, mut per_period) = (Vec::new(), f64::INFINITY, Duration::MAX);
        for group in group.folders(root)? {
            let Some((quota, period)) = limit(root, &group) else { continue };
            let share = quota.div_duration_f64(period);
            if share < online_cpus as f64 {
                (cpus, per_period) = (cpus.min(share), per_period.min(quota));
                groups.push(group);
            }
        }
        (!groups.is_empty()).then(|| Self { root: root.clone(), groups, cpus, per_period })
    }

    /// Returns a number that grows whenever one of the cgroups has been throttled.
    pub fn throttling(&self) -> u64 {
        let of_line = |line: &str| match line.split_once(' ')? {
            ("nr_throttled" | "throttled_usec" | "throttled_time", count) => count.parse().ok(),
            _ => None,
        };
        let stats = self.groups.iter().flat_map(|group| self.root.read(group.join("cpu.stat")));
        stats
            .flat_map(|text| Vec::from_iter(text.lines().filter_map(of_line)))
            .fold(0, u64::wrapping_add)
    }

    /// Returns the running totals of each cgroup that has a limit.
    pub fn periods(&self) -> Vec<Throttling> {
        let of_group = |group: &PathBuf| {
            let text = self.root.read(group.join("cpu.stat")).unwrap_or_default();
            let count = |key| text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok());
            let [periods, throttled] =
                ["nr_periods ", "nr_throttled "].map(|key| count(key).unwrap_or(0));
            Throttling { periods, throttled }
        };
        self.groups.iter().map(of_group).collect()
    }
}

/// Returns a cgroup's quota and period, if it has a limit.
fn limit(root: &Sysroot, group: &Path) -> Option<(Duration, Duration)> {
    let read = |name| root.read(group.join(name)).ok();
    let both = read("cpu.max").or_else(|| {
        Some(format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?))
    })?;
    // Without a limit, v2 has "max" and v1 has -1.
    let time = |micros: &str| micros.parse().ok().filter(|&us| us > 0).map(Duration::from_micros);
    let (quota, period) = both.split_once(' ')?;
    time(quota).zip(time(period))
}

/// A cgroup in the hierarchy that has the CPU controller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CpuGroup {
    path: PathBuf,
    is_version_1: bool,
}

impl CpuGroup {
    /// Returns the cgroup of `process`, which is a pid or `self`.
    pub fn of(root: &Sysroot, process: impl Display + Copy) -> Option<Self> {
        let in_v1 = cgroups::of_controller(root, process, "cpu");
        let is_version_1 = in_v1.is_some();
        Some(Self {
            path: in_v1.or_else(|| cgroups::of_process(root, process))?.into(),
            is_version_1,
        })
    }

    /// Returns the folders of the cgroup and its ancestors. In a container, only a part of the
    /// hierarchy may be mounted.
    fn folders(&self, root: &Sysroot) -> Option<Vec<PathBuf>> {
        let is_wanted = |mount: &cgroups::Mount| match &mount.version_1_options {
            Some(options) => self.is_version_1 && options.iter().any(|option| option == "cpu"),
            None => !self.is_version_1,
        };
        let shown_by = |mount: cgroups::Mount| {
            Vec::from_iter(self.path.ancestors().map_while(|group| mount.folder_of(group)))
        };
        cgroups::mounts(root).into_iter().filter(is_wanted).map(shown_by).max_by_key(Vec::len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    fn limits(files: &[(&str, &str)], online_cpus: usize) -> Option<(f64, u128, u64)> {
        let (_dir, root) = fake(files);
        let quota = Quota::read(&root, online_cpus)?;
        Some((quota.cpus, quota.per_period.as_millis(), quota.throttling()))
    }

    #[test]
    fn the_tightest_of_the_ancestors_counts_under_v2() {
        let files = [
            ("proc/self/cgroup", "0::/a/b/c\n"),
            ("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"),
            ("sys/fs/cgroup/a/cpu.max", "200000 100000\n"),
            ("sys/fs/cgroup/a/cpu.stat", "usage_usec 99\nnr_throttled 2\nthrottled_usec 30\n"),
            ("sys/fs/cgroup/a/b/cpu.max", "40000 10000\n"),
            ("sys/fs/cgroup/a/b/cpu.stat", "nr_throttled 100\n"),
            ("sys/fs/cgroup/a/b/c/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/other/cpu.max", "1000 100000\n"),
        ];
        assert_eq!(limits(&files, 64), Some((2.0, 40, 132)));
        assert_eq!(limits(&files, 4), Some((2.0, 200, 32)));
        assert_eq!(limits(&files, 2), None);
    }

    #[test]
    fn a_container_under_v1_finds_its_cgroup_at_the_top_of_the_mount() {
        let files = [
            ("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/pods/a\\x2db/job\n0::/\n"),
            (
                "proc/self/mountinfo",
                "1 0 0:1 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
                 2 0 0:2 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
                 3 0 0:3 /pods/a\\134x2db /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n",
            ),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "20000\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
            ("sys/fs/cgroup/cpu/cpu.stat", "nr_periods 9\nnr_throttled 1\nthrottled_time 6\n"),
            ("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "-1\n"),
            ("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(limits(&files, 8), Some((0.2, 20, 7)));
        assert_eq!(limits(&[], 8), None);
    }
}
