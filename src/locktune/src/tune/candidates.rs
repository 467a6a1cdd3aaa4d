// SPDX-License-Identifier: MIT
//! The changes that are worth a trial, and the plan that any set of them makes.

use std::fmt;

use locktune_core::lock::Scope;
use locktune_core::plan::{Abis, Bypass, LockPlan, Plan, SCHEMA_VERSION, Trial};
use locktune_core::policy::Policy;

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
    pub fn is_in_program(&self) -> bool {
        matches!(self, Self::Lock(lock) if lock.scope == Scope::User)
    }

    pub fn delegates_in_program(&self) -> bool {
        self.is_in_program() && matches!(self, Self::Lock(lock) if lock.policy.delegates())
    }

    /// Equal for candidates that exclude each other.
    pub fn target(&self) -> (Option<Scope>, &str) {
        match self {
            Self::Lock(lock) => (Some(lock.scope), &lock.name),
            Self::Bypass(bypass) => (None, &bypass.exe),
            Self::Abis(_) => (None, ""),
        }
    }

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

/// What the plan chose, and then the policies that it rejected, the most hopeful first.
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
        let rivals = lock
            .candidates
            .iter()
            .filter(|rival| ![Policy::Stock, lock.policy].contains(&rival.policy));
        rejected.extend(rivals.map(|rival| (rival.range[1], with(rival.policy, rival.parameters))));
    }
    chosen.extend(plan.bypass.iter().cloned().map(Candidate::Bypass));
    chosen.extend(plan.abis.clone().filter(|abis| abis.enabled).map(Candidate::Abis));
    rejected.sort_by(|a, b| b.0.total_cmp(&a.0));
    chosen.into_iter().chain(rejected.into_iter().map(|(_, candidate)| candidate)).collect()
}

/// A plan for the same machine as `source`, with nothing but these.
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
