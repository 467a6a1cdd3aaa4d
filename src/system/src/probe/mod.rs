// SPDX-License-Identifier: MIT
//! Measures the machine and a workload. A part that cannot be measured is recorded as a gap in the
//! profile, and the other parts still run.

mod description;
pub mod latency;
mod shootdown;
mod sleepers;
pub mod syscall;
mod timings;
mod user_locks;
pub mod workload;

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use locktune_core::cpu::CpuSet;
use locktune_core::lock::Scope;
use locktune_core::profile::{
    self, EARLIER_WAITS, Gap, HOT_SYSCALLS, Lock, OTHER_USER_LOCKS, Profile, USER_LOCKS,
};
use locktune_core::statistics::rounded;
use locktune_core::topology::Topology;

use self::sleepers::Sleepers;
use self::syscall::bursts::Bursts;
use self::user_locks::{Follower, Meter};
use self::workload::{Target, Workload};
use crate::machine::interrupts::{Shootdowns, page_faults};
use crate::machine::kallsyms::Symbols;
use crate::machine::kernel::Kernel;
use crate::machine::{Machine, affinity, clock};
use crate::progress::Progress;
use crate::trace::locks::LockTracer;
use crate::trace::tlb::TlbTracer;
use crate::trace::{self, Route};

/// How long the shootdown rate is watched when there is no workload.
const IDLE_WATCH: Duration = Duration::from_secs(1);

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
    Ok(probe.profile)
}

