// SPDX-License-Identifier: MIT
//! `locktune selftest`: tortures each kernel component on this machine, under the guard.
//!
//! Only the module's private locks and locktune's own processes are tuned. A component passes on
//! its checks alone. Its speed is reported beside the forecast, and decides nothing.

mod abis;
mod bypass;
mod locks;
mod order;
mod report;
pub mod text;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use locktune_core::cpu::CpuId;
use locktune_core::policy::Policy;
use locktune_core::profile::Profile;
use locktune_system::check::require;
use locktune_system::components::component;
use locktune_system::components::locks::counters::{Counters, LockCounters};
use locktune_system::daemon;
use locktune_system::machine::{Machine, affinity, topology};
use locktune_system::modules::requirements::loading;
use locktune_system::probe::{self, Part};
use locktune_system::progress::Progress;
use locktune_system::transaction::experiment::{self, Experiment};
use locktune_system::transaction::{Wanted, selftest_record};
use serde::Serialize;

pub use self::report::{Case, ComponentReport, Report, Verdict};
use crate::bench::Schedule;

const ROUNDS: usize = 3;
/// The most time for the latency matrix, which gives the ring and the forecasts.
const LATENCY_BUDGET: Duration = Duration::from_secs(20);
/// The time that the guard allows a component beyond its duration, for switching and for staging.
const SLACK: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Component {
    Ron,
    Cst,
    Tclock,
    Bypass,
    Abis,
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What the tests of all the components work with.
struct Bench<'a> {
    machine: &'a Machine,
    profile: Profile,
    /// The CPUs to run on, in ring order.
    ring: Vec<CpuId>,
    /// The time for one component.
    duration: Duration,
    stop: &'a AtomicBool,
}

impl Bench<'_> {
    /// Returns the schedule that fills a component's time with this many cases, each against stock.
    fn schedule(&self, cases: usize) -> Schedule {
        Schedule { rounds: ROUNDS, duration: self.duration / (ROUNDS * cases * 2) as u32 }
    }

    fn check_interruption(&self) -> Result<()> {
        ensure!(!self.stop.load(Relaxed), "interrupted; everything is stock again");
        Ok(())
    }

    /// Runs `test` under a guard, with the kernel set to `first`, and then makes it stock again. If
    /// the kernel cannot be set so, the inner error says why.
    fn guarded<T>(
        &self,
        first: &Wanted,
        test: impl FnOnce(&Experiment) -> Result<T>,
    ) -> Result<Result<T>> {
        if let Err(why) = experiment::check_and_build(self.machine, first) {
            return Ok(Err(why));
        }
        let experiment = Experiment::begin(self.machine, self.duration + SLACK)?;
        let result = match experiment.set(first) {
            Ok(()) => test(&experiment).map(Ok),
            Err(why) => Ok(Err(why)),
        };
        experiment.end().and(result)
    }

    /// Returns the counters of the private lock that is under test.
    fn lock_counters(&self) -> Result<LockCounters> {
        let counters = Counters::read(&self.machine.root)?.and_then(|mut all| all.locks.pop());
        counters.context("the module lost its plan")
    }

    fn test(&self, component: Component, progress: &mut dyn Progress) -> Result<ComponentReport> {
        progress.begin(&format!("testing {component}"), false);
        let cases = match component {
            Component::Ron => locks::test(self, Policy::Ron, progress),
            Component::Cst => locks::test(self, Policy::Cst, progress),
            Component::Tclock => locks::test(self, Policy::Tclock, progress),
            Component::Bypass => bypass::test(self, progress),
            Component::Abis => abis::test(self, progress),
        };
        Ok(ComponentReport::new(component, cases?))
    }
}

/// Tests each component for `duration`, and records which have passed.
pub fn run(
    machine: &Machine,
    components: &BTreeSet<Component>,
    duration: Duration,
    progress: &mut dyn Progress,
) -> Result<Report> {
    require(loading(&machine.kernel()))?;
    ensure!(
        component::Component::loaded(&machine.root).is_empty(),
        "a plan is applied, and the test would replace it; run locktune revert first"
    );
    let request = probe::Request {
        parts: vec![Part::Latency, Part::Syscall],
        workload: None,
        latency_budget: LATENCY_BUDGET.min(duration),
        isolated_cpus: false,
        route: Default::default(),
    };
    let profile = probe::run(machine, &request, progress)?;
    let usable = &affinity::allowed()? - &topology::isolated_cpus(&machine.root)?;
    let ring =
        profile.order.as_ref().map_or(machine.topology()?.natural_order(), |it| it.cpus.clone());
    let ring = Vec::from_iter(ring.into_iter().filter(|cpu| usable.contains(cpu)));
    ensure!(ring.len() > 1, "nothing can contend on fewer than 2 CPUs");

    let stop = daemon::catch_signals()?;
    let bench = Bench { machine, profile, ring, duration, stop: &stop };
    let mut tested = Vec::new();
    for &component in components {
        let result = bench.test(component, progress)?;
        selftest_record::update(
            machine,
            &component.to_string(),
            result.verdict == Verdict::Passed,
        )?;
        tested.push(result);
    }
    Report::new(machine, &bench.profile, bench.ring.len(), duration, tested)
}
