// SPDX-License-Identifier: MIT
//! `locktune tune`: tries candidates against stock on a real load, and keeps those that win.

pub mod ab_test;
pub mod candidates;
pub mod cleanup;
mod gains;
mod job;
pub mod measure;
mod probe;
pub mod report;
mod server;
pub mod text;
mod trials;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use locktune_core::plan::Plan;
use locktune_core::planner;
use locktune_core::profile::{Profile, USER_LOCKS};
use locktune_system::latest::Latest;
use locktune_system::machine::Machine;
use locktune_system::machine::processes::Process;
use locktune_system::progress::Progress;
use locktune_system::transaction::UNCHANGED;

use self::ab_test::{AbTest, Criteria, Outcome, Testbed};
use self::candidates::Candidate;
use self::job::Runner;
use self::measure::Scoring;
use self::report::Report;
use self::server::Server;
use self::trials::LiveTrials;

const FIRST_TRIAL_FAILED: &str = "the first trial, with nothing tuned, failed";

/// The workload that each trial measures.
#[derive(Clone, Debug)]
pub struct Load {
    /// The program to tune or, with a `pid`, the client that puts load on that server. If it is
    /// empty, a trial only waits.
    pub command: Vec<OsString>,
    /// The running server that is switched between trials.
    pub pid: Option<u32>,
    /// The systemd service whose main process that is.
    pub unit: Option<String>,
    /// The length of a trial that has no command.
    pub trial_time: Duration,
    /// The pause between switching a live load and measuring it.
    pub settle_time: Duration,
}

impl Load {
    /// Whether what is tuned keeps running from trial to trial.
    fn is_live(&self) -> bool {
        self.pid.is_some() || self.command.is_empty()
    }
}

/// The options of `locktune tune`.
pub struct Request {
    /// The plan that the candidates come from. Without one, the load is probed and planned first.
    pub plan: Option<Plan>,
    /// This machine's latest profile, which spares some or all of that probe.
    pub latest: Option<Latest>,
    pub max_candidates: usize,
    pub load: Load,
    pub scoring: Scoring,
    pub criteria: Criteria,
    pub budget: Duration,
}

/// The plan that the candidates come from, and what is known of the program before the trials.
struct Source {
    plan: Plan,
    /// The reason why the program's critical sections must not be delegated, if there is one.
    delegation_obstacle: Option<String>,
    /// Sentences for the report that say where the candidates are from, and what cannot be seen or tried.
    blind_spots: Vec<String>,
}

fn source(
    request: &Request,
    runner: &Runner,
    server: &Result<Server>,
    progress: &mut dyn Progress,
) -> Result<Source> {
    let load = &request.load;
    let mut probe = |run_probe: fn(&Runner, &Load) -> Result<Profile>| {
        progress.begin("probing the load", false);
        let probed = run_probe(runner, load);
        ensure!(!runner.is_interrupted(), "interrupted; {UNCHANGED}");
        ensure!(
            !runner.must_stop(),
            "the time budget ran out before the first trial; raise --budget"
        );
        probed
    };
    let mut blind_spots = Vec::new();
    let (mut plan, profile) = match &request.plan {
        Some(plan) => {
            let delegates = candidates::of_plan(plan).iter().any(Candidate::delegates_in_program);
            (plan.clone(), (delegates && !load.is_live()).then(|| probe(probe::locks)).transpose()?)
        }
        None => {
            let mut profile =
                match request.latest.as_ref().filter(|it| probe::is_of(&it.profile, load)) {
                    Some(latest) => {
                        blind_spots.push(format!(
                            "The candidates are from the latest profile, {}.",
                            latest.describe()
                        ));
                        latest.profile.clone()
                    }
                    None => probe(probe::whole)?,
                };
            if let Some(latest) = request.latest.as_ref().filter(|_| profile.latency.is_none()) {
                profile.adopt_latency(latest.profile.clone());
            }
            // The sentences below say more exactly what can be seen of a server's own locks.
            profile.unavailable.retain(|gap| !load.is_live() || gap.what != USER_LOCKS);
            (planner::plan(&profile)?, Some(profile))
        }
    };
    if request.plan.is_none() && load.is_live() {
        match server {
            Ok(server) => drop(plan.locks.splice(..0, server.contended_locks()?)),
            Err(why) => blind_spots
                .push(format!("The program's own locks can be neither seen nor tried: {why:#}.")),
        }
        blind_spots.extend(plan.order.is_none().then(|| {
            "Core latency was not measured, to spare the live load; for RON on kernel locks, run \
             locktune probe first."
                .into()
        }));
    }
    let delegation_obstacle = match (server, profile) {
        (Ok(server), _) => server.delegation_obstacle()?,
        (_, Some(profile)) if !load.is_live() => {
            let unseen = profile.gap(USER_LOCKS).filter(|_| profile.delegation.is_none());
            unseen.or(profile.delegation_obstacle()).map(String::from)
        }
        _ => None,
    };
    Ok(Source { plan, delegation_obstacle, blind_spots })
}

