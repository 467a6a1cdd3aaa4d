// SPDX-License-Identifier: MIT
//! Measures the machine and a workload. A part that cannot be measured is recorded as a gap in the
//! profile, and the other parts still run.

mod description;
pub mod latency;
mod locks;
mod shootdown;
mod sleepers;
pub mod syscall;
mod timings;
mod user_locks;
pub mod workload;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use locktune_core::cpu::CpuSet;
use locktune_core::findings;
use locktune_core::profile::{self, HOT_SYSCALLS, Profile};
use locktune_core::sample::Period;
use locktune_core::statistics::{precise, rounded};
use locktune_core::topology::Topology;

use self::locks::Observers;
use self::syscall::bursts::Bursts;
use self::user_locks::{Follower, Meter};
use self::workload::{Target, Workload};
use crate::machine::interrupts::{Shootdowns, busy_seconds, page_faults};
use crate::machine::kernel::Kernel;
use crate::machine::tlb_broadcast;
use crate::machine::{Machine, affinity};
use crate::progress::Progress;
use crate::trace::tlb::TlbTracer;
use crate::trace::{Filter, Route};

/// How long the shootdown rate is watched when there is no workload.
const IDLE_WATCH: Duration = Duration::from_secs(1);
const NO_WORKLOAD: &str = "no workload was given: add -- COMMAND, --pid, --unit or --duration";

/// A part of the probe that `--only` can select.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Latency,
    Syscall,
    Tlb,
    Locks,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Latency, Self::Syscall, Self::Tlb, Self::Locks];
}

/// What a probe is asked to measure, and how.
pub struct Request {
    pub parts: Vec<Part>,
    pub workload: Option<Workload>,
    pub latency_budget: Duration,
    /// Whether the timings may use isolated and `nohz_full` CPUs.
    pub isolated_cpus: bool,
    pub route: Route,
}

struct Probe<'a> {
    request: &'a Request,
    progress: &'a mut dyn Progress,
    machine: &'a Machine,
    kernel: Kernel,
    topology: Topology,
    allowed: CpuSet,
    profile: Profile,
}

/// Measures what `request` asks for, and returns the profile.
pub fn run(machine: &Machine, request: &Request, progress: &mut dyn Progress) -> Result<Profile> {
    let (kernel, topology) = (machine.kernel(), machine.topology()?);
    let profile = Profile {
        schema_version: profile::SCHEMA_VERSION,
        machine: Some(description::describe(machine, &kernel, &topology)),
        ..Profile::default()
    };
    let allowed = &affinity::allowed()? & &topology.online();
    let mut probe = Probe { request, progress, machine, kernel, topology, allowed, profile };

    let busy_before = busy_seconds(&machine.root).filter(|_| probe.kernel.virtual_machine);
    // The workload goes first: it may be about to end, or turn out to be misspelt. The tracers are
    // gone again before anything is timed.
    probe.watch_workload()?;
    if probe.wants(Part::Latency, "latency") {
        probe.measure_latency();
    }
    if probe.wants(Part::Syscall, "syscall") {
        probe.measure_syscalls();
    }
    if probe.wants(Part::Tlb, "tlb") {
        probe.measure_shootdown_cost();
    }
    if let Some((description, before)) = probe.profile.machine.as_mut().zip(busy_before) {
        let stolen = busy_seconds(&machine.root).and_then(|after| after.stolen_share_since(before));
        description.stolen_share = stolen.map(precise);
    }
    description::check_code(machine, &probe.kernel, &mut probe.profile);
    Ok(probe.profile)
}

fn copy<T: Copy>(result: &Result<T>) -> Result<T> {
    result.as_ref().copied().map_err(|error| anyhow!("{error:#}"))
}

