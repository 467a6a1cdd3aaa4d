// SPDX-License-Identifier: MIT
//! Chooses a policy for a program's lock. `docs/plan.md` explains the thresholds.

use super::{Evidence, LockPlan};
use crate::lock::{Policy, Scope};
use crate::preload::rules;
use crate::profile::{Lock, Profile};
use crate::text::{duration, percent};

const MIN_EVENTS: u64 = 1000;
/// Wait time per unit of run time: how many threads the lock keeps waiting.
const MIN_THREADS_WAITING: f64 = 0.05;
/// A shorter section touches too little data to repay two stack switches.
const MIN_DELEGATED_HOLD_NS: f64 = 200.0;
const MAX_HOLD_NS: f64 = 20_000.0;
const DEEP_QUEUE: f64 = 3.0;

/// What the machine and the run mean for every lock. An unknown figure justifies nothing.
pub struct Setting<'a> {
    cpus: Option<usize>,
    nodes: Option<u32>,
    duration_s: Option<f64>,
    ring_objections: &'a [String],
}

impl<'a> Setting<'a> {
    pub fn of(profile: &Profile, ring_objections: &'a [String]) -> Self {
        Self {
            cpus: profile.cpus(),
            nodes: profile.nodes(),
            duration_s: profile.duration_s(),
            ring_objections,
        }
    }

    /// A policy and the case for it, or the reason to stay stock.
    fn decide(&self, lock: &Lock) -> Result<(Policy, String), String> {
        rules::check_name(&lock.name).map_err(|error| error.to_string())?;
        let waiting = self.duration_s.map(|seconds| lock.wait_ns as f64 / 1e9 / seconds);
        if lock.contended < MIN_EVENTS || waiting.is_some_and(|mean| mean < MIN_THREADS_WAITING) {
            return Err(format!(
                "too little contention ({} of waiting; contended: {})",
                duration(lock.wait_ns as f64),
                lock.contended
            ));
        }
        if self.cpus == Some(1) {
            return Err("on one CPU, a waiter can only wait for the holder to run".into());
        }
        let hold_ns = lock.mean_hold_ns.ok_or("its hold time was not measured")?;
        if hold_ns > MAX_HOLD_NS {
            let hold = duration(hold_ns);
            return Err(format!(
                "it is held for {hold} on average, so its sections probably block"
            ));
        }
        // Most holds find their data in the cache, and say nothing of what moving it costs.
        let hold_ns = lock.hold_after_wait_ns.unwrap_or(hold_ns);
        let hold = duration(hold_ns);

        let waiters = lock.queue_depth.map(|depth| depth.mean);
        let several_nodes = self.nodes.filter(|&nodes| nodes > 1);
        if let (Some(waiters), Some(cpus), Some(nodes)) = (waiters, self.cpus, several_nodes)
            && waiters >= cpus as f64
        {
            let case = format!("{waiters:.1} waiters on {cpus} CPUs in {nodes} nodes must sleep");
            return Ok((Policy::Cst, case));
        }
        if hold_ns >= MIN_DELEGATED_HOLD_NS {
            let case = format!("sections of {hold} can run on the core that has their data");
            return Ok((Policy::Tclock, case));
        }

        let brief = format!("sections of {hold} are too short to delegate");
        let waiters = waiters.ok_or(format!("{brief}, and its queue depth was not measured"))?;
        let queue = format!("{waiters:.1} waiters on average");
        match (several_nodes, self.ring_objections) {
            _ if waiters < DEEP_QUEUE => {
                Err(format!("{brief}, and {queue} are too few to reorder"))
            }
            (_, []) => Ok((Policy::Ron, format!("{queue} can be served in ring order"))),
            (Some(nodes), _) => {
                Ok((Policy::Cst, format!("{queue} can be grouped by their {nodes} nodes")))
            }
            (None, objections) => {
                Err(format!("{brief}, and RON is ruled out: {}", objections.join("; ")))
            }
        }
    }

    pub fn choose(&self, lock: &Lock, wait_share: f64) -> LockPlan {
        let (policy, reason) = match self.decide(lock) {
            Ok((policy, case)) => {
                (policy, format!("{} of user lock wait; {case}", percent(wait_share)))
            }
            Err(objection) => (Policy::Stock, objection),
        };
        LockPlan {
            scope: Scope::User,
            name: lock.name.clone(),
            policy,
            reason: Some(reason),
            evidence: Some(Evidence::measured(lock, wait_share)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::UNNAMED;
    use crate::profile::QueueDepth;

    fn lock(hold_ns: f64, waiters: f64) -> Lock {
        Lock {
            name: "hot_lock".into(),
            contended: 1_000_000,
            wait_ns: 5_000_000_000,
            mean_hold_ns: Some(hold_ns),
            queue_depth: Some(QueueDepth { mean: waiters, max: 99 }),
            ..Lock::default()
        }
    }

    #[test]
    fn each_kind_of_lock_gets_its_policy_and_its_reason() {
        use Policy::{Cst, Ron, Stock, Tclock};
        let unstable = ["the latency matrix is unstable".to_owned()];
        let machine = |cpus, nodes, ring_objections| Setting {
            cpus: Some(cpus),
            nodes,
            duration_s: Some(10.0),
            ring_objections,
        };
        let (single, small) = (machine(1, Some(1), &unstable), machine(2, None, &unstable));
        let (ring, numa) = (machine(32, Some(2), &[]), machine(32, Some(2), &unstable));
        let hot = || lock(900.0, 1.0);
        for (setting, lock, policy, reason) in [
            (&small, hot(), Tclock, "50% of user lock wait; sections of 900 ns"),
            (&small, Lock { hold_after_wait_ns: Some(700.0), ..lock(60.0, 1.0) }, Tclock, "700 ns"),
            (&small, lock(900.0, 7.0), Tclock, "sections of 900 ns"),
            (&ring, lock(900.0, 14.0), Tclock, "sections of 900 ns"),
            (&ring, lock(900.0, 60.0), Cst, "must sleep"),
            (&ring, lock(60.0, 14.0), Ron, "ring order"),
            (&numa, lock(60.0, 14.0), Cst, "their 2 nodes"),
            (&small, lock(60.0, 14.0), Stock, "unstable"),
            (&ring, lock(60.0, 1.2), Stock, "too few to reorder"),
            (&ring, lock(2e6, 60.0), Stock, "probably block"),
            (&single, hot(), Stock, "one CPU"),
            (&ring, Lock { contended: 12, ..hot() }, Stock, "too little contention"),
            (&ring, Lock { wait_ns: 9_000_000, ..hot() }, Stock, "too little contention"),
            (&ring, Lock { mean_hold_ns: None, ..hot() }, Stock, "hold time was not measured"),
            (&ring, Lock { queue_depth: None, ..lock(60.0, 9.0) }, Stock, "depth was not"),
            (&ring, Lock { name: UNNAMED.into(), ..hot() }, Stock, "no rule can select"),
        ] {
            let choice = setting.choose(&lock, 0.5);
            assert_eq!(choice.policy, policy, "{choice:?}");
            assert!(choice.reason.as_ref().unwrap().contains(reason), "{choice:?}");
        }
    }
}
