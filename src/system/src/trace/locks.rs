// SPDX-License-Identifier: MIT
//! Kernel lock contention, from `probes/locks.bpf.c` and `probes/slow_paths.bpf.c`.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytemuck::bytes_of;
use libbpf_rs::{MapCore, MapFlags};
use locktune_core::cpu::{self, CpuId, CpuSet};
use locktune_core::lock::Kind;

use self::skeleton::types;
use super::attached::{Attached, FIRST, Probe};
use super::kernel_map::{KernelMap, extent};
use super::{Filter, Route, decode, slow_paths};
use crate::machine::kallsyms::Symbols;
use crate::machine::{Machine, Sysroot};
use crate::modules::module::Module;

#[allow(unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/locks.skel.rs"));

    // SAFETY: all consist of u64 fields alone.
    crate::trace::any_bit_pattern!(types::wait, types::site, types::cpu_state);
}

const PROBE: Probe = Probe {
    object: include_bytes!(concat!(env!("OUT_DIR"), "/locks.bpf.o")),
    source: checkout_file!("probes/locks.bpf.c"),
    // In this order no wait can begin whose end would be missed.
    tracepoints: &["sched_process_fork", "contention_end", "contention_begin"],
};

const LCB_F_SPIN: u64 = 1 << 0;
pub(super) const LCB_F_WRITE: u64 = 1 << 2;

pub const WAIT_BUCKETS: usize = 32;
/// The shortest unfinished wait that is counted. A shorter one may have ended unseen while the
/// probe was being detached.
const MIN_UNFINISHED_NS: u64 = 100_000_000;

/// One lock as one caller takes it, in the probe's raw terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// The address of a static lock, or else a small number that stands for a type and a field.
    pub lock: u64,
    /// The return address in the caller, or 0 if it is unknown.
    pub caller: u64,
    /// The tracepoint's `LCB_F_*` flags.
    pub flags: u64,
}

/// The statistics of the waits at one or more sites since the tracer started.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    pub count: u64,
    pub wait_ns: u64,
    pub max_wait_ns: u64,
    /// The sum, over all waits, of the number of waiters when the wait began.
    pub depth_sum: u64,
    pub max_depth: u64,
    /// The histogram of wait times. Entry `i` counts the waits from 2^i ns up to twice that.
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

/// The waits at every site, and the number of events that were lost.
pub struct Totals {
    pub sites: HashMap<Site, Waits>,
    pub lost: u64,
}

/// The attached probes of kernel lock contention.
pub struct LockTracer {
    root: Sysroot,
    tracepoints: Option<Attached>,
    kprobes: Option<Attached>,
    /// The kinds of lock that are left to the kprobes.
    kprobed: &'static [Kind],
    /// Which waits cannot be seen, and why, if there are any.
    pub blind_spot: Option<String>,
    /// The possible CPUs. Per-CPU maps hold one value for each of these, in order.
    possible: Vec<CpuId>,
    module_address: Option<String>,
}

fn module_text(symbols: &Symbols) -> [u64; 2] {
    extent(symbols.module_text(Module::Locks.name()))
}

/// Returns the address of the lock module's code. It changes when the module is loaded, unloaded,
/// or reloaded elsewhere.
fn module_address(root: &Sysroot) -> Option<String> {
    root.read(format!("sys/module/{}/sections/.text", Module::Locks.name())).ok()
}

impl LockTracer {
    pub fn start(
        machine: &Machine,
        route: Route,
        filter: &Filter,
        kernel: &KernelMap,
    ) -> Result<Self> {
        let root = &machine.root;
        let (settings, module_text) = (kernel.settings(), module_text(&kernel.symbols));
        let settings = settings.iter().map(|(name, value)| (*name, &value[..]));
        let presets = Vec::from_iter(settings.chain([("module_text", bytes_of(&module_text))]));
        let attach_kprobes = |kinds| {
            ensure!(route != Route::Bcc, "kprobes are attached only by libbpf, which needs BTF");
            let kprobes = slow_paths::kprobes(&kernel.symbols, kinds)?;
            slow_paths::PROBE.attach(root, route, filter, &presets, &kprobes)
        };

        let (mut tracepoints, mut kprobes, mut kprobed, mut blind_spot) =
            (None, None, &[][..], None);
        if slow_paths::has_tracepoints(&kernel.symbols) {
            let attached = PROBE.attach(root, route, filter, &presets, &[]);
            tracepoints = Some(attached.context("the lock probe was not loaded")?);
        } else {
            kprobed = slow_paths::KINDS;
            let attached = attach_kprobes(kprobed);
            kprobes = Some(attached.context("this kernel has no contention tracepoints")?);
            blind_spot = Some(
                "this kernel has no contention tracepoints, and kprobes in their place do not \
                 see semaphores, real-time mutexes or per-CPU rwsems"
                    .into(),
            );
        }
        if kprobes.is_none() && machine.hypervisor.may_test_and_set() {
            match attach_kprobes(slow_paths::SPINNING_KINDS) {
                Ok(attached) => (kprobes, kprobed) = (Some(attached), slow_paths::SPINNING_KINDS),
                Err(why) => {
                    blind_spot = Some(format!(
                        "under this hypervisor, spinlocks may wait where no tracepoint sees them, \
                         and kprobes failed: {why:#}"
                    ));
                }
            }
        }

        let possible = cpu::parse_list(&root.read("sys/devices/system/cpu/possible")?)?;
        let possible = possible.into_iter().collect();
        let (module_address, root) = (module_address(root), root.clone());
        Ok(Self { root, tracepoints, kprobes, kprobed, blind_spot, possible, module_address })
    }