impl Probe<'_> {
    fn wants(&mut self, part: Part, what: &str) -> bool {
        let asked = self.request.parts.contains(&part).then_some(()).context("left out by --only");
        self.profile.keep(what, asked).is_some()
    }

    /// `tracing` is the workload and the loader to trace it with, or the reason why there is none.
    fn start_tracer<T>(
        &mut self,
        what: &str,
        tracing: &Result<(&Workload, Route)>,
        start: impl FnOnce(Route, &Filter) -> Result<T>,
    ) -> Option<T> {
        let tracer = copy(tracing).and_then(|(workload, route)| start(route, &workload.filter()));
        self.profile.keep(what, tracer)
    }

    fn watch_workload(&mut self) -> Result<()> {
        let wants_tlb = self.request.parts.contains(&Part::Tlb);
        let idle = Workload { target: Target::Machine, duration: Some(IDLE_WATCH) };
        self.progress.begin("loading the tracers", false);
        let (machine, root) = (self.machine, &self.machine.root);
        let tracing = (self.request.workload.as_ref().context(NO_WORKLOAD))
            .and_then(|workload| Ok((workload, self.request.route.check(machine)?)));
        let with_locks = self.wants(Part::Locks, "locks").then(|| {
            self.profile.keep("locks", self.request.workload.as_ref().context(NO_WORKLOAD))
        });
        let with_locks = with_locks.flatten();
        let meter = with_locks.and_then(|workload| match &workload.target {
            Target::Command(words) => Some(Meter::prepare(machine, words, &self.topology)),
            _ => None,
        });
        let route = copy(&tracing).map(|(_, route)| route);
        let observers = with_locks.map(|it| Observers::start(machine, it, route));
        let senders = wants_tlb
            .then(|| {
                self.start_tracer("tlb.senders", &tracing, |route, filter| {
                    TlbTracer::start(root, route, filter)
                })
            })
            .flatten();
        // This tracer starts last, so that its first burst is still on when the workload begins.
        let wants_syscalls = self.request.parts.contains(&Part::Syscall);
        let bursts = wants_syscalls
            .then(|| {
                self.start_tracer(HOT_SYSCALLS, &tracing, |route, filter| {
                    Bursts::start(machine, route, filter)
                })
            })
            .flatten();
        let Some(workload) = self.request.workload.as_ref().or(wants_tlb.then_some(&idle)) else {
            return Ok(());
        };

        self.progress.begin("watching the workload", workload.limit().is_some());
        let counts = || (Shootdowns::read(root), page_faults(root));
        observers.iter().for_each(Observers::begin);
        let before = counts();
        let ready = meter.as_ref().and_then(|meter| meter.as_ref().ok());
        let preload = ready.map(|meter| &meter.preload);
        let mut follower = Follower::new();
        let follow = |pid| ready.iter().for_each(|meter| follower.follow(root, meter, pid));
        let progress = &mut |share| self.progress.advance(share);
        let (watched, (after, segment, readings, hot, senders)) =
            workload.watch(machine, preload, progress, follow, || {
                (
                    counts(),
                    ready.map(Meter::snapshot),
                    observers.map(|observers| observers.stop(machine)),
                    bursts.map(Bursts::finish),
                    senders.map(TlbTracer::finish),
                )
            })?;

        if let Some(hot) = hot.and_then(|hot| self.profile.keep(HOT_SYSCALLS, hot)) {
            self.profile.syscall.get_or_insert_default().hot = Some(hot);
        }
        let timed =
            meter.map(|meter| meter?.interpret(segment.context("it was not read")??, follower));
        let waiters = readings.map(|readings| readings.record(machine, timed, &mut self.profile));
        if wants_tlb {
            let per_s = |count: u64| rounded(count as f64 / watched.duration_s);
            let shootdowns = before.0.and_then(|before| Ok(after.0?.since(&before)));
            let faults = before.1.and_then(|before| Ok(after.1?.saturating_sub(before)));
            let requests = senders.and_then(|sent| self.profile.keep("tlb.senders", sent));
            self.profile.tlb = Some(profile::Tlb {
                origin: machine.clock_origin,
                shootdowns_per_s: self.profile.keep("tlb.shootdowns_per_s", shootdowns).map(per_s),
                faults_per_s: self.profile.keep("tlb.faults_per_s", faults).map(per_s),
                avoidable: requests.as_ref().and_then(|it| it.avoidable),
                lost_events: requests.as_ref().map(|it| it.lost),
                senders: requests.map(|it| it.senders),
                broadcast: self.profile.keep("tlb.broadcast", tlb_broadcast::detect(root)),
                waiters: waiters.unwrap_or_default(),
                ..Default::default()
            });
        }
        self.profile.workload = self.request.workload.as_ref().map(|_| watched);
        let period = Period::of_profile(&self.profile).filter(|_| self.profile.locks.is_some());
        self.profile.findings = period.as_ref().map(findings::of);
        Ok(())
    }
}
