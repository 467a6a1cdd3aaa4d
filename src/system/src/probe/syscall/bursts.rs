// SPDX-License-Identifier: MIT
//! Traces system calls a moment at a time, because tracing them all would slow the workload.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::RecvTimeoutError::Timeout;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use locktune_core::model::bypass::SHORT_PATH_NS;
use locktune_core::profile::{HotSyscalls, NamedProcess};

use super::hot::{CHAINABLE, Named, Tally};
use crate::check::{architecture, require};
use crate::components::bypass::coverage::Identity;
use crate::components::bypass::executables;
use crate::machine::users::user_of;
use crate::machine::{Machine, Sysroot, cgroups};
use crate::trace::syscalls::{Burst, SyscallTracer};
use crate::trace::{Filter, Route};

const BURST: Duration = Duration::from_millis(20);
/// Pauses double from one burst's length to this, so that a short command is seen several times.
const LONGEST_PAUSE: Duration = Duration::from_millis(380);

/// Dropping it ends the tracing too.
pub struct Bursts {
    stop: Sender<()>,
    thread: JoinHandle<Result<HotSyscalls>>,
}

impl Bursts {
    /// The first burst is on when this returns, so that even the shortest command has one.
    pub fn start(machine: &Machine, route: Route, filter: Filter) -> Result<Self> {
        require([architecture()])?;
        let (root, origin) = (machine.root.clone(), machine.clock_origin);
        ensure!(route == Route::Libbpf, "tracing system calls takes BTF and libbpf, not BCC");
        let process = match filter {
            Filter::Family(pid) => Some(describe(&root, pid)?),
            _ => None,
        };
        let mut tracer = SyscallTracer::load(&root, filter, CHAINABLE, SHORT_PATH_NS)?;
        let first = tracer.begin()?;
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let tally = repeat(&root, &mut tracer, first, &stopped, process.is_some())?;
            let hot = tally.report(|file| Ok(name(tracer.path(file)?, file.inode)))?;
            Ok(HotSyscalls {
                origin,
                whole_machine: filter == Filter::Machine,
                process,
                lost_events: tracer.lost()?,
                ..hot
            })
        })?;
        Ok(Self { stop, thread })
    }

    /// The savings are not modelled yet.
    pub fn finish(self) -> Result<HotSyscalls> {
        drop(self.stop);
        self.thread.join().map_err(|_| anyhow!("the tracing thread panicked"))?
    }
}

fn describe(root: &Sysroot, pid: u32) -> Result<NamedProcess> {
    let found = Identity::of(root, pid).with_context(|| format!("process {pid} has ended"))?;
    let exe = root.path(format!("proc/{pid}/exe")).read_link().ok();
    Ok(NamedProcess {
        exe: exe.map(|path| path.to_string_lossy().into_owned()),
        users: found.users.into_iter().map(user_of).collect(),
        cgroup: found.cgroup,
    })
}

fn repeat(
    root: &Sysroot,
    tracer: &mut SyscallTracer,
    mut burst: Burst,
    stopped: &Receiver<()>,
    wants_cgroups: bool,
) -> Result<Tally> {
    let cgroup_of = |pid| wants_cgroups.then(|| cgroups::of_process(root, pid)).flatten();
    let goes_on_after = |time| stopped.recv_timeout(time) == Err(Timeout);
    let (mut tally, mut paused) = (Tally::default(), Duration::ZERO);
    loop {
        let goes_on = goes_on_after(BURST);
        // A burst stands for the pause before it too, or a command's start would count for too much.
        tally.add(tracer.end(burst)?, 1.0 + paused.div_duration_f64(BURST), cgroup_of);
        paused = (2 * paused).clamp(BURST, LONGEST_PAUSE);
        // A random pause cannot fall in step with the workload.
        if !goes_on || !goes_on_after(paused.mul_f64(0.5 + fastrand::f64())) {
            return Ok(tally);
        }
        burst = tracer.begin()?;
    }
}

/// Only inode numbers are compared: btrfs and overlayfs give `stat` a device of their own.
fn name(path: Option<PathBuf>, inode: u64) -> Named {
    let Some(path) = path else {
        return ("(unknown)".into(), Some("its path could not be recorded".into()));
    };
    let problem = match path.metadata() {
        _ if path.to_str().is_none() => Some("its path is not UTF-8, as a plan must be".into()),
        Ok(found) if found.ino() == inode => {
            executables::check(&path).err().map(|refusal| format!("{refusal:#}"))
        }
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Some(format!("its path cannot be followed: {error}"))
        }
        _ => Some("the file has been deleted or replaced, or is in a container".into()),
    };
    (path.to_string_lossy().into_owned(), problem)
}
