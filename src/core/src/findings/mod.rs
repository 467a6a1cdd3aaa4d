// SPDX-License-Identifier: MIT
//! Turns what was measured into a few ranked findings: what is slow, why, and the remedy. The
//! knowledge is in `profiles/findings.toml`.

mod evidence;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use self::evidence::Measure;
pub use self::evidence::culprit;
use crate::attribution::{Parties, Party};
use crate::format::{count, duration};
use crate::lock::Scope;
use crate::pattern::Patterns;
use crate::profile::Finding;
use crate::sample::lock::Waits;
use crate::sample::{Lock, LockId, Period};
use crate::{catalogue, primitives, stack};

/// The least mean number of tasks that a lock must keep waiting to be a finding.
pub const MIN_WAITING: f64 = 0.05;
const MAX_FINDINGS: usize = 5;
/// What stands in a finding's `lock` when the waiting is for other CPUs to flush their TLBs.
pub const SHOOTDOWNS: &str = "TLB shootdowns";

/// One explanation, and the conditions under which it holds. The file explains the fields.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    id: String,
    scope: Option<Scope>,
    lock: Patterns,
    primitive: Patterns,
    waiters: Patterns,
    holders: Patterns,
    instance: Patterns,
    at_least: BTreeMap<Measure, f64>,
    cause: String,
    advice: String,
    no_policy: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    finding: Vec<Rule>,
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../profiles/findings.toml")).expect("it is tested")
});

/// Whether at least half of the time of `parties` is in stacks that have one of the `functions`.
fn mostly_in(functions: &Patterns, parties: Option<&Parties>) -> bool {
    let passes = |party: &Party| {
        let libraries = party.stack.iter().filter_map(|frame| stack::library(frame));
        functions.admits(party.functions().chain(libraries))
    };
    functions.is_empty() || parties.and_then(|parties| parties.share(passes)) >= Some(0.5)
}

/// Replaces each `{name}` in `template`. Returns `None` if one of them is unknown for this lock.
fn fill(template: &str, lock: &Lock) -> Option<String> {
    let mut parts = template.split('{');
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let (name, rest) = part.split_once('}')?;
        text += &(evidence::quote(name, lock)? + rest);
    }
    Some(text)
}

impl Rule {
    fn holds_for(&self, lock: &Lock) -> bool {
        let instance = lock.nature.ranked_instances().first().map(|&(name, _)| name);
        self.scope.is_none_or(|scope| scope == lock.id.scope)
            && self.lock.admits([&*lock.id.name])
            && self.primitive.admits(lock.nature.primitive.as_deref())
            && self.instance.admits(instance)
            && self.at_least.iter().all(|(measure, &least)| measure.of(lock) >= Some(least))
            && mostly_in(&self.waiters, Some(&lock.waiters))
            && mostly_in(&self.holders, evidence::holders(lock))
    }

    fn explain(&self, lock: &Lock, period: &Period) -> Option<Finding> {
        Some(Finding {
            lock: lock.id.name.clone(),
            scope: lock.id.scope,
            id: self.id.clone(),
            wait_ns: lock.wait_ns(),
            cause: fill(&self.cause, lock)?,
            advice: fill(&self.advice, lock)?,
            summary: summary(lock, period),
        })
    }
}

/// Says what a lock is, as in `a pthread mutex in redis-server`.
pub fn describe(lock: &Lock) -> String {
    let LockId { scope, name, kind, .. } = &lock.id;
    if *scope == Scope::Kernel {
        let in_catalogue = catalogue::find(name).map(|entry| &*entry.guards);
        let guards = catalogue::types::guards(name).or(in_catalogue);
        return guards
            .map_or(format!("a kernel {kind}"), |it| format!("the kernel's {kind} for {it}"));
    }
    let primitive = lock.nature.primitive.as_deref().and_then(primitives::named);
    let sort = primitive.map_or(format!("a pthread {kind}"), |primitive| primitive.is.clone());
    lock.nature.program.as_ref().map_or(sort.clone(), |program| format!("{sort} in {program}"))
}

fn summary(lock: &Lock, period: &Period) -> String {
    let name = &lock.id.name;
    let subject =
        if name == SHOOTDOWNS { name.clone() } else { format!("{name}, {},", describe(lock)) };
    let waits = lock.waits.as_ref().filter(|waits| waits.count > 0);
    let waits = waits.map(|waits| {
        format!(
            ", over {} {}",
            count(waits.count as f64),
            if waits.count == 1 { "wait" } else { "waits" }
        )
    });
    format!(
        "{subject} kept {:.2} tasks waiting on average: {} in {}{}.",
        period.waiting(lock.wait_ns()),
        duration(lock.wait_ns() as f64),
        duration(period.seconds * 1e9),
        waits.unwrap_or_default()
    )
}

fn diagnose(lock: &Lock, period: &Period) -> Option<(&'static Rule, Finding)> {
    let is_slow = period.waiting(lock.wait_ns()) >= MIN_WAITING;
    let mut holding = RULES.finding.iter().filter(|rule| is_slow && rule.holds_for(lock));
    holding.find_map(|rule| Some((rule, rule.explain(lock, period)?)))
}

/// Returns the finding for one lock, or `None` if it kept too few tasks waiting.
pub fn of_lock(lock: &Lock, period: &Period) -> Option<Finding> {
    diagnose(lock, period).map(|(_, finding)| finding)
}

/// Returns the lock's finding if its cause is one that no policy can remove.
pub fn against_policies(lock: &Lock, seconds: f64) -> Option<Finding> {
    let found = diagnose(lock, &Period { seconds, ..Period::default() });
    found.filter(|(rule, _)| rule.no_policy).map(|(_, finding)| finding)
}

/// Returns a period's findings, longest wait first.
pub fn of(period: &Period) -> Vec<Finding> {
    let shootdowns = Lock {
        id: LockId { name: SHOOTDOWNS.into(), ..LockId::default() },
        waits: Some(Waits { total_ns: period.shootdown_waiters.total_ns(), ..Waits::default() }),
        waiters: period.shootdown_waiters.clone(),
        ..Lock::default()
    };
    let mut locks: Vec<_> = period.locks.iter().chain([&shootdowns]).collect();
    locks.sort_by_key(|lock| Reverse(lock.wait_ns()));
    locks.into_iter().take(MAX_FINDINGS).filter_map(|lock| of_lock(lock, period)).collect()
}

/// Returns the sentence that stands in place of findings when there are none.
pub fn none_found() -> String {
    format!("No lock that was seen kept {MIN_WAITING} or more tasks waiting on average.")
}
