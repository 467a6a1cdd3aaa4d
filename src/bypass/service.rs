// SPDX-License-Identifier: MIT
//! The translator service: asks the module about each process, and gives it better images.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::abi::Report;
use super::control::Control;
use super::coverage::Planned;
use super::learner::Learner;
use super::naming::site_name;
use crate::apply::executables;

const IDLE_PAUSE: Duration = Duration::from_millis(100);
/// Long enough for a new image to meet its next miss.
const LEARNING_PAUSE: Duration = Duration::from_millis(10);
/// How long `status` can still show a process that has exited.
const AFTERLIFE: Duration = Duration::from_secs(10);
/// Programs can cause complaints at will, and must not fill the log's disk.
const MAX_COMPLAINTS: u32 = 1000;

struct Followed {
    learner: Learner,
    last_alive: Instant,
}

struct Service {
    control: Control,
    processes: HashMap<u32, Followed>,
    complaints: u32,
}

/// Serves the processes of `executables` until this one is killed or the module goes.
pub fn run(executables: &[Planned], ready: impl FnOnce()) -> Result<()> {
    let control = Control::open()?;
    for Planned { path, coverage } in executables {
        // This is checked again here, since an earlier plan may be brought back at any time.
        let add = || control.add(&File::open(executables::check(path)?)?, coverage);
        add().with_context(|| format!("cannot bypass {}", path.display()))?;
    }
    control.enable()?;
    ready();

    let mut service = Service { control, processes: HashMap::new(), complaints: 0 };
    loop {
        let (mut next_id, mut is_learning) = (0, false);
        while let Some(report) = service.control.report(next_id)? {
            is_learning |= service.attend(&report)?;
            next_id = report.id + 1;
        }
        thread::sleep(if is_learning { LEARNING_PAUSE } else { IDLE_PAUSE });
    }
}

impl Service {
    /// Returns whether the process got a new image.
    fn attend(&mut self, report: &Report) -> Result<bool> {
        let now = Instant::now();
        let new = || Followed { learner: Learner::new(now), last_alive: now };
        let process = self.processes.entry(report.id).or_insert_with(new);
        if report.exited != 0 {
            let is_of_interest = process.learner.has_translated() || report.native != 0;
            if !is_of_interest || now - process.last_alive > AFTERLIFE {
                self.processes.remove(&report.id);
                self.control.forget(report.id)?;
            }
            return Ok(false);
        }

        process.last_alive = now;
        let name_of = |address| site_name(report.pid, address);
        process.learner.attend(&self.control, report, name_of, now).or_else(|error| {
            if self.complaints < MAX_COMPLAINTS {
                self.complaints += 1;
                // A full disk is no reason to stop.
                let _ = writeln!(io::stderr(), "process {} stays native: {error:#}", report.pid);
            }
            Ok(false)
        })
    }
}
