// SPDX-License-Identifier: MIT
//! The lock module's counters, from its `stats` and `pairs` files.

use anyhow::{Context, Result};
use locktune_core::c_constants::LT_MAX_LOST_PERCENT;
use locktune_core::counters::queue::{Cost, QueueCounters};
use locktune_core::cpu::CpuId;
use locktune_core::policy::Policy;

use crate::machine::Sysroot;
use crate::modules::module::Module;
use crate::modules::record::{self, Record};

/// The causes of a fallback that every lock module reports. Any others that it has are taken too.
const CAUSES: [&str; 6] = ["section", "context", "full", "timeout", "signal", "identity"];

/// The value of [`LockCounters::stopped`] for a spinlock whose guest lost too much time.
pub const HOST_TOOK_TIME: u32 = 4;

fn parse_cost(record: &Record) -> Result<Cost> {
    Ok(Cost { samples: record.get("samples")?, total_ns: record.get("total_ns")? })
}

/// Parses a lock's queue counters. The fallbacks list every cause, including those with a count of
/// 0.
fn parse_queue(record: &Record) -> Result<QueueCounters> {
    let mut fallbacks = record.causes("fallbacks")?;
    for cause in CAUSES {
        fallbacks.0.get(cause).with_context(|| format!("the module does not report {cause}"))?;
    }
    fallbacks.0.insert("collision".into(), record.get("collisions")?);
    let batches = record.list("batches")?.try_into().ok();
    Ok(QueueCounters {
        handovers: record.get("handovers")?,
        ordered: record.get("ordered")?,
        local: record.get("local")?,
        combined: record.get("combined")?,
        sent_home: record.get("sent_home")?,
        parks: record.get("parks")?,
        batches: batches.context("the module reports other batch sizes")?,
        timed: parse_cost(record)?,
        fallbacks,
    })
}

/// One lock of the configuration, with its totals since the configuration was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LockCounters {
    pub name: String,
    /// The policy that was applied, even if the lock has fallen back to stock since.
    pub policy: Policy,
    /// Whether the kernel module that contained the lock has been unloaded.
    pub gone: bool,
    /// The reason why the module returned the lock to stock, as an `enum lt_stop`, or 0 if it has
    /// not.
    pub stopped: u32,
    /// The longest wait that the watchdog allows before it returns the lock to stock.
    pub max_wait_ms: u32,
    pub queue: QueueCounters,
}

impl LockCounters {
    /// Returns why the lock has fallen back to stock until the next `apply`, if it has.
    pub fn fallback_reason(&self) -> Option<String> {
        Some(match self.stopped {
            _ if self.gone => "its module was unloaded".into(),
            0 => return None,
            1 => {
                "a delegated section ended in a context that its own thread cannot take over".into()
            }
            2 => format!("the watchdog saw a waiter exceed its bound of {} ms", self.max_wait_ms),
            HOST_TOOK_TIME => format!(
                "this guest lost over {LT_MAX_LOST_PERCENT}% of a second to its host, or to waits \
                 that ran out"
            ),
            _ => "its plan was not confirmed in time".into(),
        })
    }

    pub fn policy_in_force(&self) -> Policy {
        if self.fallback_reason().is_some() { Policy::Stock } else { self.policy }
    }

    fn parse(record: &Record) -> Result<Self> {
        Ok(Self {
            name: record.get("name")?,
            policy: record.get("policy")?,
            gone: record.flag("gone")?,
            stopped: record.get("stopped")?,
            max_wait_ms: record.get("max_wait_ms")?,
            queue: parse_queue(record)?,
        })
    }
}

/// The cost of the timed lock handovers from one CPU to another.
#[derive(Clone, Debug, PartialEq)]
pub struct PairCounters {
    pub from: CpuId,
    pub to: CpuId,
    pub cost: Cost,
}

/// The lock module's totals since its configuration was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    /// The CPUs in ring order.
    pub order: Vec<CpuId>,
    /// The number of slow paths that stayed stock because they interrupted a wait in a RON queue,
    /// or ran in an NMI.
    pub nested: u64,
    /// The kernel functions that are hooked now.
    pub hooks: Vec<String>,
    /// The number of tasks that still sleep in the module under an earlier configuration.
    pub draining: u64,
    pub locks: Vec<LockCounters>,
    pub pairs: Vec<PairCounters>,
}

impl Counters {
    /// Reads the counters. Returns `None` if the module is not loaded.
    pub fn read(root: &Sysroot) -> Result<Option<Self>> {
        let mut text = String::new();
        for file in ["stats", "pairs"] {
            let Some(part) = Module::Locks.read(root, file)? else { return Ok(None) };
            text += &String::from_utf8_lossy(&part);
        }
        Self::parse(&text).map(Some)
    }

    /// Parses the text of the `stats` and `pairs` files.
    pub fn parse(text: &str) -> Result<Self> {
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
                    cost: parse_cost(&record)?,
                }),
                _ => {}
            }
        }
        Ok(counters)
    }
}

#[cfg(test)]
mod tests {
    use locktune_fixtures::LOCK_COUNTERS;

    use super::*;

    fn counters() -> Counters {
        Counters::parse(LOCK_COUNTERS).unwrap()
    }

    #[test]
    fn unknown_records_are_skipped_and_a_missing_count_is_not_zero() {
        let lock = &counters().locks[0].queue;
        assert_eq!((lock.mean_batch(), lock.timed.mean_ns()), (Some(3.0), Some(80.0)));
        assert_eq!(
            lock.fallbacks.occurred(),
            [("section", 40), ("timeout", 9), ("aside", 8), ("collision", 3), ("signal", 1)]
        );
        for missing in ["parks=7", "collisions=3", "timeout:9,", "100,"] {
            assert!(Counters::parse(&LOCK_COUNTERS.replace(missing, "")).is_err(), "{missing}");
        }
        assert_eq!(Counters::parse("draining waiters=1\n").unwrap().draining, 1);
    }
}
