// SPDX-License-Identifier: MIT
//! The folder of segments: which programs are running, and clearing up after those that ended.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use locktune_core::format::printable;
use rustix::process::geteuid;

use super::segment::{PREFIX, SUFFIX, Segment};
use crate::machine::maps::Maps;
use crate::machine::{Machine, Sysroot, processes};

/// Anyone can put files in the folder, and one user's must not crowd out another's.
const MAX_PER_USER: usize = 256;
const MAX_PROBLEMS: usize = 8;

#[derive(Default)]
pub struct Registry {
    /// By pid.
    pub live: Vec<Segment>,
    /// Why a program that may be running is left out.
    pub problems: Vec<String>,
}

fn pid_in_name(path: &Path) -> Option<u32> {
    let middle = path.file_name()?.to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?;
    middle.split_once('-')?.0.parse().ok()
}

impl Registry {
    /// Also removes this user's segments of programs that have ended.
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

    pub fn skip(&mut self, path: &Path, error: &anyhow::Error) {
        self.note(printable(&format!("{} cannot be read: {error:#}", path.display())));
    }

    fn note(&mut self, problem: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem);
        }
    }

    /// The segment that governs a process: the one that it maps, or else that of the nearest
    /// program above it. The pid of a program whose first process has ended serves too.
    pub fn governing(&self, root: &Sysroot, pid: u32) -> Option<&Segment> {
        if processes::running(root, pid).is_none() {
            return self.live.iter().find(|segment| segment.settings.pid == pid);
        }
        let maps = Maps::read(root, pid).ok();
        let is_mapped =
            |segment: &&Segment| maps.as_ref().is_some_and(|maps| maps.has(&segment.path));
        self.live.iter().find(is_mapped).or_else(|| {
            processes::lineage(root, pid).find_map(|pid| {
                // A file can claim any pid.
                let users = [Some(geteuid().as_raw()), processes::user(root, pid)];
                self.live.iter().find(|segment| {
                    segment.settings.pid == pid
                        && users.contains(&Some(segment.owner))
                        && segment.has_founder(root)
                })
            })
        })
    }
}
