// SPDX-License-Identifier: MIT
//! Runs real trials: puts candidates in force, scores the load, and checks that they stayed in
//! force.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use locktune_core::plan::Plan;
use locktune_system::components::pthread::places::Places;
use locktune_system::components::pthread::review::Review;
use locktune_system::components::pthread::rules::Rules;
use locktune_system::components::pthread::segment::{Setup, Snapshot};
use locktune_system::components::pthread::{self, Preload, executable};
use locktune_system::machine::Machine;
use locktune_system::machine::processes::Process;
use locktune_system::progress::Progress;
use locktune_system::transaction::Wanted;
use locktune_system::transaction::experiment::{self, Experiment};

use super::Request;
use super::ab_test::{Outcome, Testbed};
use super::candidates::{self, Candidate};
use super::job::Runner;
use super::server::Server;

/// A candidate's trial counts as hung after this many times the longest stock trial, plus
/// `HANG_MARGIN`.
const HANG_FACTOR: u32 = 10;
/// The time that is added to the limit from `HANG_FACTOR`.
const HANG_MARGIN: Duration = Duration::from_secs(5);
/// The time beyond the budget for ending the last trial, after which the guard restores the kernel.
const GUARD_MARGIN: Duration = Duration::from_secs(60);

/// The testbed that runs trials on the real machine.
pub struct LiveTrials<'a> {
    request: &'a Request,
    runner: &'a Runner,
    source: &'a Plan,
    progress: &'a mut dyn Progress,
    machine: &'a Machine,
    places: Places,
    /// The server whose locks can be switched, or the reason why there is none.
    server: Result<Server>,
    /// The process that `--pid` names, whether or not it has the library.
    watched: Option<Process>,
    /// The review of the code of a command that is run for each trial. It is made once a candidate
    /// needs it.
    review: Option<Review>,
    pub candidates: Vec<Candidate>,
    /// The words that say when the latest trial ran, such as "during a trial of ABIS", for the
    /// message if the server ends.
    pub last_trial: String,
    experiment: Option<Experiment<'a>>,
    longest_stock: Duration,
}

/// Fails if the program never loaded the library, or if one of its locks fell back to stock.
fn check_held(found: &Snapshot) -> Result<()> {
    let why = found.unseen.as_deref().unwrap_or("it did not load the preload library");
    ensure!(found.settings.attached > 0, "the program kept stock locks: {why}");
    match found.classes.iter().find_map(|class| class.fallback_reason.as_ref()) {
        Some(reason) => bail!("it fell back to stock: {reason}"),
        None => Ok(()),
    }
}

impl<'a> LiveTrials<'a> {
    pub fn new(
        machine: &'a Machine,
        request: &'a Request,
        runner: &'a Runner,
        source: &'a Plan,
        server: Result<Server>,
        watched: Option<Process>,
        progress: &'a mut dyn Progress,
    ) -> Result<Self> {
        let topology = machine.topology()?;
        Ok(Self {
            request,
            runner,
            source,
            progress,
            machine,
            places: Places::new(&source.ring(&topology)?, &topology),
            server,
            watched,
            review: None,
            candidates: Vec::new(),
            last_trial: "before the first trial".into(),
            experiment: None,
            longest_stock: Duration::ZERO,
        })
    }

    /// Resolves a plan against the running kernel. This is done afresh each time, since a kernel
    /// module may have come or gone.
    fn wanted(&self, plan: &Plan) -> Result<Wanted> {
        Wanted::of_plan(self.machine, plan)
    }

    /// Adds the candidate to those to try, or fails with the reason why this machine cannot try it.
    pub fn admit(&mut self, candidate: &Candidate) -> Result<()> {
        let (plan, load) =
            (candidates::plan_of(self.source, [candidate.clone()]), &self.request.load);
        let rules = Rules::of_plan(&plan)?;
        if !candidate.is_in_program() {
            experiment::check_and_build(self.machine, &self.wanted(&plan)?)?;
        } else if load.is_live() {
            let server = self.server.as_ref().map_err(|why| anyhow::anyhow!("{why:#}"))?;
            rules.refusal(&server.review).map_or(Ok(()), |refusal| bail!(refusal))?;
        } else if let Some(obstacle) = executable::obstacle(&load.command[0]) {
            ensure!(obstacle.children_can_preload(), "{obstacle}");
            self.review = Some(Review::default());
        } else if rules.need_review() {
            let review = self.review.get_or_insert_with(|| Review::of_command(&load.command[0]));
            rules.refusal(review).map_or(Ok(()), |refusal| bail!(refusal))?;
        }
        self.candidates.push(candidate.clone());
        Ok(())
    }

