// SPDX-License-Identifier: MIT
//! Gives traced locks names that hold after a reboot. In order of preference: the lock's
//! `type.field`, its own symbol, the function that asked for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use locktune_core::catalogue::{self, types};
use locktune_core::lock::{Kind, Observer, Scope, UNNAMED};
use locktune_core::profile::{Bucket, CallSite, Lock, QueueDepth};
use locktune_core::statistics::{mean, rounded};

use super::kernel_map::KernelMap;
use super::locks::{LCB_F_WRITE, Site, Waits, kind_of};

const CALL_SITES_KEPT: usize = 10;

/// The waits on all the locks of one name and kind.
#[derive(Default)]
pub struct Group {
    pub total: Waits,
    pub write_wait_ns: u64,
    pub callers: BTreeMap<String, Waits>,
}

/// A resolver of traced lock addresses and callers to names.
pub struct Namer {
    kernel: Arc<KernelMap>,
    /// A cache of the name of the static lock at each address. Finding out whether a symbol is
    /// unique takes a pass over all symbols.
    static_names: HashMap<u64, Option<String>>,
}

impl Namer {
    pub fn new(kernel: Arc<KernelMap>) -> Self {
        Self { kernel, static_names: HashMap::new() }
    }

    pub fn kernel(&self) -> &KernelMap {
        &self.kernel
    }

    /// Returns the name and the kind of the lock at a site.
    pub fn name(&mut self, site: &Site) -> (String, Kind) {
        let (kind, own_name) = (kind_of(site.flags), self.own_name(site));
        let by_caller = |function: String| {
            let entry = catalogue::find(&function).filter(|entry| entry.kind == kind);
            let known = types::taken_in(&function, kind).or(entry.map(|entry| entry.name()));
            known.map_or(function, String::from)
        };
        let name = own_name.or_else(|| self.kernel.function(site.caller).map(by_caller));
        (name.unwrap_or_else(|| UNNAMED.into()), kind)
    }

    fn own_name(&mut self, site: &Site) -> Option<String> {
        if let Some(name) = self.kernel.field(site.lock) {
            return Some(name.into());
        }
        let symbols = &self.kernel.symbols;
        let unique_symbol = || {
            let name = symbols.containing(site.lock).filter(|symbol| !symbol.is_code)?.to_string();
            (symbols.named(&name).len() == 1).then_some(name)
        };
        self.static_names.entry(site.lock).or_insert_with(unique_symbol).clone()
    }

    /// Sums the sites by name and kind, each with its callers.
    pub fn group(&mut self, sites: &HashMap<Site, Waits>) -> BTreeMap<(String, Kind), Group> {
        let mut groups = BTreeMap::<_, Group>::new();
        for (site, waits) in sites {
            let group = groups.entry(self.name(site)).or_default();
            group.total.add(waits);
            if site.flags & LCB_F_WRITE != 0 {
                group.write_wait_ns += waits.wait_ns;
            }
            if let Some(caller) = self.kernel.function(site.caller) {
                group.callers.entry(caller).or_default().add(waits);
            }
        }
        groups
    }

    /// Converts the sites to the profile's locks, longest total wait first.
    pub fn locks(&mut self, sites: &HashMap<Site, Waits>) -> Vec<Lock> {
        let mut locks = Vec::new();
        for ((name, kind), Group { total, write_wait_ns, callers }) in self.group(sites) {
            let call_site = |(function, waits): (_, Waits)| CallSite {
                function,
                contended: waits.count,
                wait_ns: waits.wait_ns,
            };
            let mut call_sites: Vec<_> = callers.into_iter().map(call_site).collect();
            call_sites.sort_by_key(|site| Reverse(site.wait_ns));
            call_sites.truncate(CALL_SITES_KEPT);
            let buckets = (0..)
                .zip(total.histogram)
                .map(|(power, count)| Bucket { from_ns: 1 << power, count });
            locks.push(Lock {
                name,
                scope: Scope::Kernel,
                kind,
                observed_by: Some(Observer::Tracepoints),

                contended: total.count,
                wait_ns: total.wait_ns,
                write_wait_ns: (kind == Kind::Rwsem).then_some(write_wait_ns),
                max_wait_ns: Some(total.max_wait_ns),
                wait_histogram: buckets.filter(|bucket| bucket.count > 0).collect(),

                queue_depth: mean(total.depth_sum, total.count)
                    .map(|mean| QueueDepth { mean: rounded(mean), max: total.max_depth }),
                cpus: total.cpus.into_iter().collect(),
                call_sites,
                ..Lock::default()
            });
        }
        locks.sort_by_key(|lock| Reverse(lock.wait_ns));
        locks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::kallsyms::tests::{BASE, symbols};

    #[test]
    fn each_lock_gets_its_most_durable_name() {
        let site = |lock, caller, flags, wait_ns| {
            (Site { lock, caller, flags }, Waits { count: 1, wait_ns, ..Waits::default() })
        };
        let sites = HashMap::from([
            site(4, BASE + 8, 0b10, 900),
            site(4, BASE + 0x108, 0b100, 800),
            site(BASE + 0x304, BASE + 8, 1, 700),
            // Two static locks are both called `lock`.
            site(BASE + 0x340, BASE + 0x208, 0b10_0001, 600),
            site(0, BASE + 0x100, 1, 500),
            site(0, 0, 1, 400),
        ]);
        let locks = Namer::new(KernelMap::new(symbols(), Vec::new()).into()).locks(&sites);
        let found: Vec<_> =
            locks.iter().map(|lock| (&*lock.name, lock.kind, lock.contended)).collect();
        assert_eq!(
            found,
            [
                ("mm_struct.mmap_lock", Kind::Rwsem, 2),
                ("rename_lock", Kind::Spinlock, 1),
                ("get_partial", Kind::Mutex, 1),
                ("futex_hash_bucket.lock", Kind::Spinlock, 1),
                (UNNAMED, Kind::Spinlock, 1),
            ]
        );
        assert_eq!(locks[0].call_sites[1].function, "get_partial");
        assert_eq!([locks[0].write_wait_ns, locks[1].write_wait_ns], [Some(800), None]);
    }
}
