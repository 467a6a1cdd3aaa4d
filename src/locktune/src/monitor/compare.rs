// SPDX-License-Identifier: MIT
//! Compares two spans of time, for the before-and-after tables of `top` and `report`.
//!
//! The total waiting comes first, because it means the same under every policy. The number of waits
//! does not, and so neither does any figure per wait: a policy that splits the same waiting into
//! many brief waits has a much lower mean, and has gained nothing.

use std::collections::BTreeMap;

use locktune_core::counters::merge::sum;
use locktune_core::format::or_dash;
use locktune_core::lock::{Kind, Scope};
use locktune_core::sample::lock::{Counting, Waits};
use locktune_core::sample::{Lock, Period};

use super::figures::{
    ALL_WAITING, COST, DEPTH, MEAN_WAIT, METRIC, OVERALL, OfALock, P99_WAIT, WAITING, WAITS,
};

const MAX_LOCKS: usize = 50;
/// The figures that depend on what counts as one wait.
const PER_WAIT: [&OfALock; 4] = [&WAITS, &MEAN_WAIT, &P99_WAIT, &DEPTH];

/// A part of the comparison, with the figures of either the whole machine or one lock.
pub struct Section {
    pub title: String,
    pub rows: Vec<Row>,
}

pub enum Row {
    Figure {
        name: &'static str,
        before: String,
        after: String,
        change: String,
    },
    /// A warning that applies to the remaining figures of the section.
    Caveat(&'static str),
}

impl Row {
    /// Returns the row's table cells: four for a figure, and one for a caveat.
    pub fn cells(self) -> Vec<String> {
        match self {
            Self::Figure { name, before, after, change } => {
                vec![name.into(), before, after, change]
            }
            Self::Caveat(text) => vec![text.into()],
        }
    }
}

fn change(values: [Option<f64>; 2]) -> Option<String> {
    let [Some(before), Some(after)] = values else { return None };
    (before > 0.0).then(|| match after / before {
        ratio @ 2.0.. => format!("{ratio:.1}x"),
        ratio => format!("{:+}%", ((ratio - 1.0) * 100.0).round() as i64),
    })
}

fn row(
    name: &'static str,
    show: fn(f64) -> String,
    values: [Option<f64>; 2],
    is_comparable: bool,
) -> Option<Row> {
    let change = or_dash(change(values).filter(|_| is_comparable), |text| text);
    let [before, after] = values.map(|value| or_dash(value, show));
    (values != [None, None]).then_some(Row::Figure { name, before, after, change })
}

/// Compares the whole machine's figures. The waiting is summed only over the scopes that both sides
/// watched. Otherwise a side that could not see the kernel's locks, or a program's, would look like
/// an improvement.
fn overall(periods: [&Period; 2]) -> Section {
    let on_both = |scope| periods.iter().all(|period| period.watches(scope));
    let on_either = |scope| periods.iter().any(|period| period.watches(scope));
    let name = match [Scope::Kernel, Scope::User].map(|scope| (on_both(scope), on_either(scope))) {
        [(true, _), (false, true)] => "tasks waiting, kernel locks only",
        [(false, true), (true, _)] => "tasks waiting, user locks only",
        _ => ALL_WAITING.name,
    };
    let is_comparable = on_both(Scope::Kernel) || on_both(Scope::User);
    let waiting = periods.map(|period| {
        let shared = period.locks.iter().filter(|lock| on_both(lock.id.scope));
        is_comparable.then(|| period.waiting(sum(shared.map(Lock::wait_ns))))
    });
    let headlines = [
        change(periods.map(METRIC.of)).map(|change| format!("{} {change}", METRIC.name)),
        change(waiting).map(|change| format!("total waiting {change}")),
        (!is_comparable).then(|| "no locks were watched on both sides".into()),
    ];
    let title = match Vec::from_iter(headlines.into_iter().flatten()).join(", ") {
        headlines if headlines.is_empty() => "Overall".into(),
        headlines => format!("Overall: {headlines}"),
    };
    let others = OVERALL.iter().filter(|figure| figure.name != ALL_WAITING.name);
    let others = others.filter_map(|of| row(of.name, of.show, periods.map(of.of), true));
    let rows = row(name, ALL_WAITING.show, waiting, true).into_iter().chain(others).collect();
    Section { title, rows }
}

/// A lock's id without the pid, which changes when a program is run again.
type Key<'a> = (&'a str, Scope, Kind);

