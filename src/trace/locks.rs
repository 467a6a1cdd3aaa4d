// SPDX-License-Identifier: MIT
//! Kernel lock contention, from `probes/locks.bpf.c`.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags};

use self::skeleton::{LocksSkel, LocksSkelBuilder, types};
use super::{Filter, decode};
use crate::apply::module::Module;
use crate::machine::Sysroot;
use crate::machine::cpu::{self, CpuId, CpuSet};
use crate::machine::kallsyms::Symbols;

#[allow(unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/locks.skel.rs"));

    // SAFETY: both consist of u64 fields alone.
    unsafe impl plain::Plain for types::site {}
    unsafe impl plain::Plain for types::cpu_state {}
}

pub const WAIT_BUCKETS: usize = 32;

/// One lock as one caller takes it, in the probe's raw terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// An address, or a small number for a lock that has none worth knowing.
    pub lock: u64,
    /// A return address; 0 if unknown.
    pub caller: u64,
    /// The tracepoint's `LCB_F_*`.
    pub flags: u64,
}

/// Sums since the tracer started.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    pub count: u64,
    pub wait_ns: u64,
    pub max_wait_ns: u64,
    pub depth_sum: u64,
    pub max_depth: u64,
    pub histogram: [u64; WAIT_BUCKETS],
    pub cpus: CpuSet,
}

impl Waits {
    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.wait_ns += other.wait_ns;
        self.depth_sum += other.depth_sum;
        self.max_wait_ns = self.max_wait_ns.max(other.max_wait_ns);
        self.max_depth = self.max_depth.max(other.max_depth);
        self.histogram.iter_mut().zip(other.histogram).for_each(|(sum, count)| *sum += count);
        self.cpus.extend(&other.cpus);
    }
}

pub struct Totals {
    pub sites: HashMap<Site, Waits>,
    pub lost: u64,
}

pub struct LockTracer {
    links: Vec<Link>,
    skeleton: LocksSkel<'static>,
    /// Per-CPU maps hold one value for each of these, in order.
    possible: Vec<CpuId>,
    module_address: Option<String>,
}

fn range(found: Option<Range<u64>>) -> types::range {
    let Range { start, end } = found.unwrap_or_default();
    types::range { start, end }
}

/// Changes whenever the module is loaded or unloaded somewhere else.
fn module_address() -> Option<String> {
    Sysroot::live().read(format!("sys/module/{}/sections/.text", Module::Locks.name())).ok()
}

impl LockTracer {
    /// Without `symbols`, only the running task's own locks can be told apart.
    pub fn start(filter: Filter, symbols: &Symbols) -> Result<Self> {
        super::silence_libbpf();
        let mut open = LocksSkelBuilder::default().open(super::skeleton_home())?;
        let settings = open.maps.rodata_data.as_deref_mut().context("the probe has no settings")?;
        (settings.whole_machine, settings.launcher, settings.pid_namespace) = filter.settings()?;
        settings.spinlock_text = range(symbols.section("__lock_text"));
        let debug_wrapper = symbols.named("do_raw_spin_lock").pop();
        settings.debug_wrapper = range(debug_wrapper.map(|symbol| symbol.addresses.clone()));
        settings.sleeping_text = range(symbols.section("__sched_text"));
        settings.static_data = range(symbols.static_data());
        let variables = open.maps.bss_data.as_deref_mut().context("the probe has no variables")?;
        variables.module_text = range(symbols.module_text(Module::Locks.name()));

        let skeleton = open
            .load()
            .context("the kernel refused the lock probe, which needs Linux 5.19 or later")?;
        let mut links = vec![skeleton.progs.follow_fork.attach()?];
        filter.mark_existing(&skeleton.maps.marked)?;
        // In this order no wait can begin whose end would be missed.
        links.push(skeleton.progs.contention_end.attach()?);
        links.push(skeleton.progs.contention_begin.attach()?);

        let possible = cpu::parse_list(&Sysroot::live().read("sys/devices/system/cpu/possible")?)?;
        let possible = possible.into_iter().collect();
        Ok(Self { links, skeleton, possible, module_address: module_address() })
    }

    /// Keeps the module's frames from being taken for callers, if it was loaded after the start.
    pub fn follow_module(&mut self) {
        let address = module_address();
        if address == self.module_address {
            return;
        }
        self.module_address = address;
        let symbols = Symbols::read(&Sysroot::live()).unwrap_or_default();
        if let Some(variables) = self.skeleton.maps.bss_data.as_deref_mut() {
            variables.module_text = range(symbols.module_text(Module::Locks.name()));
        }
    }

    pub fn read(&self) -> Result<Totals> {
        let (maps, programs) = (&self.skeleton.maps, &self.skeleton.progs);
        let mut sites = HashMap::<Site, Waits>::new();
        let used = maps.bss_data.as_ref().context("the probe has no variables")?.used_sites;
        for (slot, _) in (0u32..).zip(used).filter(|&(_, used)| used != 0) {
            let values = maps.sites.lookup_percpu(&slot.to_ne_bytes(), MapFlags::ANY)?;
            for (bytes, &cpu) in values.iter().flatten().zip(&self.possible) {
                let raw: types::site = decode(bytes)?;
                if raw.count > 0 {
                    let site =
                        Site { lock: raw.key.lock, caller: raw.key.caller, flags: raw.key.flags };
                    sites.entry(site).or_default().add(&Waits {
                        count: raw.count,
                        wait_ns: raw.wait_ns,
                        max_wait_ns: raw.max_wait_ns,
                        depth_sum: raw.depth_sum,
                        max_depth: raw.max_depth,
                        histogram: raw.histogram,
                        cpus: [cpu].into(),
                    });
                }
            }
        }

        let mut lost = super::recursion_misses(&programs.contention_begin)?;
        for bytes in
            maps.cpu_states.lookup_percpu(&0u32.to_ne_bytes(), MapFlags::ANY)?.iter().flatten()
        {
            lost += decode::<types::cpu_state>(bytes)?.lost;
        }
        Ok(Totals { sites, lost })
    }

    /// Stops counting and reads.
    pub fn finish(mut self) -> Result<Totals> {
        while self.links.pop().is_some() {}
        self.read()
    }
}
