// SPDX-License-Identifier: MIT
//! The changes that `tune` can try, and their conversion from and to a plan.

use std::fmt;

use locktune_core::lock::Scope;
use locktune_core::plan::{Abis, Bypass, LockPlan, Plan, SCHEMA_VERSION, Trial};
use locktune_core::policy::Policy;

/// One change that can be tried against stock.
#[derive(Clone, Debug)]
pub enum Candidate {
    Lock(Box<LockPlan>),
    Bypass(Bypass),
    Abis(Abis),
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lock(lock) => write!(f, "{} for {}", lock.policy, lock.name),
            Self::Bypass(bypass) => write!(f, "bypass for {bypass}"),
            Self::Abis(_) => write!(f, "ABIS"),
        }
    }
}

impl Candidate {
    /// Whether this is a policy for a program's lock, and so changes nothing in the kernel.
    pub fn is_in_program(&self) -> bool {
        matches!(self, Self::Lock(lock) if lock.scope == Scope::User)
    }

    pub fn delegates_in_program(&self) -> bool {
        self.is_in_program() && matches!(self, Self::Lock(lock) if lock.policy.delegates())
    }

    /// Identifies what the candidate changes. Candidates with equal targets exclude each other.
    pub fn target(&self) -> (Option<Scope>, &str) {
        match self {
            Self::Lock(lock) => (Some(lock.scope), &lock.name),
            Self::Bypass(bypass) => (None, &bypass.exe),
            Self::Abis(_) => (None, ""),
        }
    }

    /// Records the measured gain in the candidate's entry of the plan, with `why` as its reason.
    pub fn with_result(mut self, result: Trial, why: String) -> Self {
        let (trial, reason) = match &mut self {
            Self::Lock(lock) => (&mut lock.trial, &mut lock.reason),
            Self::Bypass(bypass) => (&mut bypass.trial, &mut bypass.reason),
            Self::Abis(abis) => (&mut abis.trial, &mut abis.reason),
        };
        (*trial, *reason) = (Some(result), Some(why));
        self
    }
}

/// Returns a plan's candidates: first what it chose, and then the policies that it rejected, in
/// order of their best forecast gain.
pub fn of_plan(plan: &Plan) -> Vec<Candidate> {
    let (mut chosen, mut rejected) = (Vec::new(), Vec::new());
    for lock in &plan.locks {
        let with = |policy, parameters| {
            let candidates = Vec::new();
            Candidate::Lock(Box::new(LockPlan { policy, parameters, candidates, ..lock.clone() }))
        };
        if lock.policy != Policy::Stock {
            chosen.push(with(lock.policy, lock.parameters));
        }
        let alternatives = lock
            .candidates
            .iter()
            .filter(|alternative| ![Policy::Stock, lock.policy].contains(&alternative.policy));
        rejected.extend(alternatives.map(|alternative| {
            (alternative.range[1], with(alternative.policy, alternative.parameters))
        }));
    }
    chosen.extend(plan.bypass.iter().cloned().map(Candidate::Bypass));
    chosen.extend(plan.abis.clone().filter(|abis| abis.enabled).map(Candidate::Abis));
    rejected.sort_by(|a, b| b.0.total_cmp(&a.0));
    chosen.into_iter().chain(rejected.into_iter().map(|(_, candidate)| candidate)).collect()
}

/// Makes a plan for the same machine and ring as `source`, with only these candidates.
pub fn plan_of(source: &Plan, candidates: impl IntoIterator<Item = Candidate>) -> Plan {
    let mut plan = Plan {
        schema_version: SCHEMA_VERSION,
        order: source.order.clone(),
        machine: source.machine.clone(),
        ..Plan::default()
    };
    for candidate in candidates {
        match candidate {
            Candidate::Lock(lock) => plan.locks.push(*lock),
            Candidate::Bypass(bypass) => plan.bypass.push(bypass),
            Candidate::Abis(abis) => plan.abis = Some(abis),
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chosen_come_first_and_then_the_rejected_by_their_best_case() {
        let plan = Plan::parse(
            "schema_version = 1\nabis.enabled = true\nbypass = [{ exe = '/a' }]\n\
             not_bypassed = [{ exe = '/b' }]\n\
             [[lock]]\nname = 'a'\ncandidate = [{ policy = 'stock' }, { policy = 'ron', range = [1, 1.1] }]\n\
             [[lock]]\nname = 'b'\npolicy = 'cst'\n\
             candidate = [{ policy = 'cst' }, { policy = 'tclock', range = [0.5, 2] }]\n",
        );
        let found: Vec<_> = of_plan(&plan.unwrap()).iter().map(Candidate::to_string).collect();
        assert_eq!(found, ["cst for b", "bypass for /a", "ABIS", "tclock for b", "ron for a"]);
    }
}
