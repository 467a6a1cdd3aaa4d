// SPDX-License-Identifier: MIT
//! Traces system calls in short bursts, because tracing them all would slow the workload.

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
/// The longest mean pause between bursts. Pauses start at one burst's length and double, so that a
/// short command is sampled several times.
const LONGEST_PAUSE: Duration = Duration::from_millis(380);

/// A background thread that traces system calls in bursts. Dropping this ends the tracing too.
pub struct Bursts {
    stop: Sender<()>,
    thread: JoinHandle<Result<HotSyscalls>>,
}

impl Bursts {
    /// Starts tracing. The first burst is on when this returns, so that even the shortest command
    /// is sampled.
    pub fn start(machine: &Machine, route: Route, filter: &Filter) -> Result<Self> {
        require([architecture()])?;
        let (root, origin) = (machine.root.clone(), machine.clock_origin);
        ensure!(route == Route::Libbpf, "tracing system calls takes BTF and libbpf, not BCC");
        let process = match filter {
            Filter::Selected(selection) => {
                selection.only_process().map(|pid| describe(&root, pid)).transpose()?
            }
            _ => None,
        };
        let whole_machine = *filter == Filter::Machine;
        let mut tracer = SyscallTracer::load(&root, filter, CHAINABLE, SHORT_PATH_NS)?;
        let first = tracer.begin()?;
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            let tally = repeat(&root, &mut tracer, first, &stopped, process.is_some())?;
            let hot = tally.report(|file| Ok(name(tracer.path(file)?, file.inode)))?;
            Ok(HotSyscalls { origin, whole_machine, process, lost_events: tracer.lost()?, ..hot })
        })?;
        Ok(Self { stop, thread })
    }

    /// Stops tracing and returns the results. They have no modelled savings yet;
    /// [`super::hot::rank`] adds those.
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
        // A burst is weighted to stand for the pause before it too. Otherwise a command's start,
        // where pauses are short, would count for too much.
        tally.add(tracer.end(burst)?, 1.0 + paused.div_duration_f64(BURST), cgroup_of);
        paused = (2 * paused).clamp(BURST, LONGEST_PAUSE);
        // A random pause cannot fall in step with the workload.
        if !goes_on || !goes_on_after(paused.mul_f64(0.5 + fastrand::f64())) {
            return Ok(tally);
        }
        burst = tracer.begin()?;
    }
}

/// Returns an executable's path as text, and the reason why a plan cannot use it, if there is one.
///
/// To see whether the path still leads to the traced file, only inode numbers are compared, because
/// btrfs and overlayfs give stat(2) a device of their own.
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
