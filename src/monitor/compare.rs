// SPDX-License-Identifier: MIT
//! Two spans of time, side by side.

use std::collections::{HashMap, HashSet};

use super::figures::{OF_A_LOCK, OVERALL};
use super::lock::Waits;
use super::merge::Merge;
use super::{Lock, Period, Source};
use crate::lock::{Kind, Scope};
use crate::text::or_dash;

const MAX_LOCKS: usize = 50;

/// The whole machine's figures, or one lock's.
pub struct Section {
    pub title: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub figure: &'static str,
    pub before: String,
    pub after: String,
    pub change: String,
}

fn row(figure: &'static str, show: fn(f64) -> String, values: [Option<f64>; 2]) -> Option<Row> {
    let change = match values {
        [None, None] => return None,
        [Some(before), Some(after)] if before > 0.0 => match after / before {
            ratio @ 2.0.. => format!("{ratio:.1}x"),
            ratio => format!("{:+}%", ((ratio - 1.0) * 100.0).round() as i64),
        },
        _ => "-".into(),
    };
    let [before, after] = values.map(|value| or_dash(value, show));
    Some(Row { figure, before, after, change })
}

/// Without the pid, since a program that was run again has another.
fn key(lock: &Lock) -> (&str, Scope, Kind) {
    (&lock.id.name, lock.id.scope, lock.id.kind)
}

/// The sum of a period's locks for each of `wanted`. One that it does not list had no waits, if it
/// was being watched.
fn sums(period: &Period, wanted: &[&Lock]) -> Vec<Lock> {
    let places: HashMap<_, usize> = wanted.iter().map(|lock| key(lock)).zip(0..).collect();
    let nothing = |lock: &&Lock| {
        let is_kernels = lock.id.scope == Scope::Kernel;
        let source = if is_kernels { Source::KernelLocks } else { Source::Programs };
        Lock { waits: period.has(source).then(Waits::default), ..Lock::default() }
    };
    let mut sums: Vec<_> = wanted.iter().map(nothing).collect();
    for lock in period.locks.iter().rev() {
        if let Some(&place) = places.get(&key(lock)) {
            sums[place].merge(lock);
            sums[place].policy = lock.policy;
        }
    }
    sums
}

/// The machine first, and then the locks that kept most tasks waiting on either side.
pub fn compare(before: &Period, after: &Period) -> Vec<Section> {
    let periods = [before, after];
    let overall = OVERALL.iter().filter_map(|of| row(of.name, of.show, periods.map(of.of)));
    let mut sections = vec![Section { title: "Overall".into(), rows: overall.collect() }];

    let mut ranked: Vec<_> = (periods.iter())
        .flat_map(|of| {
            of.locks.iter().take(MAX_LOCKS).map(|lock| (of.waiting(lock.wait_ns()), lock))
        })
        .collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut seen = HashSet::new();
    let distinct = ranked.into_iter().map(|(_, lock)| lock).filter(|lock| seen.insert(key(lock)));
    let shown: Vec<_> = distinct.take(MAX_LOCKS).collect();

    let [olds, news] = periods.map(|period| sums(period, &shown));
    for ((Lock { id, .. }, old), new) in shown.into_iter().zip(olds).zip(news) {
        let policies = match old.policy == new.policy {
            true => old.policy.to_string(),
            false => format!("{} → {}", old.policy, new.policy),
        };
        let rows = OF_A_LOCK.iter().filter_map(|figure| {
            row(figure.name, figure.show, [(figure.of)(&old, before), (figure.of)(&new, after)])
        });
        let title = format!("{} ({} {}): {policies}", id.name, id.scope, id.kind);
        sections.push(Section { title, rows: rows.collect() });
    }
    sections
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::examples::{bare, busy};

    fn waiting(before: &Period, after: &Period, name: &str) -> [String; 3] {
        let sections = compare(before, after);
        let row = &sections.iter().find(|section| section.title.starts_with(name)).unwrap().rows[0];
        [&row.before, &row.after, &row.change].map(String::clone)
    }

    #[test]
    fn rates_are_compared_and_an_unwatched_lock_is_not_a_quiet_one() {
        let mut longer = Period { seconds: 4.0, ..busy(1) };
        longer.locks.iter_mut().for_each(|lock| lock.id.pid = lock.id.pid.map(|pid| pid + 1));
        assert_eq!(waiting(&busy(1), &longer, "hot_lock"), ["1.80", "0.45", "-75%"]);
        assert_eq!(waiting(&longer, &busy(1), "hot_lock"), ["0.45", "1.80", "4.0x"]);
        let quiet = Period { locks: Vec::new(), ..busy(1) };
        assert_eq!(waiting(&busy(1), &quiet, "files_struct"), ["3.60", "0.00", "-100%"]);
        assert_eq!(waiting(&busy(1), &bare(1), "files_struct"), ["3.60", "-", "-"]);
    }
}
