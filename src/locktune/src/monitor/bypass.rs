// SPDX-License-Identifier: MIT
//! Computes what Userspace Bypass did between two readings of its counters.

use std::cmp::Reverse;

use locktune_core::counters::merge::sum;
use locktune_core::sample::bypass::{Bypass, Process, Site, Tally};
use locktune_system::components::bypass::counters::{self, Counters};

use super::Available;

const NO_SERVICE: &str = "The translator service has died, so every program runs natively. \
                          Apply the plan again, or revert.";

fn busiest_first(tally: &Tally) -> Reverse<u64> {
    Reverse(sum([tally.hits, tally.misses]))
}

/// Drops the causes of exit that did not occur. Most never do, and would fill a recording with
/// zeros.
fn trimmed(mut tally: Tally) -> Tally {
    tally.exits.0.retain(|_, count| *count > 0);
    tally
}

/// Returns the counters' growth, with the busiest processes and sites first. Without `before`, the
/// module has just been loaded, and everything counts from zero.
pub(super) fn between(before: Option<&Counters>, after: &Counters) -> Available<Bypass> {
    after.clients.service.ok_or(NO_SERVICE)?;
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
    Ok(Bypass { total: trimmed(total), calls, cache_bytes, cache_limit_bytes, processes })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::examples::bypass_counters;

    #[test]
    fn totals_become_growth_and_the_busiest_come_first() {
        let grown = between(Some(&bypass_counters(3)), &bypass_counters(5)).unwrap();
        assert_eq!((grown.total.hits, grown.crossings_avoided()), (192_000, Some(0.8)));
        let [busy, native] = &grown.processes[..] else { panic!("{grown:?}") };
        assert_eq!((&busy.tally, busy.sites[0].retired), (&grown.total, false));
        assert_eq!(native.tally.hit_rate(), None);
        for before in [None, Some(&bypass_counters(9))] {
            assert_eq!(between(before, &bypass_counters(2)).unwrap(), grown);
        }
    }

    #[test]
    fn a_dead_service_gives_its_reason_and_no_figures() {
        let mut dead = bypass_counters(2);
        dead.clients.service = None;
        assert_eq!(between(None, &dead), Err(NO_SERVICE.into()));
    }
}
