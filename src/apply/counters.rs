// SPDX-License-Identifier: MIT
//! The lock module's counters, from its `stats` and `pairs` files.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize, Serializer};

use super::module::Module;
use super::record::{self, Record};
use crate::lock::Policy;
use crate::machine::Sysroot;
use crate::machine::cpu::CpuId;
use crate::stats::{mean, rounded};

/// How many other tasks' sections a batch ran, for each bucket of the histogram.
pub const BATCH_SIZES: [RangeInclusive<u32>; 7] =
    [1..=1, 2..=2, 3..=4, 5..=8, 9..=16, 17..=32, 33..=64];

/// Why a waiter took the stock wait.
const CAUSES: [&str; 7] =
    ["section", "context", "collision", "full", "timeout", "signal", "identity"];

/// Timed handovers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub samples: u64,
    pub total_ns: u64,
}

impl Cost {
    fn parse(record: &Record) -> Result<Self> {
        Ok(Self { samples: record.get("samples")?, total_ns: record.get("total_ns")? })
    }

    pub fn mean_ns(self) -> Option<f64> {
        mean(self.total_ns, self.samples).map(rounded)
    }
}

/// Waits that were left to the stock lock, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fallbacks(pub [u64; CAUSES.len()]);

impl Fallbacks {
    /// The causes that occurred, most frequent first.
    pub fn occurred(self) -> Vec<(&'static str, u64)> {
        let mut found: Vec<_> = CAUSES.into_iter().zip(self.0).filter(|&(_, n)| n > 0).collect();
        found.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        found
    }
}

impl Serialize for Fallbacks {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(CAUSES.into_iter().zip(self.0))
    }
}

/// `docs/apply.md` says what each counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LockCounters {
    pub name: String,
    /// The one that was applied, even if it has lapsed.
    pub policy: Policy,
    /// The kernel module that held the lock was unloaded.
    pub gone: bool,
    /// An `enum lt_stop`: 0, or why the module returned it to stock.
    pub stopped: u32,
    pub max_wait_ms: u32,
    pub handovers: u64,
    pub ordered: u64,
    pub collisions: u64,
    pub cost: Cost,
    pub combined: u64,
    pub local: u64,
    pub parks: u64,
    pub sent_home: u64,
    pub batches: [u64; BATCH_SIZES.len()],
    pub fallbacks: Fallbacks,
}

impl LockCounters {
    /// Why the lock is stock until the next `apply`, if it is.
    pub fn lapse(&self) -> Option<String> {
        Some(match self.stopped {
            _ if self.gone => "its module was unloaded".into(),
            0 => return None,
            1 => {
                "a delegated section ended in a context that its own thread cannot take over".into()
            }
            2 => format!("the watchdog saw a waiter exceed its bound of {} ms", self.max_wait_ms),
            _ => "its plan was not confirmed in time".into(),
        })
    }

    pub fn policy_in_force(&self) -> Policy {
        if self.lapse().is_some() { Policy::Stock } else { self.policy }
    }

    /// Other tasks' sections that one combiner ran.
    pub fn mean_batch(&self) -> Option<f64> {
        mean(self.combined, self.batches.iter().sum())
    }

    /// Joins each count with its counterpart in `other`, to add or to subtract.
    pub fn zip_with(&self, other: &Self, join: fn(u64, u64) -> u64) -> Self {
        let one = |count: fn(&Self) -> u64| join(count(self), count(other));
        let each =
            |ours: [u64; 7], theirs: [u64; 7]| std::array::from_fn(|i| join(ours[i], theirs[i]));
        Self {
            name: self.name.clone(),
            handovers: one(|lock| lock.handovers),
            ordered: one(|lock| lock.ordered),
            collisions: one(|lock| lock.collisions),
            cost: Cost {
                samples: one(|lock| lock.cost.samples),
                total_ns: one(|lock| lock.cost.total_ns),
            },
            combined: one(|lock| lock.combined),
            local: one(|lock| lock.local),
            parks: one(|lock| lock.parks),
            sent_home: one(|lock| lock.sent_home),
            batches: each(self.batches, other.batches),
            fallbacks: Fallbacks(each(self.fallbacks.0, other.fallbacks.0)),
            ..*self
        }
    }