    /// Returns each probe, and whether it is the one with the kprobes.
    fn probes(&self) -> impl Iterator<Item = (&Attached, bool)> {
        let tracepoints = self.tracepoints.iter().map(|probe| (probe, false));
        tracepoints.chain(self.kprobes.iter().map(|probe| (probe, true)))
    }

    /// Tells the probe where the lock module's code is, if that has changed. This keeps the
    /// module's stack frames from being taken for a lock's callers.
    pub fn follow_module(&mut self) {
        let address = module_address(&self.root);
        if address == self.module_address {
            return;
        }
        self.module_address = address;
        let symbols = Symbols::read(&self.root).unwrap_or_default();
        // If this fails, only the names of some callers suffer.
        let text = module_text(&symbols);
        for (probe, _) in self.probes() {
            let _ = probe.map("module_text").update(FIRST, bytes_of(&text), MapFlags::ANY);
        }
    }

    /// Reads the totals of the waits that have ended so far.
    pub fn read(&self) -> Result<Totals> {
        let mut totals = Totals { sites: HashMap::new(), lost: 0 };
        for (probe, has_kprobes) in self.probes() {
            let sites = self.sites(probe)?.into_iter();
            let is_its = |flags| self.kprobed.contains(&kind_of(flags)) == has_kprobes;
            totals.sites.extend(sites.filter(|(site, _)| is_its(site.flags)));

            let states = probe.map("cpu_states").lookup_percpu(FIRST, MapFlags::ANY)?;
            for bytes in states.iter().flatten() {
                totals.lost += decode::<types::cpu_state>(bytes)?.lost;
            }
            if !has_kprobes {
                totals.lost += probe.recursion_misses(&self.root, "contention_begin")?;
            }
        }
        Ok(totals)
    }

    fn sites(&self, probe: &Attached) -> Result<HashMap<Site, Waits>> {
        let mut sites = HashMap::<Site, Waits>::new();
        let used = probe.variable("used_sites")?;
        for (slot, _) in (0u32..).zip(used).filter(|&(_, used)| used != 0) {
            let values = probe.map("sites").lookup_percpu(&slot.to_ne_bytes(), MapFlags::ANY)?;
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
        Ok(sites)
    }

    /// Returns the long waits for sleeping locks that are still under way, each as if it ended at
    /// `now`.
    fn unfinished(probe: &Attached, now: Duration) -> Result<Vec<(Site, Waits)>> {
        let (map, mut found) = (probe.map("waits"), Vec::new());
        for slot in 0..map.max_entries() {
            let bytes = map.lookup(&slot.to_ne_bytes(), MapFlags::ANY)?.unwrap_or_default();
            let types::wait { owner, since_ns, depth, key, .. } = decode(&bytes)?;
            let wait_ns = (now.as_nanos() as u64).saturating_sub(since_ns);
            // A spinlock's entry can be stale, if an interrupt hid the end of its wait.
            let sleeps = !matches!(kind_of(key.flags), Kind::Spinlock | Kind::Rwlock);
            if owner == 0 || since_ns == 0 || !sleeps || wait_ns < MIN_UNFINISHED_NS {
                continue;
            }
            let mut waits = Waits { count: 1, wait_ns, max_wait_ns: wait_ns, ..Waits::default() };
            (waits.depth_sum, waits.max_depth) = (depth, depth);
            waits.histogram[(wait_ns.ilog2() as usize).min(WAIT_BUCKETS - 1)] = 1;
            found.push((Site { lock: key.lock, caller: key.caller, flags: key.flags }, waits));
        }
        Ok(found)
    }

    /// Detaches the probe and returns the totals, including long waits that are still under way.
    /// `now` is the time on `CLOCK_MONOTONIC`.
    pub fn finish(mut self, now: Duration) -> Result<Totals> {
        // Detaching kprobes takes long, so they are read while they are attached.
        self.tracepoints.iter_mut().for_each(Attached::detach);
        let mut totals = self.read()?;
        for (probe, _) in self.probes() {
            for (site, waits) in Self::unfinished(probe, now)? {
                totals.sites.entry(site).or_default().add(&waits);
            }
        }
        Ok(totals)
    }
}

/// Returns the kind of lock that the kernel's `LCB_F_*` flags stand for.
pub(super) fn kind_of(flags: u64) -> Kind {
    let [spin, read, write, realtime, percpu, mutex] =
        [0, 1, 2, 3, 4, 5].map(|bit| flags >> bit & 1 == 1);
    match () {
        () if mutex => Kind::Mutex,
        () if percpu => Kind::PercpuRwsem,
        () if realtime => Kind::RtMutex,
        () if spin && (read || write) => Kind::Rwlock,
        () if spin => Kind::Spinlock,
        () if read || write => Kind::Rwsem,
        () => Kind::Semaphore,
    }
}

/// Returns the `LCB_F_*` flags of a writer of an rwsem, or else those of a spinlock's waiter.
pub fn flags_of(kind: Kind) -> u64 {
    if kind == Kind::Rwsem { LCB_F_WRITE } else { LCB_F_SPIN }
}

#[cfg(test)]
mod tests {
    use libbpf_rs::{MapType, ObjectBuilder};

    use super::*;

    /// A hash map would take a spinlock from inside the spinlock slow path.
    #[test]
    fn the_probes_have_no_hash_map() {
        for probe in [PROBE, slow_paths::PROBE] {
            for map in ObjectBuilder::default().open_memory(probe.object).unwrap().maps() {
                let kind = map.map_type();
                assert!(matches!(kind, MapType::Array | MapType::PercpuArray), "{:?}", map.name());
            }
        }
    }
}
