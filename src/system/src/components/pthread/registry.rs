// SPDX-License-Identifier: MIT
//! Scans the folder of segments to find the running programs, and cleans up after those that ended.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use locktune_core::format::printable;
use rustix::process::geteuid;

use super::segment::{PREFIX, SUFFIX, Segment};
use crate::machine::maps::Maps;
use crate::machine::{Machine, Sysroot, processes};

/// The most segments that are listed for one user. Anyone can put files in the folder, and one
/// user's must not crowd out another's.
const MAX_PER_USER: usize = 256;
const MAX_PROBLEMS: usize = 8;

/// The result of one scan of the folder of segments.
#[derive(Default)]
pub struct Registry {
    /// The segments of the running programs, sorted by pid.
    pub live: Vec<Segment>,
    /// The reasons why programs that may be running were left out.
    pub problems: Vec<String>,
}

fn pid_in_name(path: &Path) -> Option<u32> {
    let middle = path.file_name()?.to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?;
    middle.split_once('-')?.0.parse().ok()
}

impl Registry {
    /// Finds the segments of running programs. It also removes this user's segments of programs
    /// that have ended.
    pub fn scan(machine: &Machine) -> Self {
        let (folder, root) = (&machine.segments, &machine.root);
        let mut registry = Self::default();
        let mut counts = HashMap::<u32, usize>::new();
        // The kernel lists a program's mappings by their real paths.
        let entries = folder.canonicalize().and_then(fs::read_dir).into_iter().flatten();
        for path in entries.flatten().map(|entry| entry.path()) {
            let Some(pid) = pid_in_name(&path) else { continue };
            match Segment::open(&path, false) {
                Ok(segment) if segment.is_live(root) => {
                    let count = counts.entry(segment.owner).or_default();
                    *count += 1;
                    if *count <= MAX_PER_USER {
                        registry.live.push(segment);
                    } else if *count == MAX_PER_USER + 1 {
                        registry.note(format!(
                            "only {MAX_PER_USER} programs of user {} are shown",
                            segment.owner
                        ));
                    }
                }
                Ok(segment) if segment.owner == geteuid().as_raw() => drop(fs::remove_file(path)),
                Err(error) if processes::running(root, pid).is_some() => {
                    registry.skip(&path, &error);
                }
                _ => {}
            }
        }
        registry.live.sort_by_key(|segment| segment.settings.pid);
        registry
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
            return self.live.iter().find(|segment| segment.settings.pid == pid);
        }
        let maps = Maps::read(root, pid).ok();
        let is_mapped =
            |segment: &&Segment| maps.as_ref().is_some_and(|maps| maps.has(&segment.path));
        self.live.iter().find(is_mapped).or_else(|| {
            processes::lineage(root, pid).find_map(|pid| {
                // A file can claim any pid, so it must belong to us or to that process's user.
                let users = [Some(geteuid().as_raw()), processes::user(root, pid)];
                self.live.iter().find(|segment| {
                    segment.settings.pid == pid
                        && users.contains(&Some(segment.owner))
                        && segment.is_creator_running(root)
                })
            })
        })
    }
}
