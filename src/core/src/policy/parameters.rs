// SPDX-License-Identifier: MIT
//! What a plan can set for one lock, besides its policy.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::c_constants::{LT_MAX_BATCH, LT_MAX_PREFETCH_LINES, LT_MAX_SPIN_NS, LT_MAX_WAIT_MS};

/// The tunable values of one lock's policy. Each has a default, and a policy ignores those that it
/// has no use for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Parameters {
    /// TCLocks: the most sections in a batch. CST: the turns for which a node keeps the lock, in
    /// place of one lap of its waiters. From 1 to 64.
    pub batch: Option<u32>,
    /// How long a queued waiter spins before it sleeps. From 1 to 2000000.
    pub spin_ns: Option<u32>,
    /// TCLocks: the number of cache lines of a waiter's stack that are prefetched. From 1 to 16.
    pub prefetch_lines: Option<u32>,
    /// The longest wait that the kernel's watchdog allows. A longer one returns the lock to stock.
    /// From 1 to 600000.
    pub max_wait_ms: Option<u32>,
}

impl Parameters {
    /// Returns the key, the value and the upper limit of each parameter that is set.
    pub fn given(&self) -> impl Iterator<Item = (&'static str, u32, u32)> {
        let all = [
            ("batch", self.batch, LT_MAX_BATCH),
            ("spin_ns", self.spin_ns, LT_MAX_SPIN_NS),
            ("prefetch_lines", self.prefetch_lines, LT_MAX_PREFETCH_LINES),
            ("max_wait_ms", self.max_wait_ms, LT_MAX_WAIT_MS),
        ];
        all.into_iter().filter_map(|(key, value, limit)| Some((key, value?, limit)))
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub fn check(&self) -> Result<()> {
        for (key, value, limit) in self.given() {
            ensure!(
                (1..=limit).contains(&value),
                "{key} is {value}, and must be from 1 to {limit}"
            );
        }
        Ok(())
    }
}
