// SPDX-License-Identifier: MIT
//! Tries candidates against stock on a real load, and keeps those that win.

pub mod candidates;
mod gains;
mod job;
pub mod keeper;
pub mod measure;
pub mod race;
pub mod report;
mod rig;
pub mod score;
mod server;
mod survey;

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use self::candidates::Candidate;
use self::job::Runner;
use self::measure::Scoring;
use self::race::{Outcome, Race, Terms, Track};
use self::report::Report;
use self::rig::Rig;
use self::server::Server;
use crate::apply::UNCHANGED;
use crate::plan::Plan;
use crate::profile::Origin;
use crate::progress::Progress;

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

fn source(
    request: &Request,
    runner: &Runner,
    server: Option<&Server>,
    progress: &mut dyn Progress,
) -> Result<Plan> {
    if let Some(plan) = &request.plan {
        return Ok(plan.clone());
    }
    progress.begin("probing the load", false);
    let surveyed = survey::survey(runner, &request.load);
    ensure!(!runner.is_interrupted(), "interrupted; {UNCHANGED}");
    ensure!(!runner.must_stop(), "the time budget ran out before the first trial; raise --budget");
    let mut plan = surveyed?;
    plan.locks.splice(..0, server.map(Server::contended_locks).transpose()?.unwrap_or_default());
    Ok(plan)
}

fn hold_race(rig: &mut Rig, terms: Terms) -> Result<Race> {
    rig.begin()?;
    // Unscored: it fills the caches, and shows a mistake before anything is tuned.
    if let Outcome::Failed(why) = rig.trial(&[]) {
        bail!("the first trial, with nothing tuned, failed: {why}");
    }
    let candidates = rig.candidates.clone();
    let targets: Vec<_> = candidates.iter().map(Candidate::target).collect();
    Race::run(rig, &targets, terms, &mut fastrand::Rng::new())
}

/// However it ends, the machine and the server are left as they were found.
pub fn run(request: &Request, progress: &mut dyn Progress) -> Result<Report> {
    let runner = Runner::new(request.budget)?;
    let server = request.load.pid.context("no program was given: add --pid").and_then(Server::find);
    let source = source(request, &runner, server.as_ref().ok(), progress)?;

    let mut rig = Rig::new(request, &runner, &source, server, progress)?;
    let mut skipped = Vec::new();
    for candidate in candidates::of_plan(&source) {
        let admitted = match rig.candidates.len() < request.max_candidates {
            true => rig.admit(&candidate).map_err(|why| format!("{why:#}")),
            false => Err(format!("--max-candidates is {}", request.max_candidates)),
        };
        skipped.extend(
            admitted.err().map(|why| (candidate, why.replace(&format!("{UNCHANGED}: "), ""))),
        );
    }

    let race = (!rig.candidates.is_empty()).then(|| hold_race(&mut rig, request.terms)).transpose();
    rig.end().context("putting things back after the trials")?;
    Ok(Report {
        origin: Origin::of_clock(),
        measure: request.scoring.describe(),
        race: race?,
        candidates: rig.candidates,
        skipped,
        elapsed: runner.elapsed(),
        interrupted: runner.is_interrupted(),
        source,
    })
}
