// SPDX-License-Identifier: MIT
//! Scans the folders of segments to find the running programs, and cleans up after those that ended.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use locktune_core::format::printable;
use rustix::process::geteuid;

use super::containers::Container;
use super::segment::{PREFIX, SUFFIX, Segment};
use super::service_environment;
use super::service_segment;
use crate::machine::maps::Maps;
use crate::machine::selection::Cgroup;
use crate::machine::{DEFAULT_SEGMENTS, Machine, Sysroot, processes};

/// The most segments that are listed for one user. Anyone can put files in the folder, and one
/// user's must not crowd out another's.
const MAX_PER_USER: usize = 256;
const MAX_PROBLEMS: usize = 8;

/// The result of one scan.
#[derive(Default)]
pub struct Registry {
    /// The segments of the running programs, sorted by pid.
    pub live: Vec<Segment>,
    /// The reasons why programs that may be running were left out.
    pub problems: Vec<String>,
    /// The number of live segments that each user owns.
    counts: HashMap<u32, usize>,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn pid_in_name(path: &Path) -> Option<u32> {
    let middle = path.file_name()?.to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?;
    middle.split_once('-')?.0.parse().ok()
}

impl Registry {
    /// Finds the segments of running programs, also in containers. It removes this user's segments
    /// of programs that have ended, but never anything in a container.
    pub fn scan(machine: &Machine) -> Self {
        let (root, mut registry) = (&machine.root, Self::of_own_folder(machine));
        let (sharing, containers) = Container::all(root, &machine.segments);
        for segment in registry.live.iter_mut().filter(|segment| segment.unit.is_none()) {
            segment.pid = sharing.creator_of(root, segment).unwrap_or(segment.pid);
        }
        // A user who names another folder means only that one.
        for container in
            containers.iter().filter(|_| machine.segments == Path::new(DEFAULT_SEGMENTS))
        {
            for path in entries(&container.folder).filter(|path| pid_in_name(path).is_some()) {
                match Segment::open(&path, false) {
                    Ok(mut segment) => {
                        let creator = container.creator_of(root, &segment);
                        if let Some(pid) = creator.or_else(|| container.user_of(root, &segment)) {
                            segment.pid = pid;
                            registry.add(segment);
                        }
                    }
                    Err(error) => registry.skip(&path, &error),
                }
            }
        }
        registry.live.sort_by_key(|segment| segment.pid);
        registry
    }

    /// Does the same for the segments in this machine's own folder.
    pub fn of_own_folder(machine: &Machine) -> Self {
        let (root, mut registry) = (&machine.root, Self::default());
        // The kernel lists a program's mappings by their real paths.
        for path in machine.segments.canonicalize().iter().flat_map(|folder| entries(folder)) {
            if let Some(pid) = pid_in_name(&path) {
                registry.visit_program(root, &path, pid);
            } else if let Some((unit, file)) = service_segment::in_folder(&path) {
                registry.visit_service(root, &path, &file, unit);
            }
        }
        registry
    }

    /// Removes this user's segments of programs and services that have ended.
    pub fn remove_ended(machine: &Machine) {
        Self::of_own_folder(machine);
    }

    fn visit_program(&mut self, root: &Sysroot, path: &Path, pid: u32) {
        match Segment::open(path, false) {
            Ok(segment) if segment.is_creator_running(root) || segment.is_mapped() => {
                self.add(segment)
            }
            Ok(segment) if segment.owner == geteuid().as_raw() => drop(fs::remove_file(path)),
            Err(error) if processes::running(root, pid).is_some() => self.skip(path, &error),
            _ => {}
        }
    }

    fn visit_service(&mut self, root: &Sysroot, folder: &Path, file: &Path, unit: String) {
        match Segment::open(file, false) {
            Ok(mut segment) if segment.is_mapped() => {
                let cgroup = Cgroup::of_unit(root, &unit).ok();
                if let Some(pid) = cgroup.and_then(|cgroup| cgroup.oldest_member(root)) {
                    (segment.pid, segment.unit) = (pid, Some(unit));
                    self.add(segment);
                }
            }
            // A service that is starting has not mapped it yet.
            Ok(_) if service_environment::names(root, &unit, file) => {}
            Ok(_) => drop(fs::remove_dir_all(folder)),
            // The file's name is a secret, and messages get passed on.
            Err(error) => self.skip(folder, &error),
        }
    }

    fn add(&mut self, segment: Segment) {
        let count = self.counts.entry(segment.owner).or_default();
        *count += 1;
        if *count <= MAX_PER_USER {
            self.live.push(segment);
        } else if *count == MAX_PER_USER + 1 {
            self.note(format!("only {MAX_PER_USER} programs of user {} are shown", segment.owner));
        }
    }

    /// Returns the segment of a running service.
    pub fn of_service(&self, unit: &str) -> Option<&Segment> {
        self.live.iter().find(|segment| segment.unit.as_deref() == Some(unit))
    }

    /// Records that the segment at `path` is left out because of `error`.
    pub fn skip(&mut self, path: &Path, error: &anyhow::Error) {
        self.note(printable(&format!("{} cannot be read: {error:#}", path.display())));
    }

    fn note(&mut self, problem: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem);
        }
    }

    /// Returns the segment that governs process `pid`: the one that it maps, or else that of its
    /// nearest ancestor that has one. `pid` may also be that of a program's first process that has
    /// ended.
    pub fn governing(&self, root: &Sysroot, pid: u32) -> Option<&Segment> {
        if processes::running(root, pid).is_none() {
            return self.live.iter().find(|segment| segment.pid == pid);
        }
        let maps = Maps::read(root, pid).ok();
        let is_mapped =
            |segment: &&Segment| maps.as_ref().is_some_and(|maps| maps.has(&segment.path));
        self.live.iter().find(is_mapped).or_else(|| {
            processes::lineage(root, pid).find_map(|pid| {
                // A file can claim any pid, so it must belong to us or to that process's user.
                let users = [Some(geteuid().as_raw()), processes::user(root, pid)];
                self.live.iter().find(|segment| {
                    let is_its_creator =
                        || users.contains(&Some(segment.owner)) && segment.is_creator_running(root);
                    segment.pid == pid && (segment.unit.is_some() || is_its_creator())
                })
            })
        })
    }
}
