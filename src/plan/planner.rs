// SPDX-License-Identifier: MIT
//! Chooses a policy for each lock in a profile. A kernel lock gets RON only when nothing speaks
//! against it; otherwise the reason lists everything that does. `docs/plan.md` explains the
//! thresholds.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;

use super::{Evidence, LockPlan, Machine, Plan, SCHEMA_VERSION, catalogue, user_locks};
use crate::apply::ron::MAX_LOCKS;
use crate::lock::{Kind, Policy, Scope, UNNAMED};
use crate::machine::cpu::CpuId;
use crate::machine::kernel::SpinlockMode;
use crate::order::Search;
use crate::order::handover::HandoverModel;
use crate::profile::{Lock, Profile};
use crate::stats::rounded;
use crate::text;

const MIN_CPUS: usize = 8;
const MAX_FAILED_SHARE: f64 = 0.05;
const MIN_GAIN: f64 = 1.25;
const MIN_SAVING_NS: f64 = 20.0;
const MIN_WAITERS: f64 = 3.0;
const MIN_EVENTS: u64 = 1000;
/// Wait time per unit of run time: how many CPUs the lock keeps spinning.
const MIN_CPUS_WASTED: f64 = 0.25;

/// What the machine offers RON, whatever the lock.
#[derive(Default)]
struct Ring {
    order: Option<Vec<CpuId>>,
    model: Option<HandoverModel>,
    objections: Vec<String>,
}

impl Ring {
    fn assess(profile: &Profile) -> Result<Self> {
        let mut ring = Self::default();
        let mut object = |reason: String| ring.objections.push(reason);
        if profile
            .machine
            .as_ref()
            .is_some_and(|machine| machine.spinlock == SpinlockMode::Paravirtual)
        {
            object("the spinlocks are paravirtual".into());
        }
        let Some(latency) = &profile.latency else {
            object("core latency was not measured".into());
            return Ok(ring);
        };
        let size = latency.cpus.len();
        if size < MIN_CPUS {
            object(format!("too few cores ({size} CPUs; RON needs {MIN_CPUS})"));
        }
        if !latency.stable {
            object("the latency matrix is unstable".into());
        }
        if latency.is_disturbed() {
            object("the latency pairs disturbed each other".into());
        }
        if profile.order.is_none()
            && size > 1
            && latency.matrix_ns.iter().flatten().all(|ns| *ns <= Some(0.0))
        {
            object("no latency pair could be measured".into());
            return Ok(ring);
        }

        let matrix = latency.matrix()?;
        let order = profile
            .order
            .as_ref()
            .map_or_else(|| Search::builtin(&matrix).ring(), |order| order.cpus.clone());
        let model = HandoverModel::new(&matrix, &matrix.tour_of(&order)?);
        if matrix.failed_pairs() as f64 > MAX_FAILED_SHARE * (size * (size - 1) / 2) as f64 {
            object(format!("{} latency pairs failed to measure", matrix.failed_pairs()));
        }
        let best_gain = model.as_ref().map(|model| model.all_waiting().gain);
        if let Some(gain) = best_gain.filter(|&gain| gain < MIN_GAIN && size >= MIN_CPUS) {
            object(format!(
                "the latency matrix is flat (the ring gains {gain:.2}x at best, modelled)"
            ));
        }
        Ok(Self { order: Some(order), model, ..ring })
    }
}

pub fn plan(profile: &Profile) -> Result<Plan> {
    let ring = Ring::assess(profile)?;
    let mut measured: Vec<_> = profile.locks.iter().flatten().collect();
    measured.sort_by_key(|lock| Reverse(lock.wait_ns));
    let total_wait = |scope| {
        measured
            .iter()
            .filter(|lock| lock.scope == scope)
            .map(|lock| lock.wait_ns as f64)
            .sum::<f64>()
    };
    let (kernel_wait, user_wait) = (total_wait(Scope::Kernel), total_wait(Scope::User));

    // A function can wait for locks of several kinds. The longest wait speaks for the name.
    let mut named = BTreeSet::new();
    measured.retain(|lock| !lock.name.is_empty() && named.insert((lock.scope, &lock.name)));

    let setting = user_locks::Setting::of(profile, &ring.objections);
    let (mut locks, mut tuned) = (Vec::new(), 0);
    for lock in measured {
        let share_of = |all_wait: f64| lock.wait_ns as f64 / all_wait.max(1.0);
        if lock.scope == Scope::User {
            locks.push(setting.choose(lock, share_of(user_wait)));
        } else {
            let choice = choose(profile, &ring, lock, share_of(kernel_wait), tuned < MAX_LOCKS);
            tuned += usize::from(choice.policy != Policy::Stock);
            locks.push(choice);
        }
    }
    Ok(Plan {
        schema_version: SCHEMA_VERSION,
        summary: Some(summarise(profile, &ring, &locks)),
        order: ring.order,
        machine: profile.machine.as_ref().map(|machine| Machine {
            description: Some(machine.description.clone()),
            topology: Some(machine.topology.clone()),
        }),
        locks,
        ..Plan::default()
    })
}