/// The instances of one lock before and after, with one for each process that has it.
type Sides<'a> = [Vec<&'a Lock>; 2];

/// Sums one lock's instances in a period. If there are none but its scope was watched, the lock had
/// no waits.
fn summed(period: &Period, scope: Scope, locks: &[&Lock]) -> Lock {
    let mut quietest_first = locks.to_vec();
    quietest_first.sort_by_key(|lock| lock.wait_ns());
    let Some((&first, others)) = quietest_first.split_first() else {
        return Lock { waits: period.watches(scope).then(Waits::default), ..Lock::default() };
    };
    let mut sum = first.clone();
    others.iter().for_each(|lock| sum.add(lock));
    sum
}

/// Returns the reason why the figures per wait cannot be compared, if there is one.
fn caveat(old: &Lock, new: &Lock) -> Option<&'static str> {
    let sides = [old.counting, new.counting];
    if old.policy != new.policy || sides.contains(&Counting::Mixed) {
        Some("not comparable across policies:")
    } else {
        (old.counting != new.counting).then_some("not comparable with a probe's:")
    }
}

fn of_a_lock(periods: [&Period; 2], (name, scope, kind): Key, sides: &Sides) -> Section {
    let [old, new] = [0, 1].map(|side| summed(periods[side], scope, &sides[side]));
    let row = |figure: &OfALock, is_comparable| {
        let values = [(figure.of)(&old, periods[0]), (figure.of)(&new, periods[1])];
        row(figure.name, figure.show, values, is_comparable)
    };
    let caveat = caveat(&old, &new).filter(|_| sides.iter().all(|locks| !locks.is_empty()));
    let per_wait: Vec<_> = PER_WAIT.iter().filter_map(|of| row(of, caveat.is_none())).collect();
    let caveat = caveat.filter(|_| !per_wait.is_empty()).map(Row::Caveat);
    let rows = [&WAITING, &COST]
        .into_iter()
        .filter_map(|of| row(of, true))
        .chain(caveat)
        .chain(per_wait)
        .collect();

    let [old, new] = [old, new].map(|lock| match lock.counting {
        Counting::Mixed => "several policies".into(),
        _ => lock.policy.to_string(),
    });
    let policies = if old == new { old } else { format!("{old} → {new}") };
    Section { title: format!("{name} ({scope} {kind}): {policies}"), rows }
}

