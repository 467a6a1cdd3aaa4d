// SPDX-License-Identifier: MIT
//! What the translator service runs: it asks the module about each process, and gives it better
//! images.

mod control;
mod learner;
mod site;

use std::collections::HashMap;
use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use locktune_translate::abi::Report;

use self::control::Control;
use self::learner::Learner;
use super::coverage::Planned;
use super::executables;
use crate::machine::Sysroot;
use crate::machine::maps::Maps;

const IDLE_PAUSE: Duration = Duration::from_millis(100);
/// Long enough for a new image to meet its next miss.
const LEARNING_PAUSE: Duration = Duration::from_millis(10);
/// How long `status` can still show a process that has exited.
const KEPT_AFTER_EXIT: Duration = Duration::from_secs(10);
/// Programs can cause complaints at will, and must not fill the log's disk.
const MAX_COMPLAINTS: u32 = 1000;

struct Followed {
    learner: Learner,
    last_alive: Instant,
}

struct Service<'a> {
    root: &'a Sysroot,
    /// Takes each reason why a process stays native.
    log: &'a dyn Fn(&str),
    control: Control,
    processes: HashMap<u32, Followed>,
    complaints: u32,
}

/// Serves the processes of `executables` until this one is killed or the module goes.
pub fn run(
    root: &Sysroot,
    executables: &[Planned],
    ready: impl FnOnce(),
    log: &dyn Fn(&str),
) -> Result<()> {
    let control = Control::open(root)?;
    for Planned { path, coverage } in executables {
        // This is checked again here, since an earlier plan may be brought back at any time.
        let add = || control.add(&File::open(executables::check(path)?)?, coverage);
        add().with_context(|| format!("cannot bypass {}", path.display()))?;
    }
    control.enable()?;
    ready();

    let mut service = Service { root, log, control, processes: HashMap::new(), complaints: 0 };
    loop {
        let (mut next_id, mut is_learning) = (0, false);
        while let Some(report) = service.control.report(next_id)? {
            is_learning |= service.attend(&report)?;
            next_id = report.id + 1;
        }
        thread::sleep(if is_learning { LEARNING_PAUSE } else { IDLE_PAUSE });
    }
}

/// The file and offset of `address` as one word of ASCII, which is the same in every process.
fn site_name(root: &Sysroot, pid: u32, address: u64) -> String {
    match Maps::read(root, pid).ok().and_then(|maps| maps.locate(address)) {
        Some((file, offset)) => {
            format!("{}+{offset:#x}", file.replace(|letter: char| !letter.is_ascii_graphic(), "_"))
        }
        None => format!("{address:#x}"),
    }
}

impl Service<'_> {
    /// Returns whether the process got a new image.
    fn attend(&mut self, report: &Report) -> Result<bool> {
        let now = Instant::now();
        let new = || Followed { learner: Learner::new(now), last_alive: now };
        let process = self.processes.entry(report.id).or_insert_with(new);
        if report.exited != 0 {
            let is_of_interest = process.learner.has_translated() || report.native != 0;
            if !is_of_interest || now - process.last_alive > KEPT_AFTER_EXIT {
                self.processes.remove(&report.id);
                self.control.forget(report.id)?;
            }
            return Ok(false);
        }

        process.last_alive = now;
        let name_of = |address| site_name(self.root, report.pid, address);
        process.learner.attend(&self.control, report, name_of, now).or_else(|error| {
            if self.complaints < MAX_COMPLAINTS {
                self.complaints += 1;
                (self.log)(&format!("process {} stays native: {error:#}", report.pid));
            }
            Ok(false)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    #[test]
    fn a_site_is_named_by_one_word() {
        let maps = "1000-2000 r-xp 00028000 fe:00 7  /opt/my app/lib é.so (deleted)\n";
        let (_folder, root) = fake(&[("proc/7/maps", maps)]);
        let names = [0x1010, 0x2000].map(|address| site_name(&root, 7, address));
        assert_eq!(names, ["lib__.so+0x28010", "0x2000"]);
    }
}
