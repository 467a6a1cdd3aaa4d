// SPDX-License-Identifier: MIT
//! What Userspace Bypass did in a period.

use serde::{Deserialize, Serialize};

use crate::counters::causes::Causes;
use crate::counters::merge::{merge_fields, sum};
use crate::statistics::mean;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bypass {
    pub total: Tally,
    /// Chainable calls that did enter the kernel.
    pub calls: u64,
    pub cache_bytes: u64,
    pub cache_limit_bytes: u64,
    /// Busiest first.
    pub processes: Vec<Process>,
}

impl Bypass {
    pub fn crossings_avoided(&self) -> Option<f64> {
        mean(self.total.hits, sum([self.total.hits, self.calls]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: Option<u32>,
    /// Its executable's file name.
    pub name: Option<String>,
    pub exited: bool,
    /// Why its latest call was not bypassed.
    pub native: Option<String>,
    pub cache_bytes: u64,
    pub tally: Tally,
    /// Busiest first.
    pub sites: Vec<Site>,
}

/// What followed the calls at a site, or at several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub hits: u64,
    pub misses: u64,
    /// Runs with at least one hit.
    pub chains: u64,
    pub exits: Causes,
}

impl Tally {
    pub fn hit_rate(&self) -> Option<f64> {
        mean(self.hits, self.hits.saturating_add(self.misses))
    }

    /// The calls in a mean chain, including the one that began it.
    pub fn chain_length(&self) -> Option<f64> {
        mean(self.hits.saturating_add(self.chains), self.chains)
    }

    /// Joins each count with its counterpart in `other`, to add or to subtract.
    pub fn zip_with(&self, other: &Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            hits: join(self.hits, other.hits),
            misses: join(self.misses, other.misses),
            chains: join(self.chains, other.chains),
            exits: self.exits.zip_with(&other.exits, join),
        }
    }

    pub fn continues(&self, earlier: &Self) -> bool {
        self.hits >= earlier.hits && self.misses >= earlier.misses && self.chains >= earlier.chains
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub name: String,
    pub retired: bool,
    pub tally: Tally,
}

merge_fields!(Bypass: total calls);
merge_fields!(Tally: hits misses chains exits);
