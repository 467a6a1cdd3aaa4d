// SPDX-License-Identifier: MIT
//! What a plan asks of the kernel's locks, checked against their kinds and the catalogue.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::{LockPlan, Plan};
use crate::c_constants::LT_MAX_LOCKS;
use crate::catalogue::{self, Delegation, Entry};
use crate::format::alternatives;
use crate::lock::{Kind, Scope, check_kernel_name};
use crate::policy::Policy;
use crate::policy::parameters::Parameters;

/// A kernel lock in a plan, with a policy that has been checked to suit it.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub name: &'a str,
    pub policy: Policy,
    pub parameters: Parameters,
    /// The lock's kind. It can be unknown under a policy that fits several kinds and need not tell
    /// them apart.
    pub kind: Kind,
    /// The lock's entry in the catalogue, if it has one.
    pub entry: Option<&'a Entry>,
    /// The audit that allows delegation. A request has it if, and only if, its policy delegates.
    pub delegation: Option<&'a Delegation>,
}

/// Returns a request for each kernel lock that a plan tunes. Fails if the plan asks for anything
/// that no kernel can have. The checks that need the running kernel come later.
pub fn of_plan(plan: &Plan) -> Result<Vec<Request<'_>>> {
    let tuned = |lock: &&LockPlan| lock.scope == Scope::Kernel && lock.policy != Policy::Stock;
    let count = plan.locks.iter().filter(tuned).count();
    ensure!(
        count <= LT_MAX_LOCKS as usize,
        "the plan tunes {count} kernel locks, and the limit is {LT_MAX_LOCKS}"
    );

    let mut requests: Vec<Request> = Vec::new();
    for lock in plan.locks.iter().filter(tuned) {
        check_kernel_name(&lock.name)?;
        let request = Request::new(lock).with_context(|| lock.name.clone())?;
        let duplicate = requests.iter().find(|other| other.entry == request.entry);
        if let Some(duplicate) = duplicate.filter(|_| request.entry.is_some()) {
            bail!("{} and {} are the same lock", lock.name, duplicate.name);
        }
        requests.push(request);
    }
    Ok(requests)
}

impl<'a> Request<'a> {
    fn new(lock: &'a LockPlan) -> Result<Self> {
        let entry = catalogue::find(&lock.name);
        let measured = lock.evidence.as_ref().and_then(|evidence| evidence.kind);
        let kind = entry.map(|entry| entry.kind).or(measured).unwrap_or_default();
        let LockPlan { ref name, policy, parameters, .. } = *lock;
        let request = Self { name, policy, parameters, kind, entry, delegation: None };
        let Some(in_kernel) = policy.descriptor().kernel else {
            let offered = alternatives([Policy::Stock].into_iter().chain(Policy::in_kernel()));
            bail!("a kernel lock can have the policy {offered}, not {policy}");
        };
        if policy.delegates() {
            return match catalogue::delegation(entry) {
                Ok(delegation) => Ok(Self { delegation: Some(delegation), ..request }),
                Err(reason) => Err(request.refuse_delegation(&reason)),
            };
        }
        match (kind, in_kernel.kinds) {
            (Kind::Unknown, &[kind]) => Ok(Self { kind, ..request }),
            (Kind::Unknown, _) => Ok(request),
            (_, kinds) if kinds.contains(&kind) => Ok(request),
            _ => Err(request.refuse_kind(kind)),
        }
    }

    /// Returns the error for a lock of a kind that the policy does not fit.
    pub fn refuse_kind(&self, kind: Kind) -> Error {
        let purpose = self.policy.descriptor().kernel.map(|in_kernel| in_kernel.purpose);
        anyhow!("{}, and this lock's kind is {kind}; {}", purpose.unwrap_or_default(), offer(kind))
    }

    /// Returns the error for a refused delegation, which also suggests a policy that the lock can
    /// have.
    pub fn refuse_delegation(&self, reason: &str) -> Error {
        anyhow!("delegation is refused: {reason}; {}", offer(self.kind))
    }
}

/// Says which policy a lock of this kind can have without an audit.
fn offer(kind: Kind) -> String {
    let mut unaudited = Policy::in_kernel().filter(|policy| !policy.delegates());
    let how = |policy: Policy| format!("with policy = \"{policy}\"");
    if kind == Kind::Unknown {
        let clause = |(place, policy): (usize, Policy)| {
            let (kinds, title) = (alternatives(policy.kernel_kinds()), policy.descriptor().title);
            match place {
                0 => format!("a {kinds} can have {title} instead, {}", how(policy)),
                _ => format!(", and a {kinds} {title}, {}", how(policy)),
            }
        };
        return unaudited.enumerate().map(clause).collect();
    }
    match unaudited.find(|policy| policy.kernel_kinds().contains(&kind)) {
        Some(policy) => {
            format!("it can have {} instead, {}", policy.descriptor().title, how(policy))
        }
        None => "no policy fits that kind, so leave it stock".into(),
    }
}
