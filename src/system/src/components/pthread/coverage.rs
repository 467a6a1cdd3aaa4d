// SPDX-License-Identifier: MIT
//! Finds the processes of a program that have not loaded the preload library, and whose locks
//! therefore cannot be measured or tuned.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::executable;
use crate::machine::maps::Maps;
use crate::machine::{Sysroot, processes};

/// The most programs that a warning names. More would not fit in a sentence.
const MAX_NAMED: usize = 3;

/// What is known about a process since its last exec.
#[derive(Default)]
struct History {
    looks: u32,
    has_library: bool,
}

/// A record of which of a program's processes have the library. It builds up over repeated calls of
/// [`Self::inspect`].
#[derive(Default)]
pub struct Coverage {
    /// The history of each process, keyed by pid and executable.
    histories: HashMap<(u32, Option<PathBuf>), History>,
    /// An explanation for each program that was found without the library.
    unseen: Vec<String>,
    /// Whether some process with the library has executable memory that no file backs.
    pub generates_code: bool,
    /// Whether some process with the library had several threads, at the latest look that found any
    /// process.
    pub had_threads: bool,
}

fn why_unseen(root: &Sysroot, pid: u32, program: Option<&Path>, owner: u32) -> String {
    let mounts = |process: &str| fs::read_link(root.path(format!("proc/{process}/ns/mnt"))).ok();
    let name = processes::status(root, pid).map(|status| status.name).unwrap_or_default();
    if let Some(obstacle) = program.and_then(|path| executable::obstacle(path.as_os_str())) {
        obstacle.to_string()
    } else if let Some(user) = processes::user(root, pid).filter(|&user| user != owner) {
        format!("{name} runs as user {user} (fix: start locktune as that user)")
    } else if program.is_none() {
        format!("{name} does not let locktune inspect it")
    } else if mounts(&pid.to_string()) != mounts("self") {
        format!(
            "{name} has mounts of its own, such as /dev/shm (fix: set LOCKTUNE_RUN_DIR and \
             LOCKTUNE_CACHE_DIR to folders that it can see)"
        )
    } else {
        format!("{name} did not load the library, as when LD_PRELOAD is cleared")
    }
}

impl Coverage {
    /// Inspects process `head` and its descendants once. `segment` is the path of the segment that
    /// they should have mapped, and `owner` is the uid that owns it.
    pub fn inspect(&mut self, root: &Sysroot, head: u32, segment: &Path, owner: u32) {
        let (mut earlier, mut has_threads) = (std::mem::take(&mut self.histories), false);
        for pid in processes::family(root, head) {
            if pid == std::process::id() || processes::running(root, pid).is_none() {
                continue;
            }
            let program = fs::read_link(root.path(format!("proc/{pid}/exe"))).ok();
            let mut history = earlier.remove(&(pid, program.clone())).unwrap_or_default();
            let is_threaded =
                processes::status(root, pid).is_some_and(|status| status.threads != 1);
            history.looks += 1;
            // Reading the mappings takes the process's mmap_lock, so it is done ever more rarely.
            if history.looks.is_power_of_two() {
                let maps = Maps::read(root, pid).ok();
                history.has_library |= maps.as_ref().is_some_and(|maps| maps.has(segment));
                self.generates_code |=
                    history.has_library && maps.as_ref().is_some_and(Maps::generates_code);
                // A new process with one thread may still be in the dynamic linker.
                let has_started = is_threaded || history.looks >= 4;
                let is_exiting = maps.as_ref().is_some_and(Maps::is_empty)
                    || processes::running(root, pid).is_none();
                if !history.has_library && has_started && !is_exiting {
                    self.note_unseen(why_unseen(root, pid, program.as_deref(), owner));
                }
            }
            has_threads |= history.has_library && is_threaded;
            self.histories.insert((pid, program), history);
        }
        if !self.histories.is_empty() {
            self.had_threads = has_threads;
        }
    }

    /// Records a reason why some process lacks the library, unless it is known or the list is full.
    pub fn note_unseen(&mut self, why: String) {
        if self.unseen.len() < MAX_NAMED && !self.unseen.contains(&why) {
            self.unseen.push(why);
        }
    }

    /// Returns why some processes lack the library, or `None` if every process that was found has
    /// it.
    pub fn unseen(&self) -> Option<String> {
        (!self.unseen.is_empty()).then(|| self.unseen.join("; "))
    }
}
