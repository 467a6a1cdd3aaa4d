// SPDX-License-Identifier: MIT
//! What a plan asks of the kernel's locks, checked against their kinds and the catalogue.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};

use super::config::{MAX_LOCKS, MAX_NAME_BYTES};
use crate::lock::{Kind, Policy, Scope};
use crate::plan::catalogue::{self, Delegation, Entry};
use crate::plan::parameters::Parameters;
use crate::plan::{LockPlan, Plan};

/// A lock, and a policy that it may have.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub name: &'a str,
    pub policy: Policy,
    pub parameters: Parameters,
    /// Unknown only under CST, which need not tell a mutex from an rwsem.
    pub kind: Kind,
    pub entry: Option<&'a Entry>,
    /// Under TCLocks, and only then.
    pub delegation: Option<&'a Delegation>,
}

/// The kernel locks that a plan tunes. Fails if it asks for anything that cannot be had in the
/// series of the kernel `release`. [`super::Resolver`] makes the checks that need the kernel itself.
pub fn of_plan<'a>(plan: &'a Plan, release: &str) -> Result<Vec<Request<'a>>> {
    let tuned = |lock: &&LockPlan| lock.scope == Scope::Kernel && lock.policy != Policy::Stock;
    let count = plan.locks.iter().filter(tuned).count();
    ensure!(
        count <= MAX_LOCKS,
        "the plan tunes {count} kernel locks, and the limit is {MAX_LOCKS}"
    );

    let mut requests: Vec<Request> = Vec::new();
    for lock in plan.locks.iter().filter(tuned) {
        check_name(&lock.name)?;
        let request = Request::new(lock, release).with_context(|| lock.name.clone())?;
        let twin = requests.iter().find(|other| other.entry == request.entry);
        if let Some(twin) = twin.filter(|_| request.entry.is_some()) {
            bail!("{} and {} are the same lock", lock.name, twin.name);
        }
        requests.push(request);
    }
    Ok(requests)
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!(
        name.len() <= MAX_NAME_BYTES && name.bytes().all(|byte| byte.is_ascii_graphic()),
        "{name:.140?} is not a kernel name: those have no spaces and at most {MAX_NAME_BYTES} ASCII characters"
    );
    Ok(())
}

impl<'a> Request<'a> {
    fn new(lock: &'a LockPlan, release: &str) -> Result<Self> {
        let entry = catalogue::find(&lock.name);
        let measured = lock.evidence.as_ref().and_then(|evidence| evidence.kind);
        let kind = entry.map(|entry| entry.kind).or(measured).unwrap_or_default();
        let LockPlan { ref name, policy, parameters, .. } = *lock;
        let request = Self { name, policy, parameters, kind, entry, delegation: None };
        let wrong_kind = |fits| anyhow!("{fits}, and this lock's kind is {kind}; {}", offer(kind));
        match (lock.policy, kind) {
            (Policy::Ron, Kind::Spinlock | Kind::Unknown) => {
                Ok(Self { kind: Kind::Spinlock, ..request })
            }
            (Policy::Ron, _) => Err(wrong_kind("RON orders spinlocks")),
            (Policy::Cst, Kind::Mutex | Kind::Rwsem | Kind::Unknown) => Ok(request),
            (Policy::Cst, _) => Err(wrong_kind("CST queues for mutexes and rwsems")),
            (Policy::Tclock, _) => match catalogue::delegation(entry, release) {
                Ok(delegation) => Ok(Self { delegation: Some(delegation), ..request }),
                Err(reason) => Err(request.refuse_delegation(&reason)),
            },
            (other, _) => {
                bail!("a kernel lock can have the policy stock, ron, tclock or cst, not {other}")
            }
        }
    }

    pub fn refuse_delegation(&self, reason: &str) -> Error {
        anyhow!("delegation is refused: {reason}; {}", offer(self.kind))
    }
}

/// What a lock can have without an audit.
fn offer(kind: Kind) -> &'static str {
    match kind {
        Kind::Spinlock => r#"it can have RON instead, with policy = "ron""#,
        Kind::Mutex | Kind::Rwsem => r#"it can have CST instead, with policy = "cst""#,
        Kind::Unknown => {
            r#"a spinlock can have RON instead, with policy = "ron", and a mutex or rwsem CST, with policy = "cst""#
        }
        _ => "no policy fits that kind, so leave it stock",
    }
}
