// SPDX-License-Identifier: MIT
//! The parts of a probe that time the machine itself, after the workload has been watched.
//!
//! They pin threads to CPUs and keep them busy. So they keep off isolated CPUs, give up a CPU that
//! a real-time task monopolises, and stay within the cgroup's CPU quota.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use locktune_core::cpu::{self, CpuId, CpuSet};
use locktune_core::model;
use locktune_core::order::Search;
use locktune_core::order::matrix::pairs;
use locktune_core::profile::{self, Latency, Order, Origin};
use locktune_core::topology::Topology;

use super::latency::pingpong::PingPong;
use super::{Probe, latency, shootdown, syscall};
use crate::machine::affinity::Confinement;
use crate::machine::pacer::Pacer;
use crate::machine::pinned::{PinnedThread, Starved};
use crate::machine::quota::Quota;
use crate::machine::topology;
use crate::ortools;

/// The most times that a timing is tried. Each retry leaves out the CPUs that starved a thread.
const MAX_ATTEMPTS: usize = 3;
const ISOLATED: &str = "isolated and nohz_full CPUs are left alone without --isolated-cpus";

/// A pinned thread on each CPU that a timing may use.
struct TimingThreads {
    threads: Vec<PinnedThread>,
    /// The CPUs that have no thread, grouped by the reason.
    skipped: BTreeMap<String, CpuSet>,
    pacer: Pacer,
    /// A guard that keeps this thread off the isolated CPUs, because new threads and helper
    /// programs inherit its affinity.
    _off_isolated_cpus: Confinement,
}

impl TimingThreads {
    fn why_skipped(&self) -> Vec<String> {
        let line = |(why, cpus): (&String, &CpuSet)| {
            let noun = if cpus.len() == 1 { "CPU" } else { "CPUs" };
            format!("{noun} {}: {why}", cpu::format_list(cpus.iter().copied()))
        };
        self.skipped.iter().map(line).collect()
    }

    fn skip(&mut self, cpu: CpuId, why: impl ToString) {
        self.skipped.entry(why.to_string()).or_default().insert(cpu);
    }

    /// Runs `timing`. If it fails because a thread was starved, it is repeated without that CPU.
    fn time<T>(mut self, timing: impl Fn(&[PinnedThread], Pacer) -> Result<T>) -> Result<T> {
        let mut attempts = 1;
        loop {
            let error = match timing(&self.threads, self.pacer.clone()) {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let starved: Vec<_> =
                self.threads.extract_if(.., |thread| thread.is_starved()).collect();
            starved.iter().for_each(|thread| self.skip(thread.cpu(), Starved));
            if starved.is_empty() || attempts == MAX_ATTEMPTS {
                bail!("{}", [vec![format!("{error:#}")], self.why_skipped()].concat().join("; "));
            }
            attempts += 1;
        }
    }
}

/// Chooses two threads for the shootdown timing, on different cores if possible.
fn sender_and_receiver<'a>(
    threads: &'a [PinnedThread],
    topology: &Topology,
) -> Option<(&'a PinnedThread, &'a PinnedThread)> {
    let core = |thread: &PinnedThread| {
        topology.cpus.iter().find(|cpu| cpu.id == thread.cpu()).map(|cpu| cpu.core)
    };
    let (sender, others) = threads.split_first()?;
    Some((sender, others.iter().find(|other| core(other) != core(sender)).or(others.first())?))
}

