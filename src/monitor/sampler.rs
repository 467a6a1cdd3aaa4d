// SPDX-License-Identifier: MIT
//! Reads every source's running totals.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Available;
use crate::abis::counters::Counters as AbisCounters;
use crate::apply::counters::Counters;
use crate::apply::journal;
use crate::bypass::counters::Counters as BypassCounters;
use crate::lock::Kind;
use crate::machine::interrupts::Shootdowns;
use crate::machine::kallsyms::Symbols;
use crate::machine::kernel::Kernel;
use crate::machine::{Sysroot, processes};
use crate::plan::Choice;
use crate::preload::status::{self, Program};
use crate::profile::TlbSender;
use crate::trace::locks::LockTracer;
use crate::trace::naming::{Group, Namer};
use crate::trace::tlb::TlbTracer;
use crate::trace::{Filter, Route};

pub const NO_RON: &str = "No kernel lock has RON. To try it, pick a spinlock in top and press s, \
                          or run locktune probe, plan and apply.";
const NO_BYPASS: &str = "Bypass is not loaded. Apply a plan with a [[bypass]] table; locktune \
                         probe and plan pick programs.";
const NO_ABIS: &str = "This kernel has no ABIS; locktune build --abis packages one that has.";
const ABIS_OFF: &str = "ABIS is off. Apply a plan that has enabled = true under [abis].";

/// Every running total at one moment.
pub struct Sample {
    pub time: Duration,
    pub contention: Available<Contention>,
    pub module: Available<Counters>,
    pub bypass: Available<BypassCounters>,
    pub shootdowns: Available<Shootdowns>,
    /// These alone are counts since the last sample.
    pub senders: Available<Vec<TlbSender>>,
    /// Only while it is on.
    pub abis: Available<AbisCounters>,
    pub programs: Vec<Program>,
    /// Those of the plan that was last applied.
    pub choices: Vec<Choice>,
}

#[derive(Default)]
pub struct Contention {
    pub locks: BTreeMap<(String, Kind), Group>,
    pub lost: u64,
}

pub struct Sampler {
    root: Sysroot,
    started: Instant,
    /// Only this process's programs are of interest.
    pid: Option<u32>,
    locks: Available<(LockTracer, Namer)>,
    senders: Available<TlbTracer>,
}

fn reason(error: anyhow::Error) -> String {
    format!("{error:#}")
}

fn loaded<T>(found: anyhow::Result<Option<T>>, otherwise: &str) -> Available<T> {
    found.map_err(reason)?.ok_or_else(|| otherwise.into())
}

impl Sampler {
    /// Starts with whatever sources this machine permits.
    pub fn start(pid: Option<u32>, route: Route) -> Self {
        let (root, filter) = (Sysroot::live(), pid.map_or(Filter::Machine, Filter::Family));
        let permitted = route.check(&Kernel::live()).map_err(reason);
        let senders =
            permitted.clone().and_then(|route| TlbTracer::start(route, filter).map_err(reason));
        let locks = permitted.and_then(|route| {
            let symbols = Symbols::read(&root).unwrap_or_default();
            Ok((LockTracer::start(route, filter, &symbols).map_err(reason)?, Namer::new(symbols)))
        });
        Self { root, started: Instant::now(), pid, locks, senders }
    }

    fn contention(&mut self) -> Available<Contention> {
        let (tracer, namer) = self.locks.as_mut().map_err(|why| why.clone())?;
        let totals = tracer.read().map_err(reason)?;
        Ok(Contention { locks: namer.group(&totals.sites), lost: totals.lost })
    }

    fn senders(&mut self) -> Available<Vec<TlbSender>> {
        self.senders.as_mut().map_err(|why| why.clone())?.news().map_err(reason)
    }

    fn bypass(&self) -> Available<BypassCounters> {
        let mut counters = loaded(BypassCounters::read(&self.root), NO_BYPASS)?;
        if let Some(pid) = self.pid {
            let is_below = |member| processes::is_in_family(&self.root, member, pid);
            counters.processes.retain(|found| found.pid.is_some_and(is_below));
        }
        Ok(counters)
    }

    pub fn sample(&mut self) -> Sample {
        // This can be slow, so it must not come between the clock and the counters.
        self.locks.iter_mut().for_each(|(tracer, _)| tracer.follow_module());
        let abis = loaded(AbisCounters::read(&self.root), NO_ABIS);
        Sample {
            time: self.started.elapsed(),
            contention: self.contention(),
            module: loaded(Counters::read(&self.root), NO_RON),
            bypass: self.bypass(),
            shootdowns: Shootdowns::read(&self.root).map_err(reason),
            senders: self.senders(),
            abis: abis.and_then(|abis| abis.is_on().then_some(abis).ok_or(ABIS_OFF.into())),
            programs: status::running(&self.root, self.pid).0,
            choices: journal::choices(),
        }
    }
}
