// SPDX-License-Identifier: MIT
//! What the translation cache did between two samples.

use std::cmp::Reverse;

use crate::bypass::counters::{Counters, Process, Tally};

#[derive(Clone, Debug, PartialEq)]
pub struct BypassRates {
    pub has_service: bool,
    pub cache_bytes: u64,
    pub cache_limit_bytes: u64,
    pub crossings_avoided: Option<f64>,
    pub total: TallyRates,
    /// Busiest first.
    pub processes: Vec<ProcessRates>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TallyRates {
    pub hits_per_s: f64,
    pub misses_per_s: f64,
    pub hit_rate: Option<f64>,
    pub chain_length: Option<f64>,
    /// The causes that occurred, most frequent first.
    pub exits_per_s: Vec<(String, f64)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProcessRates {
    pub pid: Option<u32>,
    /// Its executable's file name.
    pub name: Option<String>,
    pub exited: bool,
    pub native: Option<String>,
    pub cache_bytes: u64,
    pub rates: TallyRates,
    /// Busiest first.
    pub sites: Vec<SiteRates>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SiteRates {
    pub name: String,
    pub retired: bool,
    pub rates: TallyRates,
}

impl TallyRates {
    fn new(grown: &Tally, seconds: f64) -> Self {
        let per_s = |count| count as f64 / seconds;
        let exits = grown.exits.occurred().into_iter();
        Self {
            hits_per_s: per_s(grown.hits),
            misses_per_s: per_s(grown.misses),
            hit_rate: grown.hit_rate(),
            chain_length: grown.chain_length(),
            exits_per_s: exits.map(|(cause, count)| (cause.to_owned(), per_s(count))).collect(),
        }
    }

    fn busiest_first(&self) -> Reverse<u64> {
        Reverse((self.hits_per_s + self.misses_per_s).ceil() as u64)
    }
}

/// A module that was not loaded `before` counts from zero.
pub fn between(before: Option<&Counters>, after: &Counters, seconds: f64) -> BypassRates {
    let grown = before.map_or_else(|| after.clone(), |before| after.since(before));
    let process = |process: &Process| {
        let sites = process.sites.iter().map(|site| SiteRates {
            name: site.name.clone(),
            retired: site.retired,
            rates: TallyRates::new(&site.tally, seconds),
        });
        let mut sites: Vec<_> = sites.collect();
        sites.sort_by_key(|site| site.rates.busiest_first());
        let name = process.exe.as_ref().and_then(|path| path.file_name());
        ProcessRates {
            pid: process.pid,
            name: name.map(|name| name.to_string_lossy().into_owned()),
            exited: process.exited,
            native: process.native.clone(),
            cache_bytes: process.cache_bytes,
            rates: TallyRates::new(&grown.tally_of(process), seconds),
            sites,
        }
    };
    let mut processes: Vec<_> = grown.processes.iter().map(process).collect();
    processes.sort_by_key(|process| (process.rates.busiest_first(), process.exited));
    BypassRates {
        has_service: grown.users.service.is_some(),
        cache_bytes: grown.cache_bytes,
        cache_limit_bytes: grown.cache_limit_bytes,
        crossings_avoided: grown.crossings_avoided(),
        total: TallyRates::new(&grown.total, seconds),
        processes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bypass::counters::tests::counters;

    #[test]
    fn totals_become_rates_and_the_busiest_come_first() {
        let rates = between(Some(&counters(3)), &counters(5), 2.0);
        assert_eq!((rates.total.hits_per_s, rates.total.hit_rate), (96_000.0, Some(0.96)));
        let [busy, native] = &rates.processes[..] else { panic!("{rates:?}") };
        assert_eq!((&busy.rates, busy.sites[0].retired), (&rates.total, false));
        assert_eq!((native.rates.hit_rate, native.rates.chain_length), (None, None));

        for before in [None, Some(&counters(9))] {
            assert_eq!(between(before, &counters(2), 2.0), rates);
        }
        assert_eq!(between(Some(&counters(5)), &counters(5), 2.0).total.hit_rate, None);
    }
}
