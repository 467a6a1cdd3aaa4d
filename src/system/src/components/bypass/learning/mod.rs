// SPDX-License-Identifier: MIT
//! The main loop of the translator service. It polls the module for a report on each process, and
//! loads translated images that cover more of the process's paths.

mod control;
mod inheritance;
mod learner;
mod site;

use std::collections::HashMap;
use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use locktune_translate::abi::Report;
use locktune_translate::translator::Outline;

use self::control::Control;
use self::inheritance::Inheritance;
use self::learner::{Background, Learner};
use super::coverage::Planned;
use super::executables;
use crate::machine::Sysroot;
use crate::machine::maps::Maps;

const IDLE_PAUSE: Duration = Duration::from_millis(100);
/// The pause between polls while images are changing. It is long enough for a new image to reach
/// its next miss.
const LEARNING_PAUSE: Duration = Duration::from_millis(10);
/// How long `locktune status` can still show a process that has exited.
const KEPT_AFTER_EXIT: Duration = Duration::from_secs(10);
/// The most errors that the service logs. Programs can cause errors at will, and must not be able
/// to fill the log's disk.
const MAX_LOGGED_ERRORS: u32 = 1000;

struct Followed {
    learner: Learner,
    last_alive: Instant,
}

struct Service<'a> {
    root: &'a Sysroot,
    /// The function that logs each reason why a process stays native.
    log: &'a dyn Fn(&str),
    control: Control,
    processes: HashMap<u32, Followed>,
    inheritance: Inheritance,
    logged_errors: u32,
}

/// Translates the processes of `executables` until the service is killed or the module goes away.
/// `ready` is called once the executables are hooked.
pub fn run(
    root: &Sysroot,
    executables: &[Planned],
    ready: impl FnOnce(),
    log: &dyn Fn(&str),
) -> Result<()> {
    let control = Control::open(root)?;
    for Planned { path, coverage } in executables {
        // The file is checked again here, since an earlier plan may be restored at any time.
        let add = || control.add(&File::open(executables::check(path)?)?, coverage);
        add().with_context(|| format!("cannot bypass {}", path.display()))?;
    }
    control.enable()?;
    ready();

    let (processes, inheritance) = Default::default();
    let mut service = Service { root, log, control, processes, inheritance, logged_errors: 0 };
    loop {
        let (mut next_id, mut is_learning) = (0, false);
        while let Some(report) = service.control.report(next_id)? {
            is_learning |= service.handle_report(&report)?;
            next_id = report.id + 1;
        }
        thread::sleep(if is_learning { LEARNING_PAUSE } else { IDLE_PAUSE });
    }
}

/// Names a syscall site by the file and offset of `address`. The name is one word of ASCII, and is
/// the same in every process.
fn site_name(root: &Sysroot, pid: u32, address: u64) -> String {
    match Maps::read(root, pid).ok().and_then(|maps| maps.locate(address)) {
        Some((file, offset)) => {
            format!("{}+{offset:#x}", file.replace(|letter: char| !letter.is_ascii_graphic(), "_"))
        }
        None => format!("{address:#x}"),
    }
}

fn code_maps(root: &Sysroot, pid: u32) -> Option<Maps> {
    Maps::read(root, pid).ok().map(Maps::only_code).filter(|maps| !maps.is_empty())
}

/// The process that a report is about.
struct Subject<'a> {
    root: &'a Sysroot,
    report: &'a Report,
    inheritance: &'a Inheritance,
}

impl Background for Subject<'_> {
    fn name_of_site(&self, address: u64) -> String {
        site_name(self.root, self.report.pid, address)
    }

    fn expected_code(&self) -> Outline {
        let maps = || code_maps(self.root, self.report.pid);
        self.inheritance.outline_for(self.report.executable, maps)
    }
}

impl Service<'_> {
    /// Handles the module's report on one process, and returns whether the process got a new image.
    fn handle_report(&mut self, report: &Report) -> Result<bool> {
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
        let subject = Subject { root: self.root, report, inheritance: &self.inheritance };
        let changed = process.learner.update(&self.control, report, &subject, now);
        if matches!(changed, Ok(true)) {
            let maps = || code_maps(self.root, report.pid);
            self.inheritance.offer(report.executable, process.learner.paths(), maps);
        }
        changed.or_else(|error| {
            if self.logged_errors < MAX_LOGGED_ERRORS {
                self.logged_errors += 1;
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
