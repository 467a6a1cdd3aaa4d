// SPDX-License-Identifier: MIT
//! Tries candidates against stock on a real load, and keeps those that win.

pub mod candidates;
pub mod cleanup;
mod gains;
mod job;
pub mod measure;
pub mod race;
pub mod report;
pub mod score;
mod server;
mod survey;
pub mod text;
mod trials;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use locktune_core::plan::Plan;
use locktune_core::planner;
use locktune_core::profile::{Profile, USER_LOCKS};
use locktune_system::machine::Machine;
use locktune_system::machine::processes::Process;
use locktune_system::progress::Progress;
use locktune_system::transaction::UNCHANGED;

use self::candidates::Candidate;
use self::job::Runner;
use self::measure::Scoring;
use self::race::{Outcome, Race, Terms, Track};
use self::report::Report;
use self::server::Server;
use self::trials::LiveTrials;

const FIRST_TRIAL_FAILED: &str = "the first trial, with nothing tuned, failed";

/// What a trial runs.
#[derive(Clone, Debug)]
pub struct Load {
    /// The program to tune or, with a `pid`, what puts load on that. If empty, a trial only waits.
    pub command: Vec<OsString>,
    pub pid: Option<u32>,
    /// How long it waits.
    pub trial_time: Duration,
    /// After a switch, for a live load to get used to it.
    pub settle_time: Duration,
}

impl Load {
    /// Whether what is tuned keeps running from trial to trial.
    fn is_live(&self) -> bool {
        self.pid.is_some() || self.command.is_empty()
    }
}

pub struct Request {
    /// Where the candidates come from. Without it, the load is probed.
    pub plan: Option<Plan>,
    pub max_candidates: usize,
    pub load: Load,
    pub scoring: Scoring,
    pub terms: Terms,
    pub budget: Duration,
}

/// Where the candidates come from, and what is known of the program beforehand.
struct Source {
    plan: Plan,
    /// Why its sections must not be delegated.
    delegation_obstacle: Option<String>,
    /// What cannot be seen or tried, as sentences.
    blind_spots: Vec<String>,
}

fn source(
    request: &Request,
    runner: &Runner,
    server: &Result<Server>,
    progress: &mut dyn Progress,
) -> Result<Source> {
    let load = &request.load;
    let mut probe = |survey: fn(&Runner, &Load) -> Result<Profile>| {
        progress.begin("probing the load", false);
        let surveyed = survey(runner, load);
        ensure!(!runner.is_interrupted(), "interrupted; {UNCHANGED}");
        ensure!(
            !runner.must_stop(),
            "the time budget ran out before the first trial; raise --budget"
        );
        surveyed
    };
    let (mut plan, profile) = match &request.plan {
        Some(plan) => {
            let delegates = candidates::of_plan(plan).iter().any(Candidate::delegates_in_program);
            (
                plan.clone(),
                (delegates && !load.is_live()).then(|| probe(survey::locks)).transpose()?,
            )
        }
        None => {
            let mut profile = probe(survey::whole)?;
            // The sentences below say more exactly what can be seen of a server's own locks.
            profile.unavailable.retain(|gap| !load.is_live() || gap.what != USER_LOCKS);
            (planner::plan(&profile)?, Some(profile))
        }
    };
    let mut blind_spots = Vec::new();
    if request.plan.is_none() && load.is_live() {
        match server {
            Ok(server) => drop(plan.locks.splice(..0, server.contended_locks()?)),
            Err(why) => blind_spots
                .push(format!("The program's own locks can be neither seen nor tried: {why:#}.")),
        }
        blind_spots.push(
            "Core latency was not measured, to spare the live load; for RON on kernel locks, pass \
             a --plan from locktune probe."
                .into(),
        );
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

fn hold_race(trials: &mut LiveTrials, terms: Terms) -> Result<Race> {
    trials.begin()?;
    // Unscored: it fills the caches, and shows a mistake before anything is tuned.
    if let Outcome::Failed(why) = trials.trial(&[]) {
        bail!("{FIRST_TRIAL_FAILED}: {why}");
    }
    let candidates = trials.candidates.clone();
    let targets: Vec<_> = candidates.iter().map(Candidate::target).collect();
    Race::run(trials, &targets, terms, &mut fastrand::Rng::new())
}

/// Nothing that was measured without the server says anything about it.
fn check_alive(machine: &Machine, server: Option<Process>, when: &str) -> Result<()> {
    match server.filter(|server| !server.is_running(&machine.root)) {
        Some(Process { pid, .. }) => bail!("process {pid} ended {when}; no plan was written"),
        None => Ok(()),
    }
}

/// However it ends, the machine and the server are left as they were found.
pub fn run(machine: &Machine, request: &Request, progress: &mut dyn Progress) -> Result<Report> {
    let runner = Runner::new(request.budget)?;
    let server = request
        .load
        .pid
        .context("no program was given: add --pid")
        .and_then(|pid| Server::find(machine, pid));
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

    let race =
        (!trials.candidates.is_empty()).then(|| hold_race(&mut trials, request.terms)).transpose();
    trials.end().context("putting things back after the trials")?;
    check_alive(machine, watched, &trials.last_trial)?;
    Ok(Report {
        origin: machine.clock_origin,
        measure: request.scoring.describe(),
        race: race?,
        candidates: trials.candidates,
        skipped,
        elapsed: runner.elapsed(),
        interrupted: runner.is_interrupted(),
        source,
        blind_spots,
    })
}