    fn must_stop(&self) -> bool {
        self.runner.must_stop()
            || self.watched.is_some_and(|server| !server.is_running(&self.machine.root))
    }

    /// Returns the server, if any candidate is for one of its locks.
    fn server(&self) -> Option<&Server> {
        self.server.as_ref().ok().filter(|_| self.candidates.iter().any(Candidate::is_in_program))
    }

    /// Arranges for the kernel and the server to be restored after a crash. From here on trials may
    /// change them, until [`Self::end`].
    pub fn begin(&mut self) -> Result<()> {
        if !self.candidates.iter().all(Candidate::is_in_program) {
            let left = self.runner.budget.saturating_sub(self.runner.elapsed());
            self.experiment = Some(Experiment::begin(self.machine, left + GUARD_MARGIN)?);
        }
        self.progress.begin("running the trials", true);
        self.server().map_or(Ok(()), |server| server.register_for_cleanup(&self.runner.cleanup))
    }

    /// Restores the server and the kernel. Both are attempted, even if one fails.
    pub fn end(&mut self) -> Result<()> {
        let server = self.server().map_or(Ok(()), |server| server.restore(&self.runner.cleanup));
        self.experiment.take().map_or(Ok(()), Experiment::end).and(server)
    }

    /// Puts `plan` in force in the kernel and in the server. For a command that each trial starts,
    /// it returns the preload to start it with. Stock has no library at all.
    fn enforce(&self, plan: &Plan) -> Result<Option<Preload>> {
        if let Some(experiment) = &self.experiment {
            experiment.set(&self.wanted(plan)?)?;
        }
        let rules = Rules::of_plan(plan)?;
        if let Some(server) = self.server() {
            return server.set(rules).map(|()| None).context("cannot switch the server");
        }
        let command = &pthread::describe(&self.request.load.command);
        let setup = Setup {
            command,
            places: &self.places,
            rules: &rules,
            measuring: false,
            review: self.review.as_ref(),
        };
        (rules != Rules::default()).then(|| Preload::prepare(self.machine, &setup)).transpose()
    }

    fn attempt(&self, plan: &Plan, limit: Duration) -> Result<Outcome> {
        let preload = self.enforce(plan)?;
        let load = &self.request.load;
        if load.is_live() {
            self.runner.sleep(load.settle_time)?;
        }
        let outcome = self.request.scoring.measure(self.runner, load, preload.as_ref(), limit)?;

        if let Some(reason) =
            self.experiment.as_ref().map(Experiment::fallback_reason).transpose()?.flatten()
        {
            bail!("it went back to stock: {reason}");
        }
        let program = preload.map(|preload| preload.segment.read());
        program.or(self.server().map(Server::read)).map_or(Ok(()), |found| check_held(&found?))?;
        Ok(outcome)
    }
}

impl Testbed for LiveTrials<'_> {
    fn trial(&mut self, chosen: &[usize]) -> Outcome {
        self.progress.advance(self.spent());
        if self.must_stop() {
            return Outcome::Stopped;
        }
        let names: Vec<_> = chosen.iter().map(|&i| self.candidates[i].to_string()).collect();
        self.last_trial = match chosen {
            [] => "during a trial with nothing tuned".into(),
            _ => format!("during a trial of {}", names.join(" and ")),
        };
        let plan =
            candidates::plan_of(self.source, chosen.iter().map(|&i| self.candidates[i].clone()));
        let limit = match chosen {
            [] => Duration::MAX,
            _ => self.longest_stock * HANG_FACTOR + HANG_MARGIN,
        };
        let started = Instant::now();
        let outcome = self.attempt(&plan, limit);
        if chosen.is_empty() {
            self.longest_stock = self.longest_stock.max(started.elapsed());
        }
        outcome.unwrap_or_else(|why| match self.must_stop() {
            true => Outcome::Stopped,
            false => Outcome::Failed(format!("{why:#}")),
        })
    }

    fn spent(&self) -> f64 {
        self.runner.elapsed().div_duration_f64(self.runner.budget)
    }
}
