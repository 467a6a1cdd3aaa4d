// SPDX-License-Identifier: MIT
//! Makes a plan from a profile. The choices are in `kernel_locks`, `user_locks`, `bypass` and
//! `abis`.

mod abis;
pub mod advice;
mod bypass;
mod kernel_locks;
mod merge;
mod ranking;
mod ring;
mod target;
mod user_locks;

use std::collections::BTreeSet;

use anyhow::Result;

pub use self::target::OtherMachine;
use self::target::Target;
use crate::c_constants::LT_MAX_LOCKS;
use crate::lock::Scope;
use crate::plan::{LockPlan, Plan, SCHEMA_VERSION};
use crate::policy::Policy;
use crate::primitives;
use crate::profile::{
    EARLIER_WAITS, Lock, OTHER_KERNEL_LOCKS, Profile, UNEXAMINED_WAITS, USER_LOCKS,
};

/// Makes a plan for the machine that the profile was taken on.
pub fn plan(profile: &Profile) -> Result<Plan> {
    let mut plan = of_locks(&Target::here(profile)?);
    let programs = bypass::choose(profile, plan.tunes(Scope::Kernel));
    let has_work = plan.tunes(Scope::Kernel) || !programs.chosen.is_empty();
    let (abis, on_abis) = abis::choose(profile, has_work).unzip();
    let sentences = programs.summary.iter().chain(&on_abis).map(|sentence| format!(" {sentence}"));
    plan.summary.get_or_insert_default().extend(sentences);
    Ok(Plan { bypass: programs.chosen, not_bypassed: programs.refused, abis, ..plan })
}

/// Makes a plan for the profile's workload on another machine. It covers only the locks, because a
/// latency matrix says nothing of what system calls and shootdowns cost there.
pub fn plan_for(profile: &Profile, there: &OtherMachine) -> Result<Plan> {
    let mut plan = of_locks(&Target::here(profile)?.moved_to(there)?);
    let lead =
        format!("What if the workload ran on {}, with {} CPUs? ", there.name, there.matrix.size());
    plan.summary.get_or_insert_default().insert_str(0, &lead);
    Ok(plan)
}

fn of_locks(target: &Target) -> Plan {
    let measured = target.profile.locks.as_deref().unwrap_or_default();
    let total_wait = |scope| {
        let locks = measured.iter().filter(|lock| lock.scope == scope);
        locks.map(|lock| lock.wait_ns as f64).sum::<f64>()
    };
    let (kernel_wait, user_wait) = (total_wait(Scope::Kernel), total_wait(Scope::User));

    let (mut locks, mut tuned) = (Vec::new(), 0);
    let distinct = merge::distinct(measured);
    for lock in &distinct {
        let share_of = |all_wait: f64| lock.wait_ns as f64 / all_wait.max(1.0);
        if lock.scope == Scope::User {
            locks.push(user_locks::choose(target, lock, share_of(user_wait)));
        } else {
            let choice = kernel_locks::choose(
                target,
                lock,
                share_of(kernel_wait),
                tuned < LT_MAX_LOCKS as usize,
            );
            tuned += usize::from(choice.policy != Policy::Stock);
            locks.push(choice);
        }
    }
    Plan {
        schema_version: SCHEMA_VERSION,
        summary: Some(summarise(target, &distinct, &locks)),
        order: target.ring.order.clone(),
        machine: target.identity(),
        locks,
        ..Plan::default()
    }
}

/// Returns sentences for the summary about what the probe may have missed.
fn blind_spots(profile: &Profile) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some(how) = profile.workload.as_ref().and_then(|workload| workload.failure.as_ref()) {
        sentences.push(format!("The command failed ({how}), so this may not be its real work."));
    }
    if profile.locks.is_some() && profile.locks_of(Scope::Kernel).is_none() {
        sentences.push("The kernel's locks were not traced.".into());
    }
    let unseen = [OTHER_KERNEL_LOCKS, EARLIER_WAITS, UNEXAMINED_WAITS];
    let unseen = unseen.into_iter().filter_map(|it| profile.gap(it));
    sentences.extend(unseen.map(|why| format!("Some waiting was not seen: {why}.")));
    let is_measured = profile.locks_of(Scope::User).is_some();
    if let Some(why) = profile.gap(USER_LOCKS) {
        let which = if is_measured { "Some of the program's" } else { "The program's" };
        sentences.push(format!("{which} own locks were not seen: {why}."));
    }
    if is_measured && profile.lost_wait_events.is_none() {
        sentences.push("Only pthread locks were seen in the program, and not other kinds.".into());
    }
    let out_of_sight = primitives::blind_spots().iter().map(|spot| &*spot.what);
    let out_of_sight = BTreeSet::from_iter(out_of_sight.filter(|what| profile.gap(what).is_some()));
    sentences.extend(out_of_sight.iter().map(|what| format!("The probe cannot see {what}.")));
    sentences
}