fn run_ab_test(trials: &mut LiveTrials, criteria: Criteria) -> Result<AbTest> {
    trials.begin()?;
    // This first trial is not scored. It warms the caches, and exposes a mistake in the command
    // before anything is tuned.
    if let Outcome::Failed(why) = trials.trial(&[]) {
        bail!("{FIRST_TRIAL_FAILED}: {why}");
    }
    let candidates = trials.candidates.clone();
    let targets: Vec<_> = candidates.iter().map(Candidate::target).collect();
    AbTest::run(trials, &targets, criteria, &mut fastrand::Rng::new())
}

/// Fails if the server has ended, because trials that ran without it say nothing about it.
fn check_alive(machine: &Machine, server: Option<Process>, when: &str) -> Result<()> {
    match server.filter(|server| !server.is_running(&machine.root)) {
        Some(Process { pid, .. }) => bail!("process {pid} ended {when}; no plan was written"),
        None => Ok(()),
    }
}

/// Finds the candidates, runs the trials, and returns the results. However it ends, the machine and
/// the server are left as they were found.
pub fn run(machine: &Machine, request: &Request, progress: &mut dyn Progress) -> Result<Report> {
    let runner = Runner::new(request.budget)?;
    let server = request
        .load
        .pid
        .context("no program was given: add --pid or --unit")
        .and_then(|pid| Server::find(machine, pid, request.load.unit.as_deref()));
    let watched = request.load.pid.map(|pid| Process::of(&machine.root, pid)).transpose()?;
    let source = source(request, &runner, &server, progress);
    check_alive(machine, watched, "while it was probed")?;
    let Source { plan: source, delegation_obstacle, blind_spots } = source?;

    let mut trials =
        LiveTrials::new(machine, request, &runner, &source, server, watched, progress)?;
    let mut skipped = Vec::new();
    for candidate in candidates::of_plan(&source) {
        let obstacle = delegation_obstacle.as_ref().filter(|_| candidate.delegates_in_program());
        let admitted = match obstacle {
            Some(why) => Err(format!("delegation is not known to be safe: {why}")),
            None if trials.candidates.len() == request.max_candidates => {
                Err(format!("--max-candidates is {}", request.max_candidates))
            }
            None => trials.admit(&candidate).map_err(|why| format!("{why:#}")),
        };
        skipped.extend(
            admitted.err().map(|why| (candidate, why.replace(&format!("{UNCHANGED}: "), ""))),
        );
    }

    let ab_test = (!trials.candidates.is_empty())
        .then(|| run_ab_test(&mut trials, request.criteria))
        .transpose();
    trials.end().context("putting things back after the trials")?;
    check_alive(machine, watched, &trials.last_trial)?;
    Ok(Report {
        origin: machine.clock_origin,
        measure: request.scoring.describe(),
        ab_test: ab_test?,
        candidates: trials.candidates,
        skipped,
        elapsed: runner.elapsed(),
        interrupted: runner.is_interrupted(),
        source,
        unit: request.load.unit.clone(),
        blind_spots,
    })
}
