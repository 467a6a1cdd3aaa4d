// SPDX-License-Identifier: MIT
//! What the translation cache did in a period.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::Available;
use super::merge::{merge_fields, sum};
use crate::bypass::counters::{self, Counters, Site, Tally};
use crate::stats::mean;

const NO_SERVICE: &str = "The translator service has died, so every program runs natively. \
                          Apply the plan again, or revert.";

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

merge_fields!(Bypass: total calls);
merge_fields!(Tally: hits misses chains exits);

fn busiest_first(tally: &Tally) -> Reverse<u64> {
    Reverse(sum([tally.hits, tally.misses]))
}

/// Most exits never occur, and would fill a recording with zeros.
fn trimmed(mut tally: Tally) -> Tally {
    tally.exits.0.retain(|_, count| *count > 0);
    tally
}

impl Bypass {
    /// A module that was not loaded `before` counts from zero.
    pub(super) fn between(before: Option<&Counters>, after: &Counters) -> Available<Self> {
        after.users.service.ok_or(NO_SERVICE)?;
        let grown = before.map_or_else(|| after.clone(), |before| after.since(before));
        let process = |process: &counters::Process| {
            let site = |site: &Site| Site { tally: trimmed(site.tally.clone()), ..site.clone() };
            let mut sites: Vec<_> = process.sites.iter().map(site).collect();
            sites.sort_by_key(|site| busiest_first(&site.tally));
            let name = process.exe.as_ref().and_then(|path| path.file_name());
            Process {
                pid: process.pid,
                name: name.map(|name| name.to_string_lossy().into_owned()),
                exited: process.exited,
                native: process.native.clone(),
                cache_bytes: process.cache_bytes,
                tally: trimmed(grown.tally_of(process)),
                sites,
            }
        };
        let mut processes: Vec<_> = grown.processes.iter().map(process).collect();
        processes.sort_by_key(|process| (busiest_first(&process.tally), process.exited));
        let Counters { total, calls, cache_bytes, cache_limit_bytes, .. } = grown;
        Ok(Self { total: trimmed(total), calls, cache_bytes, cache_limit_bytes, processes })
    }

    pub fn crossings_avoided(&self) -> Option<f64> {
        mean(self.total.hits, sum([self.total.hits, self.calls]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bypass::counters::tests::counters;

    #[test]
    fn totals_become_growth_and_the_busiest_come_first() {
        let grown = Bypass::between(Some(&counters(3)), &counters(5)).unwrap();
        assert_eq!((grown.total.hits, grown.crossings_avoided()), (192_000, Some(0.8)));
        let [busy, native] = &grown.processes[..] else { panic!("{grown:?}") };
        assert_eq!((&busy.tally, busy.sites[0].retired), (&grown.total, false));
        assert_eq!(native.tally.hit_rate(), None);
        for before in [None, Some(&counters(9))] {
            assert_eq!(Bypass::between(before, &counters(2)).unwrap(), grown);
        }
    }

    #[test]
    fn a_dead_service_gives_its_reason_and_no_figures() {
        let mut dead = counters(2);
        dead.users.service = None;
        assert_eq!(Bypass::between(None, &dead), Err(NO_SERVICE.into()));
    }
}