fn summarise(profile: &Profile, ring: &Ring, locks: &[LockPlan]) -> String {
    let tally = |scope| {
        let all = locks.iter().filter(|lock| lock.scope == scope);
        (all.clone().filter(|lock| lock.policy != Policy::Stock).count(), all.count())
    };
    let mut sentences = Vec::new();
    if let (tuned @ 1.., all) = tally(Scope::Kernel) {
        sentences.push(format!(
            "RON for {tuned} of {all} contended kernel locks. The gains are modelled: confirm them under load."
        ));
    }
    if let (tuned @ 1.., all) = tally(Scope::User) {
        sentences.push(format!(
            "A policy for {tuned} of {all} contended user locks: try it under load with locktune run --plan."
        ));
    }
    if sentences.is_empty() {
        sentences.push(String::from(match (&profile.locks, locks) {
            (None, _) => "Everything stays stock: no locks were traced; probe a workload as root.",
            (_, []) => "Everything stays stock: no lock was contended.",
            _ => "Every lock stays stock.",
        }));
    }
    if profile.locks.is_some() && profile.locks_of(Scope::Kernel).is_none() {
        sentences.push("The kernel's locks were not traced.".into());
    }
    let outcome = sentences.join(" ");
    match &ring.objections[..] {
        [] => outcome,
        objections => {
            format!("{outcome} RON is ruled out on this machine: {}.", objections.join("; "))
        }
    }
}

/// Why RON cannot apply to this lock at all.
fn unsuitable(lock: &Lock) -> Option<String> {
    let entry = catalogue::find(&lock.name);
    if lock.name == UNNAMED {
        Some("these locks could not be named; see locktune doctor".into())
    } else if let Some(kind) = [Some(lock.kind), entry.map(|entry| entry.kind)]
        .into_iter()
        .flatten()
        .find(|&kind| kind != Kind::Spinlock)
    {
        Some(format!("RON orders spinlocks, and this lock's kind is {kind}"))
    } else {
        entry?.avoid.clone()
    }
}