    fn parse(record: &Record) -> Result<Self> {
        let collisions = record.get("collisions")?;
        let causes = record.nested("fallbacks")?;
        let mut fallbacks = Fallbacks::default();
        for (count, cause) in fallbacks.0.iter_mut().zip(CAUSES) {
            *count = if cause == "collision" { collisions } else { causes.get(cause)? };
        }
        let batches = record.list("batches")?.try_into().ok();
        let policy = Policy::from_str(record.text("policy")?, false).ok();
        Ok(Self {
            name: record.get("name")?,
            policy: policy.context("the module reports an unknown policy")?,
            gone: record.flag("gone")?,
            stopped: record.get("stopped")?,
            max_wait_ms: record.get("max_wait_ms")?,
            handovers: record.get("handovers")?,
            ordered: record.get("ordered")?,
            collisions,
            cost: Cost::parse(record)?,
            combined: record.get("combined")?,
            local: record.get("local")?,
            parks: record.get("parks")?,
            sent_home: record.get("sent_home")?,
            batches: batches.context("the module reports other batch sizes")?,
            fallbacks,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PairCounters {
    pub from: CpuId,
    pub to: CpuId,
    pub cost: Cost,
}

/// Totals since the configuration was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub order: Vec<CpuId>,
    pub nested: u64,
    /// The functions that are hooked now.
    pub hooks: Vec<String>,
    /// Tasks that still sleep in the module under an earlier configuration.
    pub draining: u64,
    pub locks: Vec<LockCounters>,
    pub pairs: Vec<PairCounters>,
}

impl Counters {
    /// `None` unless the module is loaded.
    pub fn read(root: &Sysroot) -> Result<Option<Self>> {
        let mut text = String::new();
        for file in ["stats", "pairs"] {
            let Some(part) = Module::Locks.read(root, file)? else { return Ok(None) };
            text += &String::from_utf8_lossy(&part);
        }
        Self::parse(&text).map(Some)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut counters = Self::default();
        for (kind, record) in record::lines(text) {
            match kind {
                "ring" => {
                    counters.order = record.list("order")?.into_iter().map(CpuId).collect();
                    counters.nested = record.get("nested")?;
                }
                "hook" => counters.hooks.push(record.get("name")?),
                "draining" => counters.draining = record.get("waiters")?,
                "lock" => counters.locks.push(LockCounters::parse(&record)?),
                "pair" => counters.pairs.push(PairCounters {
                    from: CpuId(record.get("from")?),
                    to: CpuId(record.get("to")?),
                    cost: Cost::parse(&record)?,
                }),
                _ => {}
            }
        }
        Ok(counters)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    const STATS: &str = "\
        ring nested=2 order=0,2,1,3\n\
        hook name=up_write\n\
        future key=1\n\
        draining waiters=4\n\
        lock name=uts_sem policy=tclock gone=0 stopped=0 max_wait_ms=50 handovers=900 ordered=600 \
            collisions=3 samples=10 total_ns=800 combined=600 local=0 parks=7 sent_home=5 future=1 \
            batches=100,50,50,0,0,0,0 \
            fallbacks=section:40,context:0,full:0,timeout:9,signal:1,identity:0,future:8\n\
        lock name=m:lock policy=cst gone=1 stopped=0 max_wait_ms=50 handovers=20 ordered=0 \
            collisions=0 \
            samples=0 total_ns=0 combined=0 local=15 parks=2 sent_home=0 batches=0,0,0,0,0,0,0 \
            fallbacks=section:0,context:0,full:0,timeout:0,signal:0,identity:0\n";

    pub(crate) fn counters() -> Counters {
        Counters::parse(STATS).unwrap()
    }

    #[test]
    fn unknown_records_are_skipped_and_a_missing_count_is_not_zero() {
        let lock = &counters().locks[0];
        assert_eq!((lock.mean_batch(), lock.cost.mean_ns()), (Some(3.0), Some(80.0)));
        assert_eq!(
            lock.fallbacks.occurred(),
            [("section", 40), ("timeout", 9), ("collision", 3), ("signal", 1)]
        );
        for missing in ["parks=7", "timeout:9", "100,"] {
            assert!(Counters::parse(&STATS.replace(missing, "")).is_err(), "{missing}");
        }
        assert_eq!(Counters::parse("draining waiters=1\n").unwrap().draining, 1);
    }

    #[test]
    fn counts_add_and_subtract() {
        let lock = &counters().locks[0];
        let twice = lock.zip_with(lock, u64::saturating_add);
        assert_eq!((twice.parks, twice.batches[0], twice.fallbacks.0[0]), (14, 200, 80));
        assert_eq!(&twice.zip_with(lock, u64::saturating_sub), lock);
    }
}
