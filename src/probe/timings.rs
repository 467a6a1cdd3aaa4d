// SPDX-License-Identifier: MIT
//! The parts of a probe that time the machine itself, after the workload has been watched.

use anyhow::{Context, anyhow};

use super::latency::pingpong::PingPong;
use super::{Probe, latency, shootdown, syscall};
use crate::order::Search;
use crate::profile::{self, Latency, Order, Origin};

impl Probe<'_> {
    pub(super) fn measure_latency(&mut self) {
        self.progress.begin("measuring core latency", true);
        let bench = PingPong::start(&self.allowed);
        let Some(mut bench) = self.keep("latency", bench) else { return };
        let cpus = bench.cpus();
        let latency =
            latency::measure(&cpus, &mut bench, self.request.latency_budget, &mut |share| {
                self.progress.advance(share);
            });
        drop(bench);

        let skipped_cpus: Vec<_> =
            (&self.topology.online() - &cpus.into_iter().collect()).into_iter().collect();
        let (origin, partial) = (Origin::of_clock(), !skipped_cpus.is_empty());
        let latency = Latency { origin, partial, skipped_cpus, ..latency };
        if let Some(matrix) = self.keep("order", latency.matrix()) {
            self.progress.begin("ordering the cores", false);
            let mut search = Search::builtin(&matrix);
            // Without OR-Tools the built-in ring stands, and `solver` says so.
            let _ = search.refine_with_ortools(None);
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
        // The first CPU tends to take the most interrupts.
        let cpu = self.allowed.last().context("no CPU is allowed");
        let measured = cpu.and_then(|&cpu| syscall::measure(&self.root, cpu));
        if let Some(measured) = self.keep("syscall", measured) {
            if let Some(error) = measured.no_counters {
                self.keep::<()>("syscall.ipc_decay from counters", Err(error));
            }
            let hot = self.profile.syscall.take().and_then(|traced| traced.hot);
            self.profile.syscall = Some(profile::Syscall { hot, ..measured.syscall });
        }
        if let Some(found) = &mut self.profile.syscall {
            let model = syscall::saving::Model::of(found);
            found.hot.iter_mut().for_each(|hot| syscall::hot::rank(hot, model.as_ref()));
        }
    }

    pub(super) fn measure_shootdown_cost(&mut self) {
        self.progress.begin("measuring a TLB shootdown", false);
        let mut usable = self.topology.cpus.iter().filter(|cpu| self.allowed.contains(&cpu.id));
        let sender = usable.next();
        let receiver = sender.and_then(|sender| {
            usable.clone().find(|cpu| cpu.core != sender.core).or(usable.next())
        });
        let cost = match sender.zip(receiver) {
            Some((sender, receiver)) => shootdown::cost_ns(sender.id, receiver.id),
            None => Err(anyhow!("it takes two allowed CPUs")),
        };
        self.profile.tlb.get_or_insert_default().cost_ns = self.keep("tlb.cost_ns", cost);
    }
}