/// Compares two periods. The whole machine's section comes first, and then the locks that kept most
/// tasks waiting on either side.
pub fn compare(before: &Period, after: &Period) -> Vec<Section> {
    let periods = [before, after];
    let mut by_key = BTreeMap::<Key, Sides>::new();
    for (side, period) in periods.iter().enumerate() {
        for lock in &period.locks {
            by_key.entry((&lock.id.name, lock.id.scope, lock.id.kind)).or_default()[side]
                .push(lock);
        }
    }
    let most_waiting = |sides: &Sides| {
        let waiting =
            |side: usize| periods[side].waiting(sum(sides[side].iter().map(|of| of.wait_ns())));
        waiting(0).max(waiting(1))
    };
    let mut ranked: Vec<_> = by_key.iter().map(|lock| (most_waiting(lock.1), lock)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let locks =
        ranked.iter().take(MAX_LOCKS).map(|&(_, (&key, sides))| of_a_lock(periods, key, sides));
    std::iter::once(overall(periods)).chain(locks).collect()
}

#[cfg(test)]
mod tests {
    use locktune_core::policy::Policy;
    use locktune_core::sample::{LockId, Source, Total};

    use super::*;
    use crate::monitor::examples::{bare, busy};

    /// Returns the title and the rows of the section whose title starts with `name`.
    fn lines(before: &Period, after: &Period, name: &str) -> Vec<String> {
        let mut sections = compare(before, after).into_iter();
        let Section { title, rows } = sections.find(|of| of.title.starts_with(name)).unwrap();
        [title].into_iter().chain(rows.into_iter().map(|row| row.cells().join(" | "))).collect()
    }

    fn one_lock(policy: Policy, count: u64, total_ms: u64) -> Period {
        let lock = Lock {
            id: LockId { scope: Scope::User, name: "hot".into(), kind: Kind::Mutex, pid: Some(1) },
            policy,
            waits: Some(Waits { count, total_ns: total_ms * 1_000_000, ..Waits::default() }),
            ..Lock::default()
        };
        Period { seconds: 1.0, locks: vec![lock], ..Period::default() }
    }

    #[test]
    fn rates_are_compared_and_an_unwatched_lock_is_not_a_quiet_one() {
        let waiting = |before: &Period, after: &Period, name| lines(before, after, name).remove(1);
        let mut longer = Period { seconds: 4.0, ..busy(1) };
        longer.locks.iter_mut().for_each(|lock| lock.id.pid = lock.id.pid.map(|pid| pid + 1));
        assert_eq!(waiting(&busy(1), &longer, "hot_lock"), "tasks waiting | 1.80 | 0.45 | -75%");
        assert_eq!(waiting(&longer, &busy(1), "hot_lock"), "tasks waiting | 0.45 | 1.80 | 4.0x");
        let quiet = Period { locks: Vec::new(), ..busy(1) };
        assert_eq!(
            waiting(&busy(1), &quiet, "files_struct"),
            "tasks waiting | 3.60 | 0.00 | -100%"
        );
        assert_eq!(waiting(&busy(1), &bare(1), "files_struct"), "tasks waiting | 3.60 | - | -");
    }

    #[test]
    fn many_brief_waits_under_another_policy_are_no_gain() {
        let (stock, cst) = (one_lock(Policy::Stock, 100, 1000), one_lock(Policy::Cst, 1500, 1040));
        assert_eq!(lines(&stock, &cst, "Overall")[0], "Overall: total waiting +4%");
        assert_eq!(
            lines(&stock, &cst, "hot"),
            [
                "hot (user mutex): stock → cst",
                "tasks waiting | 1.00 | 1.04 | +4%",
                "not comparable across policies:",
                "waits/s | 100 | 1.5k | -",
                "mean wait | 10.0 ms | 693 µs | -",
            ]
        );
        let same_policy = one_lock(Policy::Stock, 1500, 1040);
        assert_eq!(lines(&stock, &same_policy, "hot")[3], "mean wait | 10.0 ms | 693 µs | -93%");
    }

    #[test]
    fn neither_a_span_with_a_switch_in_it_nor_a_probe_is_compared_per_wait() {
        let (stock, mut switched) = (one_lock(Policy::Stock, 100, 1000), Total::default());
        [&one_lock(Policy::Cst, 1500, 1040), &stock].into_iter().for_each(|of| switched.add(of));
        let found = lines(&stock, switched.so_far(), "hot");
        assert_eq!(found[0], "hot (user mutex): stock → several policies");
        assert_eq!(found[2], "not comparable across policies:");

        let mut probed = stock.clone();
        probed.locks[0].counting = Counting::Probed;
        assert_eq!(lines(&probed, &stock, "hot")[2], "not comparable with a probe's:");
        assert_eq!(lines(&probed, &probed, "hot")[2], "waits/s | 100 | 100 | +0%");
    }

    #[test]
    fn the_loads_metric_leads_and_is_a_mean_over_time() {
        let mut after = Total::default();
        for (seconds, metric) in [(3.0, Some(60_000.0)), (1.0, Some(80_000.0)), (9.0, None)] {
            after.add(&Period { seconds, metric, ..Period::default() });
        }
        let found = lines(&busy(1), after.so_far(), "Overall");
        assert_eq!(found[0], "Overall: the load's metric +25%, total waiting -100%");
        assert_eq!(found[2], "the load's metric | 52.0k | 65.0k | +25%");
    }

    #[test]
    fn locks_that_one_side_did_not_watch_are_left_out_of_the_total() {
        let mut without_root = Period { metric: None, ..busy(1) };
        without_root.locks.retain(|lock| lock.id.scope == Scope::User);
        without_root.unavailable.insert(Source::KernelLocks, "It needs root.".into());
        assert_eq!(
            lines(&busy(1), &without_root, "Overall")[..2],
            ["Overall: total waiting +0%", "tasks waiting, user locks only | 1.80 | 1.80 | +0%"]
        );
        let title = lines(&busy(1), &bare(1), "Overall").remove(0);
        assert_eq!(title, "Overall: no locks were watched on both sides");
    }
}
