// SPDX-License-Identifier: MIT
//! Shootdowns that ABIS avoided and sent between two samples.

use crate::abis::counters::{ByReason, Counters, ranked};

/// Each is per second and by reason, most first.
#[derive(Clone, Debug, PartialEq)]
pub struct AbisRates {
    pub avoided: Vec<(String, f64)>,
    pub sent: Vec<(String, f64)>,
}

/// `None` while ABIS is off.
pub fn between(earlier: &Counters, now: &Counters, seconds: f64) -> Option<AbisRates> {
    let rates = |now: &ByReason, earlier| {
        let reasons = ranked(now, earlier).into_iter();
        reasons.map(|(reason, count)| (reason.to_owned(), count as f64 / seconds)).collect()
    };
    now.processes.map(|_| AbisRates {
        avoided: rates(&now.avoided_by_reason, &earlier.avoided_by_reason),
        sent: rates(&now.sent_by_reason, &earlier.sent_by_reason),
    })
}
