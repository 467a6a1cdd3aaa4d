// SPDX-License-Identifier: MIT
//! Live figures: a [`Sample`] of raw totals, and the [`Rates`] between two of them.

mod abis;
mod bypass;
pub(crate) mod rates;
mod tuned_locks;
pub(crate) mod user_locks;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use self::abis::AbisRates;
pub use self::bypass::{BypassRates, TallyRates};
pub use self::rates::{LockRates, Rates};
pub use self::tuned_locks::{Handovers, PairRates, TunedLockRates};
pub use self::user_locks::UserLockRates;
use crate::abis::counters::Counters as AbisCounters;
use crate::apply::counters::Counters;
use crate::bypass::counters::Counters as BypassCounters;
use crate::lock::Kind;
use crate::machine::interrupts::Shootdowns;
use crate::machine::kallsyms::Symbols;
use crate::machine::kernel::Kernel;
use crate::machine::{Sysroot, processes};
use crate::preload::status::{self, Program};
use crate::trace::locks::{LockTracer, Waits};
use crate::trace::naming::Namer;
use crate::trace::{self, Filter};

/// A figure, or why there is none.
pub type Available<T> = Result<T, String>;

/// Every running total at one moment.
#[derive(Clone, Debug)]
pub struct Sample {
    pub time: Duration,
    pub contention: Available<Contention>,
    pub module: Available<Counters>,
    /// `None` unless the bypass module is loaded.
    pub bypass: Option<Available<BypassCounters>>,
    pub shootdowns: Available<Shootdowns>,
    /// `None` if the kernel has no ABIS.
    pub abis: Option<Available<AbisCounters>>,
    pub programs: Vec<Program>,
}

#[derive(Clone, Debug, Default)]
pub struct Contention {
    pub locks: BTreeMap<(String, Kind), Waits>,
    pub lost: u64,
}

pub struct Sampler {
    root: Sysroot,
    started: Instant,
    /// Only this process's programs are of interest.
    pid: Option<u32>,
    tracer: Available<(LockTracer, Namer)>,
}

fn reason(error: anyhow::Error) -> String {
    format!("{error:#}")
}

impl Sampler {
    /// Starts with whatever sources this machine permits.
    pub fn start(filter: Filter) -> Self {
        let root = Sysroot::live();
        let tracer = trace::check(&Kernel::live()).and_then(|()| {
            let symbols = Symbols::read(&root).unwrap_or_default();
            Ok((LockTracer::start(filter, &symbols)?, Namer::new(symbols)))
        });
        let pid = if let Filter::Family(pid) = filter { Some(pid) } else { None };
        Self { root, started: Instant::now(), pid, tracer: tracer.map_err(reason) }
    }

    fn bypass(&self) -> Option<Available<BypassCounters>> {
        let mut counters = BypassCounters::read(&self.root).map_err(reason).transpose()?;
        if let (Ok(counters), Some(pid)) = (&mut counters, self.pid) {
            let family = processes::family(&self.root, pid);
            counters
                .processes
                .retain(|process| process.pid.is_some_and(|pid| family.contains(&pid)));
        }
        Some(counters)
    }

    pub fn sample(&mut self) -> Sample {
        let contention =
            self.tracer.as_mut().map_err(|why| why.clone()).and_then(|(tracer, namer)| {
                tracer.follow_module();
                let totals = tracer.read().map_err(reason)?;
                let locks =
                    namer.group(&totals.sites).into_iter().map(|(key, group)| (key, group.total));
                Ok(Contention { locks: locks.collect(), lost: totals.lost })
            });
        let bypass = self.bypass();
        let abis = AbisCounters::read(&self.root).map_err(reason).transpose();
        let has_abis = abis.iter().flatten().any(|counters| counters.processes.is_some());
        let not_loaded = if bypass.is_some() || has_abis {
            "The plan tunes no kernel lock."
        } else {
            "No plan is applied. To try it: locktune probe, plan, then apply."
        };
        Sample {
            time: self.started.elapsed(),
            contention,
            module: Counters::read(&self.root)
                .map_err(reason)
                .and_then(|found| found.ok_or(not_loaded.into())),
            bypass,
            shootdowns: Shootdowns::read(&self.root).map_err(reason),
            abis,
            programs: status::running(&self.root, self.pid).0,
        }
    }
}