/// Writes the summary of the plan's locks. `locks` holds the choice for each of `measured`, in the
/// same order.
fn summarise(target: &Target, measured: &[Lock], locks: &[LockPlan]) -> String {
    let Target { profile, ring, .. } = target;
    if let Some(objection) = target.foreign_architecture() {
        return format!("Every lock stays stock: {objection}.");
    }
    let tally = |scope| {
        let all = locks.iter().filter(|lock| lock.scope == scope);
        (all.clone().filter(|lock| lock.policy != Policy::Stock).count(), all.count())
    };
    let mut sentences = Vec::new();
    if let (1.., all) = tally(Scope::Kernel) {
        let count = |policy| {
            locks.iter().filter(|lock| (lock.scope, lock.policy) == (Scope::Kernel, policy)).count()
        };
        let used = Policy::in_kernel().filter(|&policy| count(policy) > 0);
        let used: Vec<_> = used
            .map(|policy| format!("{} for {}", policy.descriptor().title, count(policy)))
            .collect();
        sentences.push(format!("{} of {all} contended kernel locks.", used.join(", ")));
    }
    if let (tuned @ 1.., all) = tally(Scope::User) {
        sentences.push(format!("A policy for {tuned} of {all} contended user locks."));
    }
    if sentences.is_empty() {
        sentences.push(String::from(match (&profile.locks, locks) {
            (None, _) => "Every lock stays stock: none was traced; probe a workload as root.",
            (_, []) => "Every lock stays stock: none that was seen was contended.",
            _ => "Every lock stays stock.",
        }));
    } else {
        sentences.push("The gains are modelled: confirm them with locktune tune.".into());
    }
    if profile.is_exercise() {
        sentences.push(
            "The contention was locktune's own, so this says what would gain on this hardware, and \
             not what your load waits for."
                .into(),
        );
    }
    let is_left = |(lock, choice): &(&Lock, &LockPlan)| {
        choice.policy == Policy::Stock && target.is_heavily_contended(lock)
    };
    if let Some((worst, _)) = measured.iter().zip(locks).find(is_left) {
        let contention = target.describe_contention(worst);
        sentences.push(format!(
            "{} is {contention} and gets no policy; its reason says why.",
            worst.name
        ));
    }
    if let Some(first) = profile.findings.iter().flatten().next() {
        sentences.push(format!(
            "The longest wait is for {}. {} {}",
            first.lock, first.cause, first.advice
        ));
    }
    sentences.extend(blind_spots(profile));
    let outcome = sentences.join(" ");
    match &ring.objections[..] {
        [] => outcome,
        objections => {
            format!("{outcome} RON is ruled out for kernel locks: {}.", objections.join("; "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attribution::Party;
    use crate::cpu::CpuId;
    use crate::lock::Kind;
    use crate::plan::request;
    use crate::profile::{self, CallSite, Latency, Lock, QueueDepth, SpinlockMode, Workload};

    type Change = fn(&mut Profile);

    fn lock(profile: &mut Profile) -> &mut Lock {
        &mut profile.locks.as_mut().unwrap()[0]
    }

    fn machine(profile: &mut Profile) -> &mut profile::Machine {
        profile.machine.as_mut().unwrap()
    }

    fn depth(mean: f64) -> Option<QueueDepth> {
        Some(QueueDepth { mean, max: 30 })
    }

    fn renames_by(profile: &mut Profile, users: u32) {
        let waiter = |pid| Party { pid, user: Some(pid % users), ns: 1, ..Party::default() };
        let lock = lock(profile);
        (lock.name, lock.waiters) = ("rename_lock".into(), (0..16).map(waiter).collect());
        lock.call_sites.clear();
    }

    fn cleared_on_a_vendors_kernel(profile: &mut Profile, function: &str) {
        machine(profile).kernel_version = Some("#1 SMP".into());
        let cleared = &mut machine(profile).cleared_functions;
        cleared.insert("files_struct.file_lock".into(), vec![function.into()]);
    }

    fn in_guest(profile: &mut Profile, stolen_share: f64) {
        machine(profile).spinlock = SpinlockMode::Paravirtual;
        machine(profile).stolen_share = Some(stolen_share);
    }

    /// Checks that each change, made after `base`, gives the expected policy and reason, in a plan
    /// that `apply` accepts.
    fn check(base: Change, cases: &[(Change, Policy, &str)]) {
        for (change, policy, reason) in cases {
            let mut profile = favourable();
            base(&mut profile);
            change(&mut profile);
            let plan = plan(&profile).unwrap();
            let choice = &plan.locks[0];
            assert_eq!(choice.policy, *policy, "{reason}: {choice:?}");
            assert!(choice.reason.as_ref().unwrap().contains(reason), "{reason}: {choice:?}");
            request::of_plan(&plan).unwrap();
        }
    }

    fn latency(size: usize, near: f64, far: f64) -> Option<Latency> {
        let cell = |i: usize, j: usize| Some(if i % 4 == j % 4 { near } else { far });
        Some(Latency {
            cpus: (0..size as u32).map(CpuId).collect(),
            matrix_ns: (0..size).map(|i| (0..size).map(|j| cell(i, j)).collect()).collect(),
            stable: true,
            ..Latency::default()
        })
    }

    /// Returns a profile that suits RON, with four interleaved cache domains and one hot lock.
    fn favourable() -> Profile {
        Profile {
            schema_version: 1,
            machine: Some(profile::Machine {
                kernel: "6.12".into(),
                kernel_version: Some(locktune_fixtures::AUDITED.into()),
                cpu_model: None,
                description: "32 CPUs".into(),
                online: "0-31".into(),
                topology: "0123".into(),
                nodes: Some(1),
                virtual_machine: false,
                spinlock: SpinlockMode::Native,
                architecture: None,
                stolen_share: None,
                cleared_functions: Default::default(),
                only_ron: None,
                no_delegation: None,
                no_bypass: None,
                abis: None,
            }),
            workload: Some(Workload { duration_s: 10.0, ..Workload::default() }),
            latency: latency(32, 25.0, 110.0),
            locks: Some(vec![Lock {
                name: "sighand_struct.siglock".into(),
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
    fn a_futex_bucket_can_be_ordered() {
        check(|_| {}, &[(|p| lock(p).name = "futex_wake".into(), Policy::Ron, "ring order")]);
    }

    #[test]
    fn a_guest_that_keeps_its_cpus_gets_ron_with_a_lower_forecast() {
        let gain = |change: Change| {
            let mut profile = favourable();
            change(&mut profile);
            let choice = plan(&profile).unwrap().locks.remove(0);
            assert_eq!(choice.policy, Policy::Ron, "{choice:?}");
            choice.candidates[1].gain
        };
        assert!(gain(|p| in_guest(p, 0.0)) < gain(|_| {}));
        check(
            |p| in_guest(p, 0.0),
            &[
                (|p| p.latency.as_mut().unwrap().stable = false, Policy::Stock, "unstable"),
                (|p| machine(p).stolen_share = Some(0.02), Policy::Stock, "takes time"),
            ],
        );
    }

    #[test]
    fn any_one_objection_means_stock_and_is_said() {
        let cases: [(Change, &str); 17] = [
            (|p| p.machine.as_mut().unwrap().spinlock = SpinlockMode::Paravirtual, "paravirtual"),
            (|p| p.latency = None, "not measured"),
            (|p| p.latency = latency(4, 25.0, 110.0), "too few cores"),
            (|p| p.latency = latency(32, 50.0, 55.0), "flat"),
            (|p| p.latency = latency(32, 0.0, 55.0), "failed to measure"),
            (|p| p.latency = latency(32, 0.0, 0.0), "no latency pair"),
            (|p| p.latency = latency(32, 3.0, 8.0), "gains too little"),
            (|p| p.latency.as_mut().unwrap().stable = false, "unstable"),
            (|p| p.latency.as_mut().unwrap().interference = Some(1.6), "disturbed"),
            (|p| lock(p).wait_ns = 1_000_000, "too little contention"),
            (|p| lock(p).queue_depth = Some(QueueDepth { mean: 1.4, max: 9 }), "too short a queue"),
            (|p| lock(p).queue_depth = None, "depth was not measured"),
            (|p| lock(p).kind = Kind::Mutex, "kind is mutex"),
            (|p| lock(p).name = "mm_struct.mmap_lock".into(), "of that name is rwsem"),
            (|p| (lock(p).name, lock(p).kind) = ("a".into(), Kind::Rwlock), "no policy fits"),
            (|p| lock(p).name = "two words".into(), "not a kernel name"),
            (|p| lock(p).name = "raw_spin_rq_lock_nested".into(), "switch tasks"),
        ];
        check(|_| {}, &cases.map(|(change, objection)| (change, Policy::Stock, objection)));
    }

    #[test]
    fn delegation_needs_an_audit_of_the_code_that_waits_and_a_queue_for_batches() {
        use Policy::{Ron, Stock, Tclock};
        let audited: Change = |p| {
            let site =
                CallSite { function: "alloc_fd".into(), contended: 1, wait_ns: 126_000_000_000 };
            (lock(p).name, lock(p).call_sites) = ("files_struct.file_lock".into(), vec![site]);
        };
        let cases: &[(Change, _, _)] = &[
            (|_| {}, Tclock, "in batches on one core; 90% of the wait is in audited functions"),
            (|p| lock(p).call_sites.clear(), Tclock, "callers were not recorded"),
            (|p| p.latency = None, Tclock, "batches"),
            (|p| renames_by(p, 1), Tclock, "batches"),
            (|p| renames_by(p, 16), Ron, "not delegated: tclock gains too little"),
            (|p| lock(p).call_sites[0].wait_ns /= 2, Ron, "not delegated: only 45% of the wait"),
            (|p| lock(p).call_sites[0].function = "m:alloc_fd".into(), Ron, "only 0.0%"),
            (|p| lock(p).name = "unlisted".into(), Ron, "not delegated: its sections have not"),
            (|p| machine(p).kernel = "6.8.0-60".into(), Ron, "did not read the source of 6.8"),
            (|p| cleared_on_a_vendors_kernel(p, "alloc_fd"), Tclock, "90% of the wait"),
            (|p| cleared_on_a_vendors_kernel(p, "close_fd"), Ron, "only 0.0% of the wait"),
            (|p| in_guest(p, 0.001), Tclock, "batches"),
            (|p| in_guest(p, 0.05), Stock, "the host takes time"),
            (|p| machine(p).kernel_version = Some("#1 SMP".into()), Ron, "not built by Debian"),
            (|p| machine(p).kernel_version = None, Ron, "so probe again"),
            (|p| machine(p).no_delegation = Some("kCFI".into()), Ron, "not delegated: kCFI"),
            (|p| machine(p).only_ron = Some("no ORC".into()), Ron, "not delegated: no ORC"),
            (|p| machine(p).architecture = Some("aarch64".into()), Stock, "x86-64 only"),
            (|p| p.machine = None, Ron, "version was not recorded"),
            (|p| lock(p).queue_depth = depth(3.5), Stock, "too short a queue for batches"),
            (|p| p.latency = latency(2, 25.0, 110.0), Stock, "too few cores for batches"),
            (|p| machine(p).spinlock = SpinlockMode::Paravirtual, Stock, "paravirtual"),
            (|p| p.latency.as_mut().unwrap().stable = false, Stock, "unstable"),
            (|p| lock(p).contended = 12, Stock, "heavily contended (140 s of waiting, 14.0 tasks"),
        ];
        check(audited, cases);
    }

    #[test]
    fn cst_needs_near_and_far_cpus_and_writers_that_queue() {
        use Policy::{Cst, Stock, Tclock};
        let mmap_lock: Change = |p| {
            (lock(p).name, lock(p).kind) = ("mm_struct.mmap_lock".into(), Kind::Rwsem);
            (lock(p).write_wait_ns, machine(p).nodes) = (Some(70_000_000_000), Some(4));
        };
        let cases: &[(Change, _, _)] = &[
            (|_| {}, Cst, "7.1 writers on average can be grouped by their 4 nodes; not delegated"),
            (|p| lock(p).write_wait_ns = None, Cst, "readers included"),
            (|p| machine(p).spinlock = SpinlockMode::Paravirtual, Cst, "4 nodes"),
            (|p| (lock(p).name, lock(p).kind) = ("f".into(), Kind::Mutex), Cst, "not been audited"),
            (|p| lock(p).name = "uts_sem".into(), Cst, "7.1 writers"),
            (
                |p| (lock(p).name, p.latency) = ("uts_sem".into(), latency(32, 60.0, 60.0)),
                Tclock,
                "7.1 writers",
            ),
            (|p| lock(p).write_wait_ns = Some(1000), Stock, "(0.0 writers on average)"),
            (|p| machine(p).nodes = Some(1), Cst, "can be served in ring order"),
            (|p| p.latency = latency(32, 50.0, 50.0), Stock, "cst gains too little"),
            (|p| p.latency = None, Stock, "not measured"),
            (|p| machine(p).kernel = "6.8.0".into(), Cst, "4 nodes"),
            (|p| machine(p).only_ron = Some("real-time".into()), Stock, "real-time"),
            (|p| p.latency.as_mut().unwrap().stable = false, Stock, "unstable"),
        ];
        check(mmap_lock, cases);
    }

    #[test]
    fn the_callers_of_one_catalogued_lock_become_one_lock() {
        let mut profile = favourable();
        let hot = Lock { kind: Kind::Rwsem, ..lock(&mut profile).clone() };
        let caller =
            |name: &str, mean| Lock { name: name.into(), queue_depth: depth(mean), ..hot.clone() };
        profile.locks = Some(vec![caller("vma_link_file", 10.0), caller("unlink_file_vma", 6.0)]);
        let plan = plan(&profile).unwrap();
        let [LockPlan { name, policy, evidence: Some(evidence), .. }] = &plan.locks[..] else {
            panic!("{plan:?}")
        };
        assert_eq!((&**name, *policy), ("address_space.i_mmap_rwsem", Policy::Tclock));
        assert_eq!(
            [evidence.waiters, evidence.wait_share, evidence.audited_share],
            [8.0, 1.0, 1.0].map(Some)
        );
        assert!(plan.summary.unwrap().starts_with("TCLocks for 1 of 1 contended kernel locks."));
    }

    #[test]
    fn user_locks_are_planned_apart_and_an_untraced_kernel_is_said() {
        let mut profile = favourable();
        let locks = profile.locks.as_mut().unwrap();
        locks.push(Lock { scope: Scope::User, mean_hold_ns: Some(800.0), ..locks[0].clone() });
        let unchecked = plan(&profile).unwrap().locks.remove(1);
        let objection = unchecked.candidates[4].rejected.as_ref().unwrap();
        assert!(unchecked.policy != Policy::Tclock && objection.contains("not checked"));

        profile.delegation = Some(profile::Delegation::default());
        let both = plan(&profile).unwrap();
        let share = |lock: &LockPlan| (lock.policy, lock.evidence.as_ref().unwrap().wait_share);
        assert_eq!(
            both.locks.iter().map(share).collect::<Vec<_>>(),
            [(Policy::Ron, Some(1.0)), (Policy::Auto, Some(1.0))]
        );
        assert!(!both.summary.unwrap().contains("not traced"));

        profile.locks.as_mut().unwrap().remove(0);
        profile.lock_scopes = vec![Scope::User];
        assert!(plan(&profile).unwrap().summary.unwrap().contains("locks were not traced"));
    }

    #[test]
    fn a_kernel_without_bypass_does_not_cost_the_locks_their_plan() {
        let mut profile = favourable();
        machine(&mut profile).no_bypass = Some("it is too old".into());
        profile.syscall = bypass::tests::traced(vec![bypass::tests::server("/bin/a")], 0.0).syscall;
        let both = plan(&profile).unwrap();
        assert!(both.tunes(Scope::Kernel) && both.bypass.is_empty());
        assert!(both.not_bypassed[0].reason.as_ref().unwrap().ends_with("but it is too old"));

        profile.locks = None;
        let alone = plan(&profile).unwrap();
        assert!(alone.bypass.len() == 1 && alone.summary.unwrap().contains("it is too old"));
    }

    #[test]
    fn a_kernel_without_abis_does_not_cost_the_locks_their_plan() {
        let mut profile = favourable();
        profile.tlb = Some(abis::tests::tlb(3e5, Some(1e5)));
        profile.tlb.as_mut().unwrap().senders = None;
        for (has_abis, has_locks, enabled, said) in [
            (true, true, true, "confirm it under load."),
            (false, true, false, "then plan again."),
            (false, false, true, "boot that kernel."),
        ] {
            machine(&mut profile).abis = Some(has_abis);
            profile.locks.take_if(|_| !has_locks);
            let plan = Plan::parse(&plan(&profile).unwrap().to_toml().unwrap()).unwrap();
            assert_eq!(plan.abis.unwrap().enabled, enabled, "{said}");
            assert!(plan.summary.unwrap().ends_with(said), "{said}");
        }
    }

    #[test]
    fn a_plan_never_holds_more_than_the_module_can() {
        let mut profile = favourable();
        let hot = profile.locks.take().unwrap().remove(0);
        // Each lock must gain enough to pay for the hooks on all the others' waits.
        profile.latency = latency(32, 25.0, 400.0);
        profile.locks = Some(
            (0..200).map(|i| Lock { name: format!("lock{}", i / 2), ..hot.clone() }).collect(),
        );
        let plan = Plan::parse(&plan(&profile).unwrap().to_toml().unwrap()).unwrap();
        assert_eq!(plan.locks.len(), 100);
        assert_eq!(
            plan.locks.iter().filter(|lock| lock.policy == Policy::Ron).count(),
            LT_MAX_LOCKS as usize
        );
    }
}
