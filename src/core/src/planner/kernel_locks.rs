// SPDX-License-Identifier: MIT
//! Chooses a policy for a kernel lock. The lock gets a policy only if there is no objection to it.
//! Otherwise its reason lists all the objections. `docs/plan.md` explains the thresholds.

use super::ranking::{Entry, Ranking};
use super::ring::{STOLEN, UNMEASURED, UNSTABLE, UNWATCHED};
use super::target::Target;
use crate::c_constants::{LT_MAX_LOCKS, LT_MAX_WAIT_MS};
use crate::catalogue::{self, Delegation, clearance};
use crate::format::percent;
use crate::lock::{Kind, UNNAMED, check_kernel_name};
use crate::model::Model;
use crate::plan::{Evidence, LockPlan};
use crate::policy::{Mechanism, Policy};
use crate::profile::Lock;
use crate::statistics::{mean, rounded};

/// The least mean number of tasks that a lock must keep waiting. It is the lock's wait time divided
/// by the run time.
pub const MIN_TASKS_WAITING: f64 = 0.25;
/// The least mean queue depth that is worth reordering.
pub const MIN_WAITERS: f64 = 3.0;
/// The least mean queue depth for delegation: a combiner, and a batch of three.
pub const MIN_BATCH_WAITERS: usize = 4;
/// The share of a lock's wait that audited functions must exceed for it to be delegated.
const MIN_AUDITED_SHARE: f64 = 0.5;
/// The watchdog's limit, as a multiple of the longest wait that was measured on the stock lock.
const WATCHDOG_FACTOR: u64 = 10;
const MIN_WATCHDOG_MS: u64 = 1000;

/// What is known of one lock and its machine while a policy is chosen.
struct Case<'a> {
    target: &'a Target<'a>,
    lock: &'a Lock,
    model: Option<Model>,
    waiters: Option<f64>,
    /// The objections that apply to every policy.
    against_all: Vec<String>,
}

/// Returns the plan's table for a kernel lock. `wait_share` is its share of all kernel lock wait,
/// and `has_room` says whether the module can take another lock.
pub fn choose(target: &Target, lock: &Lock, wait_share: f64, has_room: bool) -> LockPlan {
    let unsuitable = unsuitable(lock);
    let quiet = target.other_cause(lock).or_else(|| target.too_quiet(lock, MIN_TASKS_WAITING));
    let model = (unsuitable.is_none() && quiet.is_none()).then(|| target.model(lock));
    let mut against_all = Vec::from_iter(target.foreign_architecture().or(quiet));
    against_all.extend(model.and_then(Result::err).map(String::from));
    against_all.extend(check_kernel_name(&lock.name).err().map(|why| why.to_string()));
    against_all.extend(
        (!has_room).then(|| format!("{LT_MAX_LOCKS} busier locks already fill the module")),
    );

    let model = model.and_then(Result::ok);
    let mut case =
        Case { target, lock, model, waiters: target.waiters(lock, model.as_ref()), against_all };
    if case.waiters.is_some_and(|waiters| waiters < MIN_WAITERS) {
        case.against_all.push(format!("too short a queue to reorder ({})", case.queue()));
    }
    let (outcome, reason) = case.decide(wait_share);
    let evidence = Some(case.evidence(wait_share));
    LockPlan { reason: unsuitable.or(Some(reason)), evidence, ..outcome }
}

/// Returns why no policy can apply to this lock at all, if that is so.
fn unsuitable(lock: &Lock) -> Option<String> {
    let Lock { name, kind, .. } = lock;
    let entry = catalogue::find(name);
    if name == UNNAMED {
        Some("these locks could not be named; see locktune doctor".into())
    } else if let Some(known) = entry.map(|entry| entry.kind).filter(|known| known != kind) {
        Some(format!("this lock's kind is {kind}, and the catalogue's of that name is {known}"))
    } else if !Policy::in_kernel().any(|policy| policy.kernel_kinds().contains(kind)) {
        Some(format!("this lock's kind is {kind}, which no policy fits"))
    } else {
        entry?.avoid.clone()
    }
}

