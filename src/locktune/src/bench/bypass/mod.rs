// SPDX-License-Identifier: MIT
//! Compares three ways to read a cached file: a `pread` loop, the same loop under Userspace Bypass,
//! and io_uring.

mod file;
mod report;
mod ring;
pub mod text;
pub mod worker;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fmt, fs};

use anyhow::{Context, Result, ensure};
use locktune_system::machine::Machine;
use locktune_system::progress::Progress;
use locktune_system::transaction::temporary::{Bypass, Reservation};
use locktune_system::{daemon, trust};
use serde::{Deserialize, Serialize};

pub use self::file::BYTES as MAX_SIZE;
pub use self::report::{Report, Row};
use self::ring::Ring;
use self::worker::{Job, MAX_LEARNING, Trial};
use super::process::{self, Worker};
use super::rounds::{Schedule, Trials};

/// The default folder for the file. It is not /tmp, because that is often a tmpfs, and io_uring
/// hands every read from a tmpfs to another thread.
pub const SCRATCH: &str = "/var/tmp";

/// A way to read the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Native,
    Bypassed,
    IoUring,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The options of `locktune bench --bypass`.
pub struct Request {
    /// The read sizes to compare, in bytes.
    pub sizes: Vec<usize>,
    /// The number of reads in each of io_uring's batches.
    pub queue_depth: u32,
    pub schedule: Schedule,
}

/// The options, scratch folder and interruption flag that all trials share.
struct Fixture<'a> {
    request: &'a Request,
    folder: &'a Path,
    stop: &'a AtomicBool,
}

/// Runs every method at every size. A method that this machine cannot use gets a row that says why.
pub fn run(machine: &Machine, request: &Request, progress: &mut dyn Progress) -> Result<Report> {
    let reservation = Reservation::<Bypass>::new(machine);
    let obstacle = |error: &anyhow::Error| format!("{error:#}");
    let availability = [
        (Method::Native, None),
        (Method::Bypassed, reservation.as_ref().err().map(obstacle)),
        (Method::IoUring, Ring::new(request.queue_depth, 0).as_ref().err().map(obstacle)),
    ];
    let available = availability.iter().filter(|(_, unavailable)| unavailable.is_none());
    let methods: Vec<_> = available.map(|&(method, _)| method).collect();

    let stop = daemon::catch_signals()?;
    let scratch = env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
    let scratch = scratch.unwrap_or(SCRATCH.into());
    let folder = trust::scratch_in(scratch.as_ref())
        .context("cannot make a scratch folder; set TMPDIR to another place")?;
    let fixture = Fixture { request, folder: folder.path(), stop: &stop };
    let results = match reservation {
        Ok(reservation) => {
            progress.begin("loading the module", false);
            reservation.with_module(|module| fixture.trials(&methods, Some(module), progress))
        }
        Err(_) => fixture.trials(&methods, None, progress),
    }?;

    let mut rows = Vec::new();
    for (&size, results) in request.sizes.iter().zip(&results) {
        let native = results[0].as_deref().unwrap_or_default();
        let mut results = results.iter();
        for (method, unavailable) in availability.clone() {
            let row = |trials| Row::of(size, method, trials, native);
            rows.push(match unavailable.is_none().then(|| results.next()).flatten() {
                Some(Ok(trials)) => row(trials),
                Some(Err(why)) => Row { failure: Some(why.clone()), ..row(&[]) },
                None => Row { unavailable, ..row(&[]) },
            });
        }
    }
    Ok(Report {
        conditions: request.schedule.conditions(machine)?,
        kernel: machine.kernel().release,
        queue_depth: request.queue_depth,
        folder: scratch.to_string_lossy().into_owned(),
        results: rows,
    })
}

impl Fixture<'_> {
    fn trials(
        &self,
        methods: &[Method],
        module: Option<&Bypass>,
        progress: &mut dyn Progress,
    ) -> Result<Vec<Vec<Trials<Trial>>>> {
        let planned = module.map(|_| copy_of_locktune(self.folder)).transpose()?;
        let &Request { ref sizes, queue_depth, schedule } = self.request;
        schedule.run(&vec![methods.len(); sizes.len()], progress, |case, who| {
            let (method, size, duration) = (methods[who], sizes[case], schedule.duration);
            let job = Job { method, folder: self.folder.into(), size, queue_depth, duration };
            let trial =
                self.trial(&job, module, planned.as_deref().filter(|_| method == Method::Bypassed));
            ensure!(!self.stop.load(Relaxed), "interrupted; nothing is left loaded");
            Ok(trial)
        })
    }

    fn trial(&self, job: &Job, module: Option<&Bypass>, planned: Option<&Path>) -> Result<Trial> {
        // With no program to bypass, the module removes its hook, which would otherwise slow the
        // other methods.
        module.map(|module| module.set(planned)).transpose()?;
        run_worker(job, planned, self.stop)
    }
}

/// Copies this program into `folder`. The module selects programs by inode, so bypassing the copy
/// leaves the other trials and the translator service native.
pub fn copy_of_locktune(folder: &Path) -> Result<PathBuf> {
    let copy = folder.join("locktune");
    fs::copy(daemon::OWN_PROGRAM, &copy).context("cannot copy locktune")?;
    // The copy has the mode of the original, which its group may be able to write.
    fs::set_permissions(&copy, fs::Permissions::from_mode(0o700))?;
    Ok(copy)
}

/// Runs one trial in a process of this program, or of its `copy`.
pub fn run_worker(job: &Job, copy: Option<&Path>, stop: &AtomicBool) -> Result<Trial> {
    let program = copy.unwrap_or(daemon::OWN_PROGRAM.as_ref());
    let worker = Worker::start(process::command_of(program, job)?.arg("--bypass"))?;
    Ok(process::collect(vec![worker], job.duration, process::GRACE + MAX_LEARNING, stop)?.remove(0))
}
