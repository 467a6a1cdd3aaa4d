// SPDX-License-Identifier: MIT
//! Chooses a policy for a kernel lock. It gets one only when nothing speaks against that;
//! otherwise the reason lists everything that does. `docs/plan.md` explains the thresholds.

use super::catalogue::{self, Delegation};
use super::contest::{Contest, Entry};
use super::parameters::MAX_WAIT_MS;
use super::ring::{PARAVIRTUAL, UNSTABLE};
use super::setting::Setting;
use super::{Evidence, LockPlan};
use crate::apply::config::MAX_LOCKS;
use crate::apply::{build, request};
use crate::clearance;
use crate::lock::{Kind, Policy, UNNAMED};
use crate::model::Model;
use crate::profile::Lock;
use crate::stats::{mean, rounded};
use crate::text::percent;

/// Wait time per unit of run time: how many tasks the lock keeps waiting.
const MIN_TASKS_WAITING: f64 = 0.25;
const MIN_WAITERS: f64 = 3.0;
/// A combiner, and a batch of three for it.
const MIN_BATCH_WAITERS: usize = 4;
const MIN_AUDITED_SHARE: f64 = 0.5;
/// The watchdog's bound is this many times the longest stock wait, and not under a second.
const WATCHDOG_FACTOR: u64 = 10;
const MIN_WATCHDOG_MS: u64 = 1000;

/// One lock, on its machine.
struct Case<'a> {
    setting: &'a Setting<'a>,
    lock: &'a Lock,
    model: Option<Model>,
    waiters: Option<f64>,
    /// What speaks against every policy.
    against_all: Vec<String>,
}

pub fn choose(setting: &Setting, lock: &Lock, wait_share: f64, has_room: bool) -> LockPlan {
    let unsuitable = unsuitable(lock);
    let quiet = setting.too_quiet(lock, MIN_TASKS_WAITING);
    let model = (unsuitable.is_none() && quiet.is_none()).then(|| setting.model(lock));
    let mut against_all = Vec::from_iter(setting.foreign_architecture().or(quiet));
    against_all.extend(model.and_then(Result::err).map(String::from));
    against_all.extend(request::check_name(&lock.name).err().map(|why| why.to_string()));
    against_all
        .extend((!has_room).then(|| format!("{MAX_LOCKS} busier locks already fill the module")));

    let model = model.and_then(Result::ok);
    let mut case =
        Case { setting, lock, model, waiters: setting.waiters(lock, model.as_ref()), against_all };
    if case.waiters.is_some_and(|waiters| waiters < MIN_WAITERS) {
        case.against_all.push(format!("too short a queue to reorder ({})", case.queue()));
    }
    let (outcome, reason) = case.decide(wait_share);
    let evidence = Some(case.evidence(wait_share));
    LockPlan { reason: unsuitable.or(Some(reason)), evidence, ..outcome }
}

/// Why no policy can apply to this lock at all.
fn unsuitable(lock: &Lock) -> Option<String> {
    let Lock { name, kind, .. } = lock;
    let entry = catalogue::find(name);
    if name == UNNAMED {
        Some("these locks could not be named; see locktune doctor".into())
    } else if let Some(known) = entry.map(|entry| entry.kind).filter(|known| known != kind) {
        Some(format!("this lock's kind is {kind}, and the catalogue's of that name is {known}"))
    } else if !matches!(kind, Kind::Spinlock | Kind::Mutex | Kind::Rwsem) {
        Some(format!("this lock's kind is {kind}, which no policy fits"))
    } else {
        entry?.avoid.clone()
    }
}