fn choose(
    profile: &Profile,
    ring: &Ring,
    lock: &Lock,
    wait_share: f64,
    has_room: bool,
) -> LockPlan {
    let duration_s =
        profile.workload.as_ref().map(|workload| workload.duration_s).filter(|&s| s > 0.0);
    let cpus_wasted = duration_s.map(|seconds| lock.wait_ns as f64 / 1e9 / seconds);
    let waiters = lock.queue_depth.map(|depth| depth.mean);
    let handover = ring
        .model
        .as_ref()
        .zip(waiters)
        .map(|(model, waiters)| model.with_waiters(waiters as usize));

    let mut objections = Vec::new();
    if lock.contended < MIN_EVENTS || cpus_wasted.is_some_and(|cpus| cpus < MIN_CPUS_WASTED) {
        let wait = text::duration(lock.wait_ns as f64);
        objections.push(format!(
            "too little contention ({wait} of waiting; contended: {})",
            lock.contended
        ));
    }
    match (waiters, handover) {
        (None, _) => objections.push("its queue depth was not measured".into()),
        (Some(waiters), _) if waiters < MIN_WAITERS => {
            objections
                .push(format!("too short a queue to reorder ({waiters:.1} waiters on average)"));
        }
        (_, Some(cost))
            if ring.objections.is_empty()
                && (cost.gain < MIN_GAIN || cost.arrival_ns - cost.ring_ns < MIN_SAVING_NS) =>
        {
            objections.push(format!(
                "with {} waiters the ring saves too little ({:.0} ns against {:.0} ns, modelled)",
                cost.waiters, cost.ring_ns, cost.arrival_ns
            ));
        }
        _ => {}
    }
    if !has_room {
        objections.push(format!("{MAX_LOCKS} busier locks already fill the module"));
    }
    objections.extend(ring.objections.iter().cloned());

    let (policy, reason) = match (unsuitable(lock), handover) {
        (Some(reason), _) => (Policy::Stock, reason),
        (None, Some(cost)) if objections.is_empty() => (
            Policy::Ron,
            format!(
                "{} of lock wait; with {} waiters a handover falls from {:.0} ns to {:.0} ns (modelled)",
                text::percent(wait_share),
                cost.waiters,
                cost.arrival_ns,
                cost.ring_ns
            ),
        ),
        _ => (Policy::Stock, objections.join("; ")),
    };
    let handover = handover.filter(|_| lock.kind == Kind::Spinlock);
    let evidence = Evidence {
        guards: catalogue::find(&lock.name).map(|entry| entry.guards.clone()),
        modelled_arrival_ns: handover.map(|cost| rounded(cost.arrival_ns)),
        modelled_ring_ns: handover.map(|cost| rounded(cost.ring_ns)),
        ..Evidence::measured(lock, wait_share)
    };
    LockPlan {
        scope: lock.scope,
        name: lock.name.clone(),
        policy,
        reason: Some(reason),
        evidence: Some(evidence),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::{self, Latency, QueueDepth, Workload};

    fn latency(size: usize, near: f64, far: f64) -> Option<Latency> {
        let cell = |i: usize, j: usize| Some(if i % 4 == j % 4 { near } else { far });
        Some(Latency {
            cpus: (0..size as u32).map(CpuId).collect(),
            matrix_ns: (0..size).map(|i| (0..size).map(|j| cell(i, j)).collect()).collect(),
            stable: true,
            ..Latency::default()
        })
    }

    /// Four interleaved cache domains and one hot lock: the case that RON is for.
    fn favourable() -> Profile {
        Profile {
            schema_version: 1,
            machine: Some(profile::Machine {
                kernel: "6.12".into(),
                cpu_model: None,
                description: "32 CPUs".into(),
                online: "0-31".into(),
                topology: "0123".into(),
                nodes: Some(1),
                virtual_machine: false,
                spinlock: SpinlockMode::Native,
            }),
            workload: Some(Workload { duration_s: 10.0, ..Workload::default() }),
            latency: latency(32, 25.0, 110.0),
            locks: Some(vec![Lock {
                name: "files_struct.file_lock".into(),
                kind: Kind::Spinlock,
                contended: 5_000_000,
                wait_ns: 140_000_000_000,
                queue_depth: Some(QueueDepth { mean: 14.2, max: 30 }),
                ..Lock::default()
            }]),
            ..Profile::default()
        }
    }

    #[test]
    fn a_deep_queue_across_cache_domains_gets_ron() {
        let plan = plan(&favourable()).unwrap();
        let text = plan.to_toml().unwrap();
        insta::assert_snapshot!(text);
        assert_eq!(Plan::parse(&text).unwrap(), plan);
    }

    #[test]
    fn any_one_objection_means_stock_and_is_said() {
        fn lock(profile: &mut Profile) -> &mut Lock {
            &mut profile.locks.as_mut().unwrap()[0]
        }
        type Change = fn(&mut Profile);
        let cases: [(Change, &str); 15] = [
            (|p| p.machine.as_mut().unwrap().spinlock = SpinlockMode::Paravirtual, "paravirtual"),
            (|p| p.latency = None, "not measured"),
            (|p| p.latency = latency(4, 25.0, 110.0), "too few cores"),
            (|p| p.latency = latency(32, 50.0, 55.0), "flat"),
            (|p| p.latency = latency(32, 0.0, 55.0), "failed to measure"),
            (|p| p.latency = latency(32, 0.0, 0.0), "no latency pair"),
            (|p| p.latency = latency(32, 5.0, 20.0), "saves too little"),
            (|p| p.latency.as_mut().unwrap().stable = false, "unstable"),
            (|p| p.latency.as_mut().unwrap().interference = Some(1.6), "disturbed"),
            (|p| lock(p).wait_ns = 1_000_000, "too little contention"),
            (|p| lock(p).queue_depth = Some(QueueDepth { mean: 1.4, max: 9 }), "too short a queue"),
            (|p| lock(p).queue_depth = None, "depth was not measured"),
            (|p| lock(p).kind = Kind::Mutex, "kind is mutex"),
            (|p| lock(p).name = "mm_struct.mmap_lock".into(), "kind is rwsem"),
            (|p| lock(p).name = "raw_spin_rq_lock_nested".into(), "switch tasks"),
        ];
        for (change, objection) in cases {
            let mut profile = favourable();
            change(&mut profile);
            let choice = plan(&profile).unwrap().locks.remove(0);
            assert_eq!(choice.policy, Policy::Stock, "{objection}");
            assert!(choice.reason.as_ref().unwrap().contains(objection), "{objection}: {choice:?}");
        }
    }

    #[test]
    fn user_locks_are_planned_apart_and_an_untraced_kernel_is_said() {
        let mut profile = favourable();
        let locks = profile.locks.as_mut().unwrap();
        locks.push(Lock { scope: Scope::User, mean_hold_ns: Some(800.0), ..locks[0].clone() });
        let both = plan(&profile).unwrap();
        let share = |lock: &LockPlan| (lock.policy, lock.evidence.as_ref().unwrap().wait_share);
        assert_eq!(
            both.locks.iter().map(share).collect::<Vec<_>>(),
            [(Policy::Ron, Some(1.0)), (Policy::Tclock, Some(1.0))]
        );
        assert!(!both.summary.unwrap().contains("not traced"));

        profile.locks.as_mut().unwrap().remove(0);
        profile.lock_scopes = vec![Scope::User];
        assert!(plan(&profile).unwrap().summary.unwrap().contains("locks were not traced"));
    }

    #[test]
    fn a_plan_never_holds_more_than_the_module_can() {
        let mut profile = favourable();
        let hot = profile.locks.take().unwrap().remove(0);
        profile.locks = Some(
            (0..200).map(|i| Lock { name: format!("lock{}", i / 2), ..hot.clone() }).collect(),
        );
        let plan = Plan::parse(&plan(&profile).unwrap().to_toml().unwrap()).unwrap();
        assert_eq!(plan.locks.len(), 100);
        assert_eq!(plan.locks.iter().filter(|lock| lock.policy == Policy::Ron).count(), MAX_LOCKS);
    }
}