impl Case<'_> {
    fn decide(&self, wait_share: f64) -> (LockPlan, String) {
        let policies = Policy::ranked().into_iter();
        let fitting = policies.filter(|policy| policy.kernel_kinds().contains(&self.lock.kind));
        let entries = fitting.map(|policy| Entry { policy, objections: self.against(policy) });
        let ranking =
            Ranking::new(entries.collect(), self.model.as_ref(), &self.target.ring.fabric);
        let objections_to = |delegating| {
            let entries = ranking.entries.iter().filter(|it| it.policy.delegates() == delegating);
            entries.flat_map(|entry| entry.objections.clone()).collect::<Vec<_>>()
        };

        let mut reasons = match ranking.winner() {
            Some(winner) => {
                let share = format!("{} of lock wait", percent(wait_share));
                vec![share, winner.describe_gain(), self.case_for(winner.policy)]
            }
            None => objections_to(false),
        };
        // The audit's refusal is worth saying only if batches would have paid, and the other
        // objections only if the audit allows delegation.
        let is_relevant = self.audit().is_ok() || self.against_batches().is_empty();
        let mut undelegated = objections_to(true);
        undelegated.retain(|objection| is_relevant && !reasons.contains(objection));
        if !undelegated.is_empty() {
            reasons.push(format!("not delegated: {}", undelegated.join("; ")));
        }

        let mut outcome = ranking.outcome(self.lock);
        if outcome.policy != Policy::Stock {
            outcome.parameters.max_wait_ms = self.lock.max_wait_ns.map(|ns| {
                (ns / 1_000_000 * WATCHDOG_FACTOR).clamp(MIN_WATCHDOG_MS, LT_MAX_WAIT_MS.into())
                    as u32
            });
        }
        (outcome, reasons.join("; "))
    }

    /// Returns the objections to a policy, other than its forecast.
    fn against(&self, policy: Policy) -> Vec<String> {
        match policy.mechanism() {
            Mechanism::Stock | Mechanism::Adaptive => Vec::new(),
            Mechanism::RingOrder => self.against_ron(),
            Mechanism::NodeGrouping => self.against_cst(),
            Mechanism::Delegation => {
                self.against_batches().into_iter().chain(self.audit().err()).collect()
            }
        }
    }

    /// Says why the winning policy suits this lock.
    fn case_for(&self, policy: Policy) -> String {
        let (queue, nodes) = (self.queue(), self.target.ring.fabric.nodes);
        match policy.mechanism() {
            Mechanism::Stock | Mechanism::Adaptive => format!("{queue} stay with the stock lock"),
            Mechanism::NodeGrouping if nodes > 1 => {
                format!("{queue} can be grouped by their {nodes} nodes")
            }
            Mechanism::RingOrder | Mechanism::NodeGrouping => {
                format!("{queue} can be served in ring order")
            }
            Mechanism::Delegation => self.audit().unwrap_or_default(),
        }
    }

    fn evidence(&self, wait_share: f64) -> Evidence {
        let (entry, fabric) = (catalogue::find(&self.lock.name), &self.target.ring.fabric);
        let waiters = self.waiters.filter(|_| self.target.ring.order.is_some());
        Evidence {
            guards: entry.map(|entry| entry.guards.clone()),
            audited_share: entry
                .and_then(|entry| self.audited_share(entry.audit()?, None))
                .map(rounded),
            modelled_arrival_ns: waiters.map(|_| rounded(fabric.any_ns)),
            modelled_ring_ns: waiters.map(|waiters| rounded(fabric.ring_ns(waiters as usize))),
            ..self.target.evidence(self.lock, wait_share, self.model.as_ref())
        }
    }

    fn queue(&self) -> String {
        let waiters = self.waiters.unwrap_or_default();
        match (self.lock.kind, self.lock.write_share()) {
            (Kind::Rwsem, Some(_)) => format!("{waiters:.1} writers on average"),
            (Kind::Rwsem, None) => format!("{waiters:.1} waiters on average, readers included"),
            _ => format!("{waiters:.1} waiters on average"),
        }
    }

    /// Returns the share of the wait that was in audited functions, or `None` if the profile has no
    /// callers. If only some functions are `cleared`, only those count.
    fn audited_share(&self, delegation: &Delegation, cleared: Option<&[String]>) -> Option<f64> {
        let sites = Some(&self.lock.call_sites).filter(|sites| !sites.is_empty())?;
        let is_cleared = |function| cleared.is_none_or(|cleared| cleared.contains(function));
        let listed = sites
            .iter()
            .filter(|site| delegation.lists(&site.function) && is_cleared(&site.function));
        mean(listed.fold(0, |sum, site| site.wait_ns.saturating_add(sum)), self.lock.wait_ns)
    }

    /// Returns why the target's kernel can have neither CST nor TCLocks, if that is so.
    fn only_ron(&self) -> Option<String> {
        let Some(machine) = self.target.machine else {
            return Some("the kernel's version was not recorded".into());
        };
        machine.only_ron.clone()
    }

    fn against_ron(&self) -> Vec<String> {
        [&self.against_all[..], &self.target.ring.objections].concat()
    }

    fn against_cst(&self) -> Vec<String> {
        let mut objections = self.against_all.clone();
        objections.extend(self.target.ring.objection(UNMEASURED));
        objections.extend(self.target.ring.objection(UNSTABLE));
        objections.extend(self.only_ron());
        objections
    }

    /// Returns the reasons why delegation would not pay, even where it is allowed.
    fn against_batches(&self) -> Vec<String> {
        let mut objections = self.against_all.clone();
        let too_short = MIN_WAITERS..MIN_BATCH_WAITERS as f64;
        if self.waiters.is_some_and(|waiters| too_short.contains(&waiters)) {
            objections.push(format!("too short a queue for batches ({})", self.queue()));
        }
        if let Some(cpus) = self.target.cpus.filter(|&cpus| cpus < MIN_BATCH_WAITERS) {
            objections.push(format!("too few cores for batches ({cpus} of {MIN_BATCH_WAITERS})"));
        }
        objections.extend(self.target.ring.objection(UNSTABLE));
        if self.lock.kind == Kind::Spinlock {
            objections
                .extend([STOLEN, UNWATCHED].iter().filter_map(|it| self.target.ring.objection(it)));
        }
        objections
    }

    /// Returns the grounds for delegation if the catalogue allows it in the functions that wait for
    /// this lock, or else the reason against it.
    fn audit(&self) -> Result<String, String> {
        let entry = catalogue::find(&self.lock.name);
        let delegation = catalogue::delegation(entry)?;
        self.only_ron().map_or(Ok(()), Err)?;
        let known = self.target.machine.zip(entry);
        let cleared = known.map_or(Ok(None), |(machine, it)| clearance::in_profile(machine, it))?;
        let case = format!("{} can have their sections run in batches on one core", self.queue());
        match self.audited_share(delegation, cleared) {
            None => Ok(format!("{case}; its callers were not recorded")),
            Some(share) if share > MIN_AUDITED_SHARE => {
                Ok(format!("{case}; {} of the wait is in audited functions", percent(share)))
            }
            Some(share) => {
                Err(format!("only {} of the wait is in audited functions", percent(share)))
            }
        }
    }
}