impl Case<'_> {
    fn decide(&self, wait_share: f64) -> (LockPlan, String) {
        let reordering = match self.lock.kind {
            Kind::Spinlock => Entry { policy: Policy::Ron, objections: self.against_ron() },
            _ => Entry { policy: Policy::Cst, objections: self.against_cst() },
        };
        let (against_batches, audit) = (self.against_batches(), self.audit());
        // A refusal is news only if batches would have suited, and the rest only if it is allowed.
        let is_news = audit.is_ok() || against_batches.is_empty();
        let objections = against_batches.into_iter().chain(audit.clone().err()).collect();
        let entries = vec![reordering, Entry { policy: Policy::Tclock, objections }];
        let contest = Contest::hold(entries, self.model.as_ref(), &self.setting.ring.fabric);

        let mut reasons = contest.entries[0].objections.clone();
        if let Some(winner) = contest.winner() {
            let case = match (winner.policy, audit) {
                (Policy::Tclock, Ok(case)) => case,
                (Policy::Cst, _) => {
                    format!(
                        "{} can be grouped by their {} nodes",
                        self.queue(),
                        self.setting.ring.fabric.nodes
                    )
                }
                _ => format!("{} can be served in ring order", self.queue()),
            };
            reasons = vec![format!("{} of lock wait", percent(wait_share)), winner.promise(), case];
        }
        let mut undelegated = contest.entries[1].objections.clone();
        undelegated.retain(|objection| is_news && !reasons.contains(objection));
        if !undelegated.is_empty() {
            reasons.push(format!("not delegated: {}", undelegated.join("; ")));
        }

        let mut outcome = contest.outcome(self.lock);
        if outcome.policy != Policy::Stock {
            outcome.parameters.max_wait_ms = self.lock.max_wait_ns.map(|ns| {
                (ns / 1_000_000 * WATCHDOG_FACTOR).clamp(MIN_WATCHDOG_MS, MAX_WAIT_MS.into()) as u32
            });
        }
        (outcome, reasons.join("; "))
    }

    fn evidence(&self, wait_share: f64) -> Evidence {
        let (entry, fabric) = (catalogue::find(&self.lock.name), &self.setting.ring.fabric);
        let has_ring = self.lock.kind == Kind::Spinlock && self.setting.ring.order.is_some();
        let waiters = self.waiters.filter(|_| has_ring);
        Evidence {
            guards: entry.map(|entry| entry.guards.clone()),
            audited_share: entry.and_then(|entry| self.audited_share(entry.audit()?)).map(rounded),
            modelled_arrival_ns: waiters.map(|_| rounded(fabric.any_ns)),
            modelled_ring_ns: waiters.map(|waiters| rounded(fabric.ring_ns(waiters as usize))),
            ..self.setting.evidence(self.lock, wait_share, self.model.as_ref())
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

    /// The share of the wait that listed functions did; `None` if the profile has no callers.
    fn audited_share(&self, delegation: &Delegation) -> Option<f64> {
        let sites = Some(&self.lock.call_sites).filter(|sites| !sites.is_empty())?;
        let listed = sites.iter().filter(|site| delegation.lists(&site.function));
        mean(listed.fold(0, |sum, site| site.wait_ns.saturating_add(sum)), self.lock.wait_ns)
    }

    /// Why the profile's kernel has neither CST nor TCLocks.
    fn only_ron(&self) -> Option<String> {
        let Some(machine) = self.setting.machine else {
            return Some("the kernel's version was not recorded".into());
        };
        machine.only_ron.clone().or_else(|| build::only_ron(&machine.kernel, None))
    }

    fn against_ron(&self) -> Vec<String> {
        [&self.against_all[..], &self.setting.ring.objections].concat()
    }

    fn against_cst(&self) -> Vec<String> {
        let mut objections = self.against_all.clone();
        match self.setting.nodes {
            None => objections.push("the machine's NUMA nodes were not counted".into()),
            Some(..=1) => {
                objections.push("CST groups waiters by node, and there is only one".into())
            }
            Some(_) => {}
        }
        objections.extend(self.setting.ring.objection(UNSTABLE));
        objections.extend(self.only_ron());
        objections
    }

    /// Why delegation would not pay, even where it is allowed.
    fn against_batches(&self) -> Vec<String> {
        let mut objections = self.against_all.clone();
        let too_short = MIN_WAITERS..MIN_BATCH_WAITERS as f64;
        if self.waiters.is_some_and(|waiters| too_short.contains(&waiters)) {
            objections.push(format!("too short a queue for batches ({})", self.queue()));
        }
        if let Some(cpus) = self.setting.cpus.filter(|&cpus| cpus < MIN_BATCH_WAITERS) {
            objections.push(format!("too few cores for batches ({cpus} of {MIN_BATCH_WAITERS})"));
        }
        objections.extend(self.setting.ring.objection(UNSTABLE));
        if self.lock.kind == Kind::Spinlock {
            objections.extend(self.setting.ring.objection(PARAVIRTUAL));
        }
        objections
    }

    /// The case for delegation, if the catalogue allows it where this lock is waited for.
    fn audit(&self) -> Result<String, String> {
        let release = self.setting.machine.map(|machine| &machine.kernel);
        let entry = catalogue::find(&self.lock.name);
        let delegation =
            release.map(|release| catalogue::delegation(entry, release)).transpose()?;
        let refusal = || self.setting.machine.and_then(clearance::refusal_in_profile);
        if let Some(obstacle) = self.only_ron().or_else(refusal) {
            return Err(obstacle);
        }
        let case = format!("{} can have their sections run in batches on one core", self.queue());
        match delegation.and_then(|delegation| self.audited_share(delegation)) {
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