impl Probe<'_> {
    /// Returns the value of `result`, or records its error as a gap named `what` in the profile.
    fn keep<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        let gap = |error: anyhow::Error| Gap { what: what.into(), reason: format!("{error:#}") };
        result.map_err(|error| self.profile.unavailable.push(gap(error))).ok()
    }

    fn wants(&mut self, part: Part, what: &str) -> bool {
        let asked = self.request.parts.contains(&part).then_some(()).context("left out by --only");
        self.keep(what, asked).is_some()
    }

    fn start_tracer<T>(
        &mut self,
        what: &str,
        start: impl FnOnce(Route, trace::Filter) -> Result<T>,
    ) -> Option<T> {
        let tracer = (self.request.workload.as_ref())
            .context("no workload was given: add -- COMMAND, --pid or --duration")
            .and_then(|workload| start(self.request.route.check(&self.kernel)?, workload.filter()));
        self.keep(what, tracer)
    }

    fn prepare_meter(&mut self) -> Option<Meter> {
        let meter = match &self.request.workload.as_ref()?.target {
            Target::Command(words) => Meter::prepare(self.machine, words, &self.topology),
            _ => Err(anyhow!("only a command that probe starts can be measured: use -- COMMAND")),
        };
        self.keep(USER_LOCKS, meter)
    }

    fn add_locks(&mut self, scope: Scope, found: Vec<Lock>) {
        let locks = self.profile.locks.get_or_insert_default();
        locks.extend(found);
        locks.sort_by_key(|lock| Reverse(lock.wait_ns));
        self.profile.lock_scopes.push(scope);
    }

    fn add_user_locks(&mut self, reading: Result<user_locks::Reading>) {
        let Some(reading) = self.keep(USER_LOCKS, reading) else { return };
        self.add_locks(Scope::User, reading.locks);
        self.profile.delegation = Some(reading.delegation);
        let partly =
            reading.unseen.map(|why| (USER_LOCKS, format!("{why}; the rest was measured")));
        let others = (OTHER_USER_LOCKS, user_locks::other_kinds(self.profile.hot_syscalls()));
        let gaps = partly.into_iter().chain([others]);
        self.profile
            .unavailable
            .extend(gaps.map(|(what, reason)| Gap { what: what.into(), reason }));
    }

    fn watch_workload(&mut self) -> Result<()> {
        let wants_tlb = self.request.parts.contains(&Part::Tlb);
        let idle = Workload { target: Target::Machine, duration: Some(IDLE_WATCH) };
        self.progress.begin("loading the tracers", false);
        let (machine, root) = (self.machine, &self.machine.root);
        let wants_locks = self.wants(Part::Locks, "locks");
        let meter = wants_locks.then(|| self.prepare_meter()).flatten();
        let locks = wants_locks.then(|| {
            self.start_tracer("locks", |route, filter| {
                LockTracer::start(root, route, filter, &Symbols::read(root).unwrap_or_default())
            })
        });
        let locks = locks.flatten();
        let traced = self.request.workload.as_ref().filter(|_| locks.is_some());
        let sleepers = traced.map(|workload| Sleepers::find(root, &workload.target));
        let senders = wants_tlb
            .then(|| {
                self.start_tracer("tlb.senders", |route, filter| {
                    TlbTracer::start(root, route, filter)
                })
            })
            .flatten();
        // This tracer starts last, so that its first burst is still on when the workload begins.
        let wants_syscalls = self.request.parts.contains(&Part::Syscall);
        let bursts = wants_syscalls
            .then(|| {
                self.start_tracer(HOT_SYSCALLS, |route, filter| {
                    Bursts::start(machine, route, filter)
                })
            })
            .flatten();
        let Some(workload) = self.request.workload.as_ref().or(wants_tlb.then_some(&idle)) else {
            return Ok(());
        };

        self.progress.begin("watching the workload", workload.limit().is_some());
        let counts = || (Shootdowns::read(root), page_faults(root));
        let before = counts();
        let preload = meter.as_ref().map(|meter| &meter.preload);
        let mut follower = Follower::new();
        let follow = |pid| meter.iter().for_each(|meter| follower.follow(root, meter, pid));
        let progress = &mut |share| self.progress.advance(share);
        let (watched, (after, segment, sites, hot, senders)) =
            workload.watch(machine, preload, progress, follow, || {
                (
                    counts(),
                    meter.as_ref().map(Meter::snapshot),
                    locks.map(|tracer| tracer.finish(clock::monotonic())),
                    bursts.map(Bursts::finish),
                    senders.map(TlbTracer::finish),
                )
            })?;

        if let Some(totals) = sites.and_then(|sites| self.keep("locks", sites)) {
            // Read the symbols again, since the workload may have loaded modules.
            let symbols = self.keep("locks[].name", Symbols::read(root)).unwrap_or_default();
            self.add_locks(Scope::Kernel, trace::naming::Namer::new(symbols).locks(&totals.sites));
            self.profile.lost_lock_events = Some(totals.lost);
        }
        if let Some(blocked) = sleepers.and_then(|sleepers| sleepers.still_blocked(root)) {
            self.keep::<()>(EARLIER_WAITS, Err(anyhow!(blocked)));
        }
        if let Some(hot) = hot.and_then(|hot| self.keep(HOT_SYSCALLS, hot)) {
            self.profile.syscall.get_or_insert_default().hot = Some(hot);
        }
        if let Some((meter, snapshot)) = meter.as_ref().zip(segment) {
            self.add_user_locks(snapshot.and_then(|snapshot| meter.interpret(snapshot, follower)));
        }
        if wants_tlb {
            let per_s = |count: u64| rounded(count as f64 / watched.duration_s);
            let shootdowns = before.0.and_then(|before| Ok(after.0?.since(&before)));
            let faults = before.1.and_then(|before| Ok(after.1?.saturating_sub(before)));
            let (senders, lost_events) =
                senders.and_then(|sent| self.keep("tlb.senders", sent)).unzip();
            self.profile.tlb = Some(profile::Tlb {
                origin: machine.clock_origin,
                shootdowns_per_s: self.keep("tlb.shootdowns_per_s", shootdowns).map(per_s),
                faults_per_s: self.keep("tlb.faults_per_s", faults).map(per_s),
                senders,
                lost_events,
                ..Default::default()
            });
        }
        self.profile.workload = self.request.workload.as_ref().map(|_| watched);
        Ok(())
    }
}
