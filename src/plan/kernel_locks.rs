// SPDX-License-Identifier: MIT
//! Chooses a policy for a kernel lock. It gets one only when nothing speaks against that;
//! otherwise the reason lists everything that does. `docs/plan.md` explains the thresholds.

use super::catalogue::{self, Delegation};
use super::ring::{MIN_GAIN, PARAVIRTUAL, Ring, UNSTABLE};
use super::{Evidence, LockPlan};
use crate::apply::config::MAX_LOCKS;
use crate::apply::{build, request};
use crate::lock::{Kind, Policy, UNNAMED};
use crate::order::handover::Handover;
use crate::profile::{Lock, Profile};
use crate::stats::{mean, rounded};
use crate::text::{duration, percent};

const MIN_EVENTS: u64 = 1000;
/// Wait time per unit of run time: how many tasks the lock keeps waiting.
const MIN_TASKS_WAITING: f64 = 0.25;
const MIN_WAITERS: f64 = 3.0;
const MIN_SAVING_NS: f64 = 20.0;
/// A combiner, and a batch of three for it.
const MIN_BATCH_WAITERS: usize = 4;
const MIN_AUDITED_SHARE: f64 = 0.5;

/// The case for a policy, or all that speaks against it.
type Verdict = Result<String, Vec<String>>;

/// One lock, on its machine. An unknown figure justifies nothing.
pub struct Candidate<'a> {
    pub profile: &'a Profile,
    pub ring: &'a Ring,
    pub lock: &'a Lock,
    pub wait_share: f64,
    pub has_room: bool,
}

