// SPDX-License-Identifier: MIT
//! What a probe watches, and for how long.

use std::ffi::OsString;
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use locktune_core::profile;
use locktune_core::statistics::rounded;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::components::pthread::{self, Preload};
use crate::machine::selection::Selection;
use crate::machine::{Machine, Sysroot, interrupts, processes};
use crate::trace::Filter;

const DEFAULT_DURATION: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);
const GRACE: Duration = Duration::from_secs(3);

/// The processes that a probe watches.
#[derive(Clone, Debug)]
pub enum Target {
    Machine,
    /// Running processes.
    Running(Selection),
    /// A program and its arguments, which the probe starts.
    Command(Vec<OsString>),
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub target: Target,
    pub duration: Option<Duration>,
}

impl Workload {
    /// Returns the tracers' filter that selects this workload's events.
    pub fn filter(&self) -> Filter {
        match &self.target {
            Target::Machine => Filter::Machine,
            Target::Running(selection) => Filter::Selected(selection.clone()),
            Target::Command(_) => Filter::OwnChildren,
        }
    }

    /// Returns the longest time that the workload is watched. A command has no limit unless a
    /// duration was given.
    pub fn limit(&self) -> Option<Duration> {
        self.duration.or((!matches!(self.target, Target::Command(_))).then_some(DEFAULT_DURATION))
    }

    fn describe(&self) -> String {
        match &self.target {
            Target::Machine => "the whole machine".into(),
            Target::Running(selection) => selection.to_string(),
            Target::Command(words) => pthread::describe(words),
        }
    }

    /// Waits until the workload ends, its time is up or the user interrupts, and then calls
    /// `at_end`, before a command that is still running is stopped. While it waits for a command,
    /// it calls `follow` repeatedly with the command's pid.
    pub fn watch<T>(
        &self,
        machine: &Machine,
        preload: Option<&Preload>,
        progress: &mut dyn FnMut(f64),
        mut follow: impl FnMut(u32),
        at_end: impl FnOnce() -> T,
    ) -> Result<(profile::Workload, T)> {
        // The first Ctrl-C ends the watch and keeps the results; any later one ends locktune.
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, stop.clone())?;
            flag::register(signal, stop.clone())?;
        }

        let root = &machine.root;
        let busy = || interrupts::busy_seconds(root);
        let (busy_before, started) = (busy(), Instant::now());
        let mut child = match &self.target {
            Target::Command(words) => Some(spawn(words, preload)?),
            _ => None,
        };
        let mut status = None;
        while !stop.load(Relaxed) && self.limit().is_none_or(|limit| started.elapsed() < limit) {
            status = child.as_mut().map(Child::try_wait).transpose()?.flatten();
            let gone =
                matches!(&self.target, Target::Running(selection) if selection.has_ended(root));
            if status.is_some() || gone {
                break;
            }
            progress(self.limit().map_or(0.0, |limit| started.elapsed().div_duration_f64(limit)));
            child.iter().for_each(|child| follow(child.id()));
            thread::sleep(POLL);
        }
        stop.store(true, Relaxed);

        let duration_s = started.elapsed().as_secs_f64();
        let used = busy().zip(busy_before);
        let busy_cpus = used.map(|(now, then)| rounded((now.all - then.all) / duration_s));
        let kernel_cpus =
            used.map(|(now, then)| rounded((now.in_kernel - then.in_kernel) / duration_s));
        let result = at_end();
        if let Some(child) = child.filter(|_| status.is_none()) {
            terminate(root, child)?;
        }
        let failure = status.filter(|status| !status.success()).map(|status| status.to_string());
        let (origin, description) = (machine.clock_origin, self.describe());
        let watched = profile::Workload {
            origin,
            description,
            duration_s,
            busy_cpus,
            kernel_cpus,
            is_exercise: false,
            failure,
        };
        Ok((watched, result))
    }
}

fn spawn(words: &[OsString], preload: Option<&Preload>) -> Result<Child> {
    let mut command = pthread::command(words, preload)?;
    // Our stdout may be carrying the profile.
    (command.stdout(io::stderr()).spawn())
        .with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Ends a command that we started, and its descendants: with SIGTERM, and after [`GRACE`] with
/// SIGKILL.
fn terminate(root: &Sysroot, mut child: Child) -> Result<()> {
    let mut family = processes::family(root, child.id());
    for signal in [Signal::TERM, Signal::KILL] {
        for pid in family.iter().filter_map(|&pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, signal);
        }
        let signalled = Instant::now();
        while !family.is_empty() && signalled.elapsed() < GRACE {
            thread::sleep(POLL);
            family.retain(|&pid| processes::running(root, pid).is_some());
        }
    }
    child.wait()?;
    Ok(())
}
