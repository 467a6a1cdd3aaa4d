// SPDX-License-Identifier: MIT
//! The `locks` part of `locktune status`.

use locktune_core::counters::queue::{BATCH_SIZES, QueueCounters};
use locktune_core::lock::Scope;
use locktune_core::statistics::rounded;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::components::locks::counters::LockCounters;
use crate::components::pthread::programs::UserLock;

/// A lock that has a policy in the kernel, or that a program has contended. `docs/status.md`
/// describes its JSON.
#[derive(Debug)]
pub enum LockStatus {
    Kernel(LockCounters),
    User(UserLock),
}

/// One bucket of the histogram of batch sizes: the number of batches that ran between `min` and
/// `max` waiters' critical sections.
#[derive(Debug, Serialize)]
pub struct BatchSize {
    pub min: u32,
    pub max: u32,
    pub count: u64,
}

/// Returns the histogram of a lock's batch sizes.
pub fn batch_sizes(queue: &QueueCounters) -> Vec<BatchSize> {
    let buckets = BATCH_SIZES.iter().zip(queue.batches);
    buckets
        .map(|(sizes, count)| BatchSize { min: *sizes.start(), max: *sizes.end(), count })
        .collect()
}

impl Serialize for LockStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let queue = match self {
            Self::Kernel(lock) => {
                map.serialize_entry("name", &lock.name)?;
                map.serialize_entry("scope", &Scope::Kernel)?;
                map.serialize_entry("policy", &lock.policy_in_force())?;
                map.serialize_entry("fallback_reason", &lock.fallback_reason())?;
                map.serialize_entry("max_wait_ms", &lock.max_wait_ms)?;
                &lock.queue
            }
            Self::User(lock) => {
                map.serialize_entry("name", &lock.name)?;
                map.serialize_entry("scope", &Scope::User)?;
                map.serialize_entry("pid", &lock.pid)?;
                map.serialize_entry("kind", &lock.kind)?;
                map.serialize_entry("policy", &lock.policy)?;
                map.serialize_entry("planned_policy", &lock.planned_policy)?;
                map.serialize_entry("fallback_reason", &lock.fallback_reason)?;
                map.serialize_entry("adaptation", &lock.adaptation)?;
                map.serialize_entry("contended", &lock.contended)?;
                &lock.queue
            }
        };
        queue.plain_counts().iter().try_for_each(|(key, count)| map.serialize_entry(key, count))?;
        map.serialize_entry("mean_handover_ns", &queue.timed.mean_ns())?;
        match self {
            Self::Kernel(_) => {
                map.serialize_entry("collisions", &queue.fallbacks.count("collision"))?;
                map.serialize_entry("mean_batch", &queue.mean_batch().map(rounded))?;
                map.serialize_entry("batch_sizes", &batch_sizes(queue))?;
                map.serialize_entry("fallbacks", &queue.fallbacks)?;
            }
            Self::User(_) => {
                map.serialize_entry("batches", &queue.batch_count())?;
                map.serialize_entry("bypassed", &queue.fallbacks.total())?;
            }
        }
        map.end()
    }
}
