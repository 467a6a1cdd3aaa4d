// SPDX-License-Identifier: MIT
//! Names the kernel locks of a tally, as the lock tracer names those that it counts.

use std::collections::{BTreeMap, HashMap};

use locktune_core::attribution::{Nature, Parties};
use locktune_core::counters::merge::Merge;
use locktune_core::lock::{Kind, UNNAMED};

use super::stacks::Writer;
use super::tally::{Blame, Holder, KernelTally, Shared, Stack, Tally};
use crate::trace::locks::{Site, flags_of};
use crate::trace::naming::Namer;

const FUTEX_BUCKET: &str = "futex_hash_bucket.lock";
/// The share of a futex bucket's waiting from which one word counts as its only cause.
const ONE_WORD_SHARE: f64 = 0.8;
/// The sampled waits from which a futex bucket's cache line is taken to bounce between CPUs.
const BOUNCING_SAMPLES: u32 = 8;
const MAX_CALLERS: usize = 10_000;

/// What samples add to the exact totals of a kernel lock.
#[derive(Clone, Debug, Default)]
pub struct KernelLock {
    /// The waiters that the tracepoints saw, with their sampled times.
    waiters: Parties,
    /// The waiters that were found spinning, which the tracepoints did not see.
    spinners: Parties,
    holders: Parties,
    nature: Nature,
}

impl KernelLock {
    pub fn spin_ns(&self) -> u64 {
        self.spinners.total_ns()
    }

    /// Fits the samples to the `traced_ns` of waiting that the lock tracer counted. Returns the
    /// waiters, the holders and the nature of the lock.
    pub fn fitted_to(mut self, traced_ns: u64) -> (Parties, Parties, Nature) {
        let scale = traced_ns as f64 / self.waiters.total_ns().max(1) as f64;
        self.nature.instances.values_mut().for_each(|ns| *ns = (*ns as f64 * scale) as u64);
        self.waiters.scale_to(traced_ns);
        self.waiters.merge(&self.spinners);
        self.holders.scale_to(self.holders.total_ns().min(traced_ns));
        (self.waiters, self.holders, self.nature)
    }
}

#[derive(Default)]
struct Group<'a> {
    waiters: Vec<(&'a Shared<Stack>, &'a u64)>,
    spinners: Vec<(&'a Shared<Stack>, &'a u64)>,
    holders: Vec<(&'a Holder, &'a Blame)>,
    instances: BTreeMap<String, u64>,
}

/// Returns the instance's label. That of a futex bucket says whether unrelated futexes share it.
fn label(name: &str, instance: &KernelTally) -> Option<String> {
    if name != FUTEX_BUCKET {
        return instance.instance.clone();
    }
    let times = || instance.futex_words.values().map(|&ns| ns as f64);
    let is_shared = times().reduce(f64::max)? < ONE_WORD_SHARE * times().sum::<f64>();
    Some(if is_shared { "buckets with several futexes" } else { "buckets with one futex" }.into())
}

/// The lock that each function was last seen to wait for. A sample of a spinning thread has no
/// lock's address, so it gets the name that the same function's traced waits had.
#[derive(Default)]
pub struct Callers(HashMap<(String, Kind), String>);

impl Callers {
    pub fn locks(
        &mut self,
        tally: &Tally,
        namer: &mut Namer,
        writer: &mut Writer,
    ) -> BTreeMap<(String, Kind), KernelLock> {
        if self.0.len() > MAX_CALLERS {
            self.0.clear();
        }
        let mut groups = BTreeMap::<(String, Kind), Group>::new();
        for instance in tally.kernel.values() {
            let mut busiest = (0, namer.name(&instance.site));
            for waiter @ (stack, &ns) in &instance.waiters {
                let caller = namer.kernel().caller(&stack.kernel);
                let key = namer.name(&Site { caller, ..instance.site });
                self.0
                    .extend(namer.kernel().function(caller).map(|it| ((it, key.1), key.0.clone())));
                let group = groups.entry(key.clone()).or_default();
                group.waiters.push(waiter);
                if let Some(label) = label(&key.0, instance) {
                    *group.instances.entry(label).or_default() += ns;
                }
                busiest = busiest.max((ns, key));
            }
            if busiest.1.0 == FUTEX_BUCKET && instance.futex_samples >= BOUNCING_SAMPLES {
                let writes =
                    instance.futex_words.keys().filter_map(|word| tally.bucket_writes.get(word));
                groups.entry(busiest.1.clone()).or_default().spinners.extend(writes.flatten());
            }
            if busiest.0 > 0 || busiest.1.0 != UNNAMED {
                groups.entry(busiest.1).or_default().holders.extend(&instance.holders.0);
            }
        }
        for (&kind, times) in &tally.kernel_spins {
            for spinner @ (stack, _) in times {
                let caller = namer.kernel().caller(&stack.kernel);
                let known =
                    namer.kernel().function(caller).and_then(|it| self.0.get(&(it, kind)).cloned());
                let name = known.unwrap_or_else(|| {
                    namer.name(&Site { lock: 0, caller, flags: flags_of(kind) }).0
                });
                groups.entry((name, kind)).or_default().spinners.push(spinner);
            }
        }

        let written = |Group { waiters, spinners, holders, instances }| {
            let busiest = waiters.iter().chain(&spinners).max_by_key(|&&(_, &ns)| ns);
            let throttling = busiest.and_then(|(stack, _)| tally.throttling_of(&stack.process));
            let mut nature = Nature { instances, throttling, ..Nature::default() };
            nature.shorten();
            let (waiters, spinners) = (writer.waiters(waiters), writer.waiters(spinners));
            KernelLock { waiters, spinners, holders: writer.holders(holders), nature }
        };
        let (keys, groups): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        keys.into_iter().zip(groups.into_iter().map(written)).collect()
    }
}
