// SPDX-License-Identifier: MIT
//! Tests of the rules in `profiles/findings.toml`, on made-up locks.

use super::*;
use crate::attribution::{HolderState, Holds, Nature, Throttling};
use crate::lock::Kind;

const SECOND: u64 = 1_000_000_000;

fn party(process: &str, frames: &[&str]) -> Party {
    let stack = frames.iter().map(|&frame| frame.into()).collect();
    Party { process: process.into(), pid: 7, stack, ns: SECOND, ..Party::default() }
}

/// Returns a mutex that keeps one thread waiting, behind a holder in this state.
fn mutex(state: HolderState, hold_ns: u64) -> Lock {
    let holder = Party {
        state: Some(state),
        call: Some("fsync".into()),
        holds: Some(Holds { count: 1, ns: hold_ns }),
        ..party("db", &["pthread_mutex_unlock [libc.so.6]", "commit at log.c:9"])
    };
    Lock {
        id: LockId { scope: Scope::User, name: "log".into(), kind: Kind::Mutex, pid: None },
        waits: Some(Waits {
            count: 1000,
            total_ns: SECOND,
            longest_ns: Some(SECOND),
            depth_sum: Some(9000),
            ..Waits::default()
        }),
        waiters: Parties::from_iter([party(
            "db",
            &["libc.so.6+0x10", "std::mutex::lock", "append"],
        )]),
        holders: Parties::from_iter([holder]),
        nature: Nature {
            primitive: Some("pthread-mutex".into()),
            instances: [("/spool".into(), SECOND)].into(),
            ..Nature::default()
        },
        ..Lock::default()
    }
}

fn found(locks: impl IntoIterator<Item = Lock>) -> Vec<Finding> {
    of(&Period { seconds: 1.0, locks: locks.into_iter().collect(), ..Period::default() })
}

#[test]
fn what_the_holder_does_decides_the_cause_and_whether_a_policy_could_help() {
    use HolderState::{Io, Preempted, Running, Sleeping};
    let under_quota = |mut lock: Lock, throttled| {
        lock.nature.throttling = Some(Throttling { periods: 10, throttled });
        lock
    };
    for (lock, id, rules_out_policies) in [
        (mutex(Running, 300), "hot-pthread-lock", false),
        (mutex(Running, 900_000), "long-section", false),
        (mutex(Preempted, 4_000_000), "holder-preempted", false),
        (mutex(Sleeping, 900_000), "holder-sleeps", true),
        (mutex(Io, 900_000), "holder-does-io", true),
        (under_quota(mutex(Preempted, 4_000_000), 9), "throttled", true),
        // Neither a quota that is seldom reached nor one that spares the holders is the cause.
        (under_quota(mutex(Preempted, 4_000_000), 1), "holder-preempted", false),
        (under_quota(mutex(Running, 300), 9), "hot-pthread-lock", false),
    ] {
        assert_eq!(against_policies(&lock, 1.0).is_some(), rules_out_policies, "{id}");
        assert_eq!(found([lock])[0].id, id);
    }
}

#[test]
fn a_finding_quotes_its_evidence() {
    let [finding] = &found([mutex(HolderState::Io, 900_000)])[..] else { panic!() };
    assert_eq!(
        finding.summary,
        "log, a pthread mutex, kept 1.00 tasks waiting on average: 1.0 s in 1.0 s, over 1.0k waits."
    );
    assert!(
        finding.cause.starts_with("commit does I/O")
            && finding.cause.ends_with("blocked in fsync.")
    );
}

#[test]
fn a_holder_that_explains_little_of_the_wait_is_not_blamed() {
    let mut lock = mutex(HolderState::Sleeping, 900_000);
    lock.holders.scale_to(SECOND / 10);
    assert_eq!(found([lock])[0].id, "hot-pthread-lock");
}

#[test]
fn only_a_few_slow_locks_are_findings_and_one_without_stacks_is_too() {
    let lock =
        |total_ns| Lock { waits: Some(Waits { total_ns, ..Waits::default() }), ..Lock::default() };
    assert_eq!(found([lock(SECOND / 100)]), []);
    let ranked = found((1..=9).map(|seconds| lock(seconds * SECOND)));
    assert_eq!(Vec::from_iter(ranked.iter().map(|it| it.wait_ns / SECOND)), [9, 8, 7, 6, 5]);
    assert_eq!(ranked[0].id, "unexplained");
}

/// A misspelt name in braces, or a misspelt primitive, would silently switch its rule off.
#[test]
fn every_rule_can_be_filled_in_and_names_real_primitives() {
    let mut lock = mutex(HolderState::Io, 1000);
    lock.nature.throttling = Some(Throttling { periods: 1, throttled: 1 });
    assert_eq!(fill("{holder_oi}", &lock), None);
    for rule in &RULES.finding {
        assert!(fill(&rule.cause, &lock).and(fill(&rule.advice, &lock)).is_some(), "{}", rule.id);
        assert!(rule.primitive.admits(primitives::all().iter().map(|it| &*it.name)), "{}", rule.id);
    }
}
