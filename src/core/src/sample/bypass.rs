// SPDX-License-Identifier: MIT
//! What Userspace Bypass did in a period.

use serde::{Deserialize, Serialize};

use crate::counters::causes::Causes;
use crate::counters::merge::{merge_fields, sum};
use crate::statistics::mean;

/// The counters of Userspace Bypass for the whole machine, and for each process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bypass {
    pub total: Tally,
    /// The number of chainable calls that did enter the kernel from user mode.
    pub calls: u64,
    pub cache_bytes: u64,
    pub cache_limit_bytes: u64,
    /// The processes that bypass tracks, busiest first.
    pub processes: Vec<Process>,
}

impl Bypass {
    /// Returns the share of chainable calls that needed no crossing from user mode.
    pub fn crossings_avoided(&self) -> Option<f64> {
        mean(self.total.hits, sum([self.total.hits, self.calls]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: Option<u32>,
    /// The file name of the process's executable.
    pub name: Option<String>,
    pub exited: bool,
    /// Why the process's latest call was not bypassed, if it was not.
    pub native: Option<String>,
    pub cache_bytes: u64,
    pub tally: Tally,
    /// The process's system call sites, busiest first.
    pub sites: Vec<Site>,
}

/// The outcomes of the paths that start at one site, or at several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    /// The number of paths that ran in the kernel as far as the next chainable call.
    pub hits: u64,
    /// The number of paths that returned to user mode instead.
    pub misses: u64,
    /// The number of chains, which are runs of calls with at least one hit.
    pub chains: u64,
    pub exits: Causes,
}

impl Tally {
    pub fn hit_rate(&self) -> Option<f64> {
        mean(self.hits, self.hits.saturating_add(self.misses))
    }

    /// Returns the mean number of calls in a chain, including the one that began it.
    pub fn chain_length(&self) -> Option<f64> {
        mean(self.hits.saturating_add(self.chains), self.chains)
    }

    /// Combines each count with its counterpart in `other`, to add or to subtract.
    pub fn zip_with(&self, other: &Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            hits: join(self.hits, other.hits),
            misses: join(self.misses, other.misses),
            chains: join(self.chains, other.chains),
            exits: self.exits.zip_with(&other.exits, join),
        }
    }

    /// Whether these totals can be a later reading of `earlier`, because none has gone down.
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
