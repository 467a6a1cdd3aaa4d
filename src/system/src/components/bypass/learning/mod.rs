// SPDX-License-Identifier: MIT
//! The main loop of the translator service. It polls the module for a report on each process, and
//! loads translated images that cover more of the process's paths.

mod control;
mod family;
mod inheritance;
mod learner;
mod process;
mod site;

use std::cell::Cell;
use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use self::control::Control;
use self::learner::Learner;
use super::coverage::Planned;
use super::executables;
use crate::machine::Sysroot;

const IDLE_PAUSE: Duration = Duration::from_millis(100);
/// The pause between polls while images are changing. It is long enough for a new image to reach
/// its next miss.
const LEARNING_PAUSE: Duration = Duration::from_millis(10);
/// The most errors that the service logs. Programs can cause errors at will, and must not be able
/// to fill the log's disk.
const MAX_LOGGED_ERRORS: u32 = 1000;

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

    let logged = Cell::new(0);
    let limited_log = |line: &str| {
        if logged.get() < MAX_LOGGED_ERRORS {
            logged.set(logged.get() + 1);
            log(line);
        }
    };
    let mut learner = Learner::new(root, &control, &limited_log);
    loop {
        let is_learning = learner.update(&control.reports()?, Instant::now())?;
        thread::sleep(if is_learning { LEARNING_PAUSE } else { IDLE_PAUSE });
    }
}
