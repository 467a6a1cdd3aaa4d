// SPDX-License-Identifier: MIT
//! Reads every source's running totals.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use locktune_core::lock::Kind;
use locktune_core::plan::Choice;
use locktune_core::profile::TlbSender;
use locktune_core::sample::activity::Activity;
use locktune_system::components::abis::counters::Counters as AbisCounters;
use locktune_system::components::bypass::counters::Counters as BypassCounters;
use locktune_system::components::locks::counters::Counters;
use locktune_system::components::pthread::programs::{self, Program};
use locktune_system::contention::{Interpreter, Observations, Watcher};
use locktune_system::machine::Machine;
use locktune_system::machine::activity::ActivityMeter;
use locktune_system::machine::interrupts::Shootdowns;
use locktune_system::machine::selection::Selection;
use locktune_system::trace::kernel_map::KernelMap;
use locktune_system::trace::locks::LockTracer;
use locktune_system::trace::naming::{Group, Namer};
use locktune_system::trace::tlb::TlbTracer;
use locktune_system::trace::{Filter, Route};
use locktune_system::transaction::journal;

use super::Available;
use super::metric::{Metric, MetricReader};

pub const NO_RON: &str = "No kernel lock has RON. To try it, pick a spinlock in top and press s, \
                          or run locktune probe, plan and apply.";
const NO_BYPASS: &str = "Bypass is not loaded. Apply a plan with a [[bypass]] table; locktune \
                         probe and plan pick programs.";
const NO_ABIS: &str = "This kernel has no ABIS; locktune build --abis packages one that has.";
const ABIS_OFF: &str = "ABIS is off. Apply a plan that has enabled = true under [abis].";

/// The running totals of every source at one moment.
pub struct Sample {
    /// The time since the sampler started.
    pub time: Duration,
    pub contention: Available<Contention>,
    /// The futex waits, and the stacks of waiters and holders. Like `senders`, they cover only the
    /// time since the last sample.
    pub observed: Available<Observations>,
    /// The counters of the lock module.
    pub module: Available<Counters>,
    pub bypass: Available<BypassCounters>,
    pub shootdowns: Available<Shootdowns>,
    /// The processes that requested TLB shootdowns. These counts cover
    /// only the time since the last sample.
    pub senders: Available<Vec<TlbSender>>,
    /// The counters of ABIS, which are available only while it is on.
    pub abis: Available<AbisCounters>,
    /// This and `metric` cover only the time since the last sample too.
    pub activity: Available<Activity>,
    /// The load's own figure, or `None` without `--metric`.
    pub metric: Option<Available<f64>>,
    pub programs: Vec<Program>,
    /// The choices of the plan that was last applied.
    pub choices: Vec<Choice>,
}

/// The lock tracer's totals, by lock name and kind.
#[derive(Default)]
pub struct Contention {
    pub locks: BTreeMap<(String, Kind), Group>,
    /// The number of waits that the tracer could not record.
    pub lost: u64,
}

/// The reader of all sources. It keeps the eBPF tracers attached while it exists.
pub struct Sampler {
    machine: Machine,
    started: Instant,
    /// The processes to watch, or `None` for the whole machine.
    selection: Option<Selection>,
    waits: Available<(Watcher, Interpreter)>,
    locks: Available<(LockTracer, Namer)>,
    senders: Available<TlbTracer>,
    activity: ActivityMeter,
    metric: Option<MetricReader>,
}

fn reason(error: anyhow::Error) -> String {
    format!("{error:#}")
}

fn loaded<T>(found: anyhow::Result<Option<T>>, otherwise: &str) -> Available<T> {
    found.map_err(reason)?.ok_or_else(|| otherwise.into())
}

impl Sampler {
    /// Attaches the tracers that this machine permits. Each sample says why any other is missing.
    pub fn start(
        machine: &Machine,
        selection: Option<Selection>,
        route: Route,
        metric: Option<Metric>,
    ) -> Self {
        let (root, filter) =
            (&machine.root, selection.clone().map_or(Filter::Machine, Filter::Selected));
        let permitted = route.check(machine).map_err(reason);
        let permitted = permitted.map(|route| (route, Arc::new(KernelMap::read(root))));
        let waits = permitted.clone().and_then(|(route, kernel)| {
            let watcher =
                Watcher::start(machine, route, &filter, kernel.clone()).map_err(reason)?;
            Ok((watcher, Interpreter::new(kernel)))
        });
        let senders = permitted
            .clone()
            .and_then(|(route, _)| TlbTracer::start(root, route, &filter).map_err(reason));
        let locks = permitted.and_then(|(route, kernel)| {
            Ok((
                LockTracer::start(machine, route, &filter, &kernel).map_err(reason)?,
                Namer::new(kernel),
            ))
        });
        Self {
            machine: machine.clone(),
            started: Instant::now(),
            selection,
            waits,
            locks,
            senders,
            activity: ActivityMeter::default(),
            metric: metric.map(MetricReader::new),
        }
    }

    fn contention(&mut self) -> Available<Contention> {
        let (tracer, namer) = self.locks.as_mut().map_err(|why| why.clone())?;
        let totals = tracer.read().map_err(reason)?;
        Ok(Contention { locks: namer.group(&totals.sites), lost: totals.lost })
    }

    fn senders(&mut self) -> Available<Vec<TlbSender>> {
        self.senders.as_mut().map_err(|why| why.clone())?.new_requests().map_err(reason)
    }

    fn bypass(&self) -> Available<BypassCounters> {
        let mut counters = loaded(BypassCounters::read(&self.machine.root), NO_BYPASS)?;
        if let Some(selection) = &self.selection {
            let is_selected = selection.membership(&self.machine.root);
            counters.processes.retain(|found| found.pid.is_some_and(&is_selected));
        }
        Ok(counters)
    }

    pub fn sample(&mut self) -> Sample {
        // This can be slow, so it must not come between reading the clock and the counters.
        self.locks.iter_mut().for_each(|(tracer, _)| tracer.follow_module());
        let abis = loaded(AbisCounters::read(&self.machine.root), NO_ABIS);
        let tally = self
            .waits
            .as_ref()
            .map_err(String::clone)
            .and_then(|(it, _)| it.take().map_err(reason));
        let time = self.started.elapsed();
        Sample {
            time,
            contention: self.contention(),
            module: loaded(Counters::read(&self.machine.root), NO_RON),
            bypass: self.bypass(),
            shootdowns: Shootdowns::read(&self.machine.root).map_err(reason),
            senders: self.senders(),
            abis: abis.and_then(|abis| abis.is_on().then_some(abis).ok_or(ABIS_OFF.into())),
            programs: programs::running(&self.machine, self.selection.as_ref()).0,
            choices: journal::choices(&self.machine),
            activity: self
                .activity
                .take(&self.machine.root, self.selection.as_ref(), time)
                .map_err(reason),
            metric: self.metric.as_mut().map(|metric| metric.take().map_err(reason)),
            // Reading debug files can be slow too, so this comes last.
            observed: tally.and_then(|tally| {
                Ok(self.waits.as_mut().map_err(|why| why.clone())?.1.interpret(tally))
            }),
        }
    }
}