impl Candidate<'_> {
    pub fn choose(&self) -> LockPlan {
        let (policy, reason) = match self.unsuitable() {
            Some(reason) => (Policy::Stock, reason),
            None => self.decide(),
        };
        let (entry, handover) = (catalogue::find(&self.lock.name), self.handover());
        let audited_share = entry.and_then(|entry| self.audited_share(entry.audit()?));
        let evidence = Evidence {
            guards: entry.map(|entry| entry.guards.clone()),
            write_share: self.write_share().map(rounded),
            audited_share: audited_share.map(rounded),
            modelled_arrival_ns: handover.map(|cost| rounded(cost.arrival_ns)),
            modelled_ring_ns: handover.map(|cost| rounded(cost.ring_ns)),
            ..Evidence::measured(self.lock, self.wait_share)
        };
        LockPlan {
            scope: self.lock.scope,
            name: self.lock.name.clone(),
            policy,
            reason: Some(reason),
            evidence: Some(evidence),
        }
    }

    /// Why no policy can apply to this lock at all.
    fn unsuitable(&self) -> Option<String> {
        let Lock { name, kind, .. } = self.lock;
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

    fn decide(&self) -> (Policy, String) {
        let lead = format!("{} of lock wait", percent(self.wait_share));
        let (mut against_batches, audit) = (self.against_batches(), self.audit());
        // A refusal is news only if batches would have suited, and the rest only if it is allowed.
        match audit {
            Ok(case) if against_batches.is_empty() => {
                return (Policy::Tclock, format!("{lead}; {case}"));
            }
            Ok(_) => {}
            Err(refusal) if against_batches.is_empty() => against_batches.push(refusal),
            Err(_) => against_batches.clear(),
        }
        let (policy, verdict) = match self.lock.kind {
            Kind::Spinlock => (Policy::Ron, self.ron()),
            _ => (Policy::Cst, self.cst()),
        };
        let (policy, mut reasons) = match verdict {
            Ok(case) => (policy, vec![lead, case]),
            Err(objections) => (Policy::Stock, objections),
        };
        against_batches.retain(|objection| !reasons.contains(objection));
        if !against_batches.is_empty() {
            reasons.push(format!("not delegated: {}", against_batches.join("; ")));
        }
        (policy, reasons.join("; "))
    }

    fn write_share(&self) -> Option<f64> {
        mean(self.lock.write_wait_ns?, self.lock.wait_ns)
    }

    /// The mean queue that a policy would see: an rwsem's readers stay stock.
    fn waiters(&self) -> Option<f64> {
        Some(self.lock.queue_depth?.mean * self.write_share().unwrap_or(1.0))
    }

    fn queue(&self) -> String {
        let waiters = self.waiters().unwrap_or_default();
        match (self.lock.kind, self.write_share()) {
            (Kind::Rwsem, Some(_)) => format!("{waiters:.1} writers on average"),
            (Kind::Rwsem, None) => format!("{waiters:.1} waiters on average, readers included"),
            _ => format!("{waiters:.1} waiters on average"),
        }
    }

    fn handover(&self) -> Option<Handover> {
        let model = self.ring.model.as_ref().filter(|_| self.lock.kind == Kind::Spinlock)?;
        Some(model.with_waiters(self.waiters()? as usize))
    }

    /// The share of the wait that listed functions did; `None` if the profile has no callers.
    fn audited_share(&self, delegation: &Delegation) -> Option<f64> {
        let sites = Some(&self.lock.call_sites).filter(|sites| !sites.is_empty())?;
        let listed = sites.iter().filter(|site| delegation.lists(&site.function));
        mean(listed.fold(0, |sum, site| site.wait_ns.saturating_add(sum)), self.lock.wait_ns)
    }

    /// What speaks against every policy.
    fn against_all(&self) -> Vec<String> {
        let Lock { contended, wait_ns, .. } = *self.lock;
        let waiting = self.profile.duration_s().map(|seconds| wait_ns as f64 / 1e9 / seconds);
        let mut objections = Vec::new();
        if contended < MIN_EVENTS || waiting.is_some_and(|tasks| tasks < MIN_TASKS_WAITING) {
            let wait = duration(wait_ns as f64);
            objections
                .push(format!("too little contention ({wait} of waiting; contended: {contended})"));
        }
        match self.waiters() {
            None => objections.push("its queue depth was not measured".into()),
            Some(waiters) if waiters < MIN_WAITERS => {
                objections.push(format!("too short a queue to reorder ({})", self.queue()));
            }
            Some(_) => {}
        }
        objections.extend(request::check_name(&self.lock.name).err().map(|why| why.to_string()));
        if !self.has_room {
            objections.push(format!("{MAX_LOCKS} busier locks already fill the module"));
        }
        objections
    }

    /// Why the profile's kernel has neither CST nor TCLocks.
    fn only_ron(&self) -> Option<String> {
        let Some(machine) = &self.profile.machine else {
            return Some("the kernel's version was not recorded".into());
        };
        machine.only_ron.clone().or_else(|| build::only_ron(&machine.kernel, None))
    }

    fn ron(&self) -> Verdict {
        let mut objections = self.against_all();
        let has_queue = self.waiters() >= Some(MIN_WAITERS);
        let handover = self.handover().filter(|_| has_queue && self.ring.objections.is_empty());
        if let Some(cost) = handover
            .filter(|cost| cost.gain < MIN_GAIN || cost.arrival_ns - cost.ring_ns < MIN_SAVING_NS)
        {
            objections.push(format!(
                "with {} waiters the ring saves too little ({:.0} ns against {:.0} ns, modelled)",
                cost.waiters, cost.ring_ns, cost.arrival_ns
            ));
        }
        objections.extend(self.ring.objections.iter().cloned());
        match handover {
            Some(cost) if objections.is_empty() => Ok(format!(
                "with {} waiters a handover falls from {:.0} ns to {:.0} ns (modelled)",
                cost.waiters, cost.arrival_ns, cost.ring_ns
            )),
            _ => Err(objections),
        }
    }

    fn cst(&self) -> Verdict {
        let mut objections = self.against_all();
        let nodes = self.profile.nodes();
        match nodes {
            None => objections.push("the machine's NUMA nodes were not counted".into()),
            Some(..=1) => {
                objections.push("CST groups waiters by node, and there is only one".into())
            }
            Some(_) => {}
        }
        objections.extend(self.ring.objection(UNSTABLE));
        objections.extend(self.only_ron());
        match nodes {
            Some(nodes) if objections.is_empty() => {
                Ok(format!("{} can be grouped by their {nodes} nodes", self.queue()))
            }
            _ => Err(objections),
        }
    }

    /// Why delegation would not pay, even where it is allowed.
    fn against_batches(&self) -> Vec<String> {
        let mut objections = self.against_all();
        let too_short = MIN_WAITERS..MIN_BATCH_WAITERS as f64;
        if self.waiters().is_some_and(|waiters| too_short.contains(&waiters)) {
            objections.push(format!("too short a queue for batches ({})", self.queue()));
        }
        if let Some(cpus) = self.profile.cpus().filter(|&cpus| cpus < MIN_BATCH_WAITERS) {
            objections.push(format!("too few cores for batches ({cpus} of {MIN_BATCH_WAITERS})"));
        }
        objections.extend(self.ring.objection(UNSTABLE));
        if self.lock.kind == Kind::Spinlock {
            objections.extend(self.ring.objection(PARAVIRTUAL));
        }
        objections
    }

    /// The case for delegation, if the catalogue allows it where this lock is waited for.
    fn audit(&self) -> Result<String, String> {
        let release = self.profile.machine.as_ref().map(|machine| &machine.kernel);
        let entry = catalogue::find(&self.lock.name);
        let delegation =
            release.map(|release| catalogue::delegation(entry, release)).transpose()?;
        if let Some(obstacle) = self.only_ron() {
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