impl Probe<'_> {
    fn timers(&self) -> Result<TimingThreads> {
        let isolated = &topology::isolated_cpus(&self.machine.root)? & &self.topology.online();
        let ordinary = &self.allowed - &isolated;
        // `isolcpus` takes its CPUs out of every process's default set, so they are added here.
        let usable =
            if self.request.isolated_cpus { &ordinary | &isolated } else { ordinary.clone() };
        ensure!(!usable.is_empty(), "no other CPU is allowed, and {ISOLATED}");
        let own_cpus = if ordinary.is_empty() { &self.allowed } else { &ordinary };
        let mut timers = TimingThreads {
            threads: Vec::new(),
            skipped: BTreeMap::new(),
            pacer: Pacer::new(Quota::read(&self.machine.root, self.topology.cpus.len())),
            _off_isolated_cpus: Confinement::to(own_cpus)?,
        };
        (&isolated - &usable).into_iter().for_each(|cpu| timers.skip(cpu, ISOLATED));
        for (&cpu, started) in usable.iter().zip(PinnedThread::start_on(&usable)) {
            match started {
                Ok(thread) => timers.threads.push(thread),
                Err(error) => timers.skip(cpu, format!("{error:#}")),
            }
        }
        ensure!(!timers.threads.is_empty(), "{}", timers.why_skipped().join("; "));
        Ok(timers)
    }

    fn time_pairs(&mut self, timers: &mut TimingThreads) -> Result<Latency> {
        let budget = self.request.latency_budget;
        let cpus: Vec<_> = timers.threads.iter().map(PinnedThread::cpu).collect();
        latency::check_affordable(cpus.len(), timers.pacer.cpus(), budget)?;
        let mut bench = PingPong::new(std::mem::take(&mut timers.threads), timers.pacer.clone());
        let latency =
            latency::measure(&cpus, &mut bench, budget, &mut |share| self.progress.advance(share));

        let lost = bench.lost_cpus();
        lost.iter().for_each(|&cpu| timers.skip(cpu, Starved));
        let latency = latency.without(&lost);
        ensure!(!latency.cpus.is_empty(), "{}", timers.why_skipped().join("; "));
        for why in timers.why_skipped() {
            self.profile.keep::<()>("latency.skipped_cpus", Err(anyhow!(why)));
        }
        let failed = pairs(latency.cpus.len()).filter(|&(i, j)| latency.matrix_ns[i][j].is_none());
        if let count @ 1.. = failed.count() {
            let why = match bench.throttling() {
                _ if latency::is_overdue(&bench, budget) => {
                    "time ran out; raise --latency-budget".to_owned()
                }
                Some(error) => error.to_string(),
                None => "their threads were moved, or kept waiting for their CPUs".to_owned(),
            };
            self.profile
                .keep::<()>("latency.matrix_ns", Err(anyhow!("{count} of the pairs: {why}")));
        }
        Ok(latency)
    }

    pub(super) fn measure_latency(&mut self) {
        self.progress.begin("measuring core latency", true);
        let timers = self.timers();
        let Some(mut timers) = self.profile.keep("latency", timers) else { return };
        let latency = self.time_pairs(&mut timers);
        let Some(latency) = self.profile.keep("latency", latency) else { return };

        let measured = latency.cpus.iter().copied().collect();
        let skipped_cpus = Vec::from_iter(&self.topology.online() - &measured);
        let (origin, partial) = (self.machine.clock_origin, !skipped_cpus.is_empty());
        let latency = Latency { origin, partial, skipped_cpus, ..latency };
        if let Some(matrix) = self.profile.keep("order", latency.matrix()) {
            self.progress.begin("ordering the cores", false);
            let mut search = Search::builtin(&matrix);
            // Without OR-Tools the built-in solver's ring is kept, and the profile's `solver` says
            // so.
            let _ = ortools::refine(&mut search, None);
            self.profile.order = Some(Order {
                origin: Origin::Modelled,
                cpus: search.ring(),
                quality: search.quality(),
            });
        }
        self.profile.latency = Some(latency);
    }

    pub(super) fn measure_syscalls(&mut self) {
        self.progress.begin("measuring system calls", false);
        let timing = |threads: &[PinnedThread], pacer| {
            // The first CPU tends to take the most interrupts.
            syscall::measure(self.machine, threads.last().context("no CPU is usable")?, pacer)
        };
        let measured = self.timers().and_then(|timers| timers.time(timing));
        if let Some(measured) = self.profile.keep("syscall", measured) {
            if let Some(error) = measured.no_counters {
                self.profile.keep::<()>("syscall.ipc_decay from counters", Err(error));
            }
            let hot = self.profile.syscall.take().and_then(|traced| traced.hot);
            self.profile.syscall = Some(profile::Syscall { hot, ..measured.syscall });
        }
        if let Some(found) = &mut self.profile.syscall {
            let model = model::bypass::Model::of(found);
            found.hot.iter_mut().for_each(|hot| syscall::hot::rank(hot, model.as_ref()));
        }
    }

    pub(super) fn measure_shootdown_cost(&mut self) {
        self.progress.begin("measuring a TLB shootdown", false);
        let timing = |threads: &[PinnedThread], pacer| {
            let (sender, receiver) =
                sender_and_receiver(threads, &self.topology).context("it takes two usable CPUs")?;
            shootdown::cost_ns(sender, receiver, pacer)
        };
        let cost = self.timers().and_then(|timers| timers.time(timing));
        self.profile.tlb.get_or_insert_default().cost_ns = self.profile.keep("tlb.cost_ns", cost);
    }
}
