// SPDX-License-Identifier: MIT
//! Picks among the policies for one lock, by their forecasts.

use crate::model::Model;
use crate::model::fabric::Fabric;
use crate::plan::{Candidate, LockPlan};
use crate::policy::Policy;
use crate::policy::parameters::Parameters;
use crate::profile::Lock;
use crate::statistics::precise;

/// A smaller forecast is lost in the model's error.
const MIN_GAIN: f64 = 1.05;
/// A more intrusive policy has to beat a plainer one by this much.
const MARGIN: f64 = 1.03;

/// A policy that fits the lock's kind, and whatever speaks against it besides its forecast.
pub struct Entry {
    pub policy: Policy,
    pub objections: Vec<String>,
}

pub struct Ranking {
    /// With the objections to their forecasts too.
    pub entries: Vec<Entry>,
    /// Stock, and then one for each entry. Empty without a model.
    candidates: Vec<Candidate>,
}

fn candidate(policy: Policy, model: &Model, fabric: &Fabric) -> Candidate {
    let forecast = model.forecast(policy, fabric);
    Candidate {
        policy,
        rejected: None,
        gain: precise(forecast.gain),
        range: forecast.range.map(precise),
        acquisitions_per_s: forecast.acquisitions_per_s as u64,
        p99_wait_ns: forecast.p99_wait_ns as u64,
        parameters: forecast.parameters,
    }
}

impl Candidate {
    pub fn promise(&self) -> String {
        let Self { gain, range: [low, high], .. } = self;
        format!("{gain:.2}x overall (modelled; {low:.2} to {high:.2})")
    }

    fn objection(&self) -> Option<String> {
        let Self { policy, gain, range: [low, _], .. } = *self;
        let fault = match () {
            () if gain < MIN_GAIN => "gains too little",
            () if low < 1.0 => "could lose",
            () => return None,
        };
        Some(format!("{policy} {fault}: {}", self.promise()))
    }
}

impl Ranking {
    /// `entries` go from the plainest policy to the most intrusive.
    pub fn new(mut entries: Vec<Entry>, model: Option<&Model>, fabric: &Fabric) -> Self {
        let policies = [Policy::Stock].into_iter().chain(entries.iter().map(|entry| entry.policy));
        let candidates: Vec<_> =
            policies.filter_map(|policy| Some(candidate(policy, model?, fabric))).collect();
        for (entry, candidate) in entries.iter_mut().zip(candidates.iter().skip(1)) {
            if entry.objections.is_empty() {
                entry.objections.extend(candidate.objection());
            }
        }
        Self { entries, candidates }
    }

    pub fn winner(&self) -> Option<&Candidate> {
        let rivals = self.entries.iter().zip(self.candidates.iter().skip(1));
        let allowed =
            rivals.filter(|(entry, _)| entry.objections.is_empty()).map(|(_, rival)| rival);
        allowed.reduce(|best, next| if next.gain > best.gain * MARGIN { next } else { best })
    }

    /// The lock's table, without its reason and evidence.
    pub fn outcome(&self, lock: &Lock) -> LockPlan {
        let chosen = self.winner().map(|winner| (winner.policy, winner.parameters));
        let (policy, parameters) = chosen.unwrap_or((Policy::Stock, Parameters::default()));
        let mut candidates = self.candidates.clone();
        for (entry, candidate) in self.entries.iter().zip(candidates.iter_mut().skip(1)) {
            candidate.rejected = match &entry.objections[..] {
                [] if entry.policy == policy => None,
                [] => Some(format!("not clearly better than {policy}")),
                objections => Some(objections.join("; ")),
            };
        }
        let (scope, name) = (lock.scope, lock.name.clone());
        LockPlan { scope, name, policy, parameters, candidates, ..LockPlan::default() }
    }
}
