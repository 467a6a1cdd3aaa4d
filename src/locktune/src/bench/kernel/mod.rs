// SPDX-License-Identifier: MIT
//! Compares the kernel's policies with its stock locks, on workloads that check their own results.

mod exercise;
mod raw;
pub(crate) mod report;
pub mod text;
pub mod worker;
mod workload;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use locktune_core::counters::queue::QueueCounters;
use locktune_core::plan::{LockPlan, Plan, request};
use locktune_core::policy::Policy;
use locktune_system::components::locks::Resolver;
use locktune_system::components::locks::resolve::Target;
use locktune_system::machine::Machine;
use locktune_system::progress::Progress;
use locktune_system::transaction::temporary::{Locks, Reservation};
use locktune_system::{daemon, trust};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;

pub use self::report::{Report, Row};
use self::worker::Job;
pub use self::workload::Workload;
use super::process::{self, Worker};
use super::rounds::{Schedule, Speeds, Trials};

/// The tmpfs that holds the workloads' files. On a disk, the file system's own locks would be the
/// bottleneck.
const SCRATCH: &str = "/dev/shm";

/// A workload at one thread count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Case {
    pub workload: Workload,
    /// The number of threads, or of processes if the workload needs those.
    pub threads: usize,
}

/// The options of `locktune bench --kernel`.
pub struct Request {
    pub cases: Vec<Case>,
    /// The policies to compare with stock. Each case tries those that its lock supports.
    pub policies: Vec<Policy>,
    pub schedule: Schedule,
}

/// The result of one trial. The module's counters are `None` for stock.
pub struct Trial {
    speeds: Speeds,
    counters: Option<QueueCounters>,
}

/// A case, with its policies divided into those that this machine can run and those that it cannot.
struct PreparedCase {
    case: Case,
    /// Each policy to run, with its configuration for the module. Stock comes first and has none.
    /// The list is empty if there is nothing to compare stock with.
    contenders: Vec<(Policy, Option<Target>)>,
    /// Each policy that cannot run, with the reason.
    unavailable: Vec<(Policy, String)>,
}

fn plan_for(lock: &str, policy: Policy) -> Plan {
    Plan {
        locks: vec![LockPlan { name: lock.into(), policy, ..LockPlan::default() }],
        ..Plan::default()
    }
}

impl PreparedCase {
    fn new(case: Case, wanted: &[Policy], resolver: &Resolver) -> Self {
        let (mut contenders, mut unavailable) = (Vec::new(), Vec::new());
        for policy in case.workload.policies().filter(|policy| wanted.contains(policy)) {
            let plan = plan_for(case.workload.lock(), policy);
            let requests = request::of_plan(&plan);
            match requests.and_then(|requests| resolver.target(&plan, &requests)) {
                Ok(target) => contenders.push((policy, Some(target))),
                Err(error) => unavailable.push((policy, format!("{error:#}"))),
            }
        }
        if !contenders.is_empty() {
            contenders.insert(0, (Policy::Stock, None));
        }
        Self { case, contenders, unavailable }
    }

    fn rows(&self, results: &[Trials<Trial>]) -> Vec<Row> {
        let stock = results.first().and_then(|trials| trials.as_deref().ok()).unwrap_or_default();
        let row = |policy, trials| Row::of(self.case, policy, trials, stock);
        let tried =
            self.contenders.iter().zip(results).map(|(&(policy, _), trials)| match trials {
                Ok(trials) => row(policy, trials),
                Err(why) => Row { failure: Some(why.clone()), ..row(policy, &[]) },
            });
        let untried = (self.unavailable.iter())
            .map(|(policy, why)| Row { unavailable: Some(why.clone()), ..row(*policy, &[]) });
        tried.chain(untried).collect()
    }
}

/// Loads the lock module, runs every case, and unloads the module again.
pub fn run(machine: &Machine, request: &Request, progress: &mut dyn Progress) -> Result<Report> {
    let (kernel, schedule) = (machine.kernel(), request.schedule);
    let reservation = Reservation::<Locks>::new(machine)?;
    let resolver = Resolver::new(machine);
    let prepare = |&case| PreparedCase::new(case, &request.policies, &resolver);
    let cases: Vec<_> = request.cases.iter().map(prepare).collect();
    let sizes: Vec<_> = cases.iter().map(|prepared| prepared.contenders.len()).collect();
    if sizes.iter().all(|&size| size == 0) {
        match cases.iter().find_map(|prepared| prepared.unavailable.first()) {
            Some((policy, why)) => bail!("no policy is available; for {policy}: {why}"),
            None => bail!("none of these policies applies to these workloads"),
        }
    }
    prepare_for_workers()?;

    let stop = daemon::catch_signals()?;
    progress.begin("loading the module", false);
    let results = reservation.with_module(|module| {
        schedule.run(&sizes, progress, |case, who| {
            let PreparedCase { case, contenders, .. } = &cases[case];
            let trial = trial(module, *case, contenders[who].1.as_ref(), schedule.duration, &stop);
            ensure!(!stop.load(Relaxed), "interrupted; the module is unloaded");
            Ok(trial)
        })
    })?;
    Ok(Report {
        conditions: schedule.conditions(machine)?,
        results: cases
            .iter()
            .zip(results)
            .flat_map(|(prepared, all)| prepared.rows(&all))
            .collect(),
        kernel: kernel.release,
    })
}

/// Fails if the workloads cannot run here, and raises the limit that they would meet.
fn prepare_for_workers() -> Result<()> {
    let is_tmpfs = rustix::fs::statfs(SCRATCH).is_ok_and(|found| found.f_type == libc::TMPFS_MAGIC);
    ensure!(is_tmpfs, "the workloads need a tmpfs at {SCRATCH}");
    // Each thread or process takes two descriptors, and a large server has more than 512 CPUs.
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

fn run_workers(case: Case, duration: Duration, stop: &AtomicBool) -> Result<Speeds> {
    let folder = trust::scratch_in(SCRATCH.as_ref())?;
    let Case { workload, threads } = case;
    let (processes, threads) = if workload.needs_processes() { (threads, 1) } else { (1, threads) };
    let start = |process| {
        let folder = folder.path().to_owned();
        let job = Job { workload, folder, process, processes, threads, duration };
        Worker::start(process::command(&job)?.arg("--kernel"))
    };
    let workers = (0..processes).map(start).collect::<Result<_>>()?;
    Ok(Speeds::of(&process::finish(workers, duration, stop)?))
}

/// Runs one case on whatever locks the kernel has, for a probe to watch.
pub fn run_alone(case: Case, duration: Duration) -> Result<()> {
    prepare_for_workers()?;
    run_workers(case, duration, &*daemon::catch_signals()?).map(drop)
}

fn trial(
    module: &Locks,
    case: Case,
    target: Option<&Target>,
    duration: Duration,
    stop: &AtomicBool,
) -> Result<Trial> {
    module.set(target)?;
    let speeds = run_workers(case, duration, stop)?;
    if target.is_none() {
        return Ok(Trial { speeds, counters: None });
    }
    let counters = module.counters()?.and_then(|mut counters| counters.locks.pop());
    let counters = counters.context("the module lost its plan")?;
    if let Some(why) = counters.fallback_reason() {
        bail!("the lock went back to stock: {why}");
    }
    Ok(Trial { speeds, counters: Some(counters.queue) })
}
