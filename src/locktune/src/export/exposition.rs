// SPDX-License-Identifier: MIT
//! Running totals in Prometheus's text formats, with a limit on each metric's number of series.

use std::collections::BTreeMap;

use locktune_core::format::printable;
use locktune_core::sample::Period;

use super::readings::{self, Family, Labels, Reading};

/// The value of every label of the overflow series, which sums the series beyond the limit.
const OTHER: &str = "(other)";
const MAX_LABEL_CHARS: usize = 200;
/// The factor by which a series' recent growth decays in each period. The growth thus covers about
/// the last hundred periods.
const DECAY: f64 = 0.99;

/// A text format for metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Prometheus's classic format, which node_exporter's textfile collector reads.
    Prometheus,
    OpenMetrics,
}

#[derive(Clone, Copy, Default)]
struct Series {
    value: f64,
    /// The decaying sum of recent increases, which decides what is evicted.
    recent_growth: f64,
}

#[derive(Clone, Default)]
struct Metric {
    series: BTreeMap<Labels, Series>,
    other: Option<(Labels, f64)>,
}

/// The current value of every metric, accumulated from periods.
#[derive(Clone)]
pub struct Registry {
    max_series: usize,
    metrics: BTreeMap<&'static Family, Metric>,
}

impl Metric {
    /// Returns whether there is room for a new series that starts at `value`, evicting the least
    /// active one if need be.
    ///
    /// A series is evicted only if `value` exceeds its recent growth. So a lock that turns hot gets
    /// in, and equally busy locks do not keep evicting each other.
    fn make_room(&mut self, max_series: usize, value: f64) -> bool {
        if self.series.len() >= max_series {
            let least_active =
                self.series.iter().min_by(|a, b| a.1.recent_growth.total_cmp(&b.1.recent_growth));
            if let Some(labels) =
                least_active.filter(|(_, of)| of.recent_growth < value).map(|of| of.0.clone())
            {
                self.series.remove(&labels);
            }
        }
        self.series.len() < max_series
    }

    fn add(&mut self, labels: Labels, value: f64, max_series: usize) {
        if self.series.contains_key(&labels) || self.make_room(max_series, value) {
            let series = self.series.entry(labels).or_default();
            (series.value, series.recent_growth) =
                (series.value + value, series.recent_growth + value);
        } else {
            let other = || (labels.iter().map(|&(key, _)| (key, OTHER.into())).collect(), 0.0);
            self.other.get_or_insert_with(other).1 += value;
        }
    }
}

/// Escapes and shortens a label's value. This is done before series are compared, or two different
/// ones could be printed with the same labels.
fn fit(text: &str) -> String {
    let text = format!("{:.MAX_LABEL_CHARS$}", printable(text));
    let text = if text == OTHER { format!("'{text}") } else { text };
    text.replace('\\', r"\\").replace('"', "\\\"")
}

impl Registry {
    pub fn new(max_series: usize) -> Self {
        Self { max_series, metrics: BTreeMap::new() }
    }

    /// Adds a period's readings to the counters, and replaces the gauges.
    pub fn add(&mut self, period: &Period) {
        self.metrics.retain(|family, _| family.is_counter);
        let all = self.metrics.values_mut().flat_map(|metric| metric.series.values_mut());
        all.for_each(|series| series.recent_growth *= DECAY);
        for Reading { family, labels, value, .. } in readings::of(period) {
            let labels = labels.into_iter().map(|(key, text)| (key, fit(&text))).collect();
            self.metrics.entry(family).or_default().add(labels, value, self.max_series);
        }
    }

    pub fn text(&self, dialect: Dialect) -> String {
        let mut text = String::new();
        for (Family { name, help, is_counter }, metric) in &self.metrics {
            let (kind, suffix) = if *is_counter { ("counter", "_total") } else { ("gauge", "") };
            let declared = if dialect == Dialect::OpenMetrics { "" } else { suffix };
            text += &format!("# HELP locktune_{name}{declared} {help}\n");
            text += &format!("# TYPE locktune_{name}{declared} {kind}\n");
            let named = metric.series.iter().map(|(labels, series)| (labels, series.value));
            for (labels, value) in named.chain(metric.other.as_ref().map(|(of, sum)| (of, *sum))) {
                let pairs: Vec<_> =
                    labels.iter().map(|(key, text)| format!("{key}=\"{text}\"")).collect();
                let pairs = if pairs.is_empty() {
                    String::new()
                } else {
                    format!("{{{}}}", pairs.join(","))
                };
                text += &format!("locktune_{name}{suffix}{pairs} {value}\n");
            }
        }
        text + if dialect == Dialect::OpenMetrics { "# EOF\n" } else { "" }
    }
}

#[cfg(test)]
mod tests {
    use locktune_core::sample::lock::Waits;
    use locktune_core::sample::{Lock, LockId};

    use super::*;
    use crate::monitor::examples::{bare, busy};

    #[test]
    fn counters_add_up_and_gauges_go_with_their_source() {
        let mut registry = Registry::new(50);
        [busy(1), busy(2)].iter().for_each(|period| registry.add(period));
        insta::assert_snapshot!(registry.text(Dialect::OpenMetrics));
        registry.add(&bare(3));
        let text = registry.text(Dialect::Prometheus);
        assert!(text.contains("hits_total 192000\n") && !text.contains("cache_bytes"), "{text}");
    }

    #[test]
    fn series_stay_few_nothing_is_lost_and_a_lock_that_turns_hot_gets_in() {
        let lock = |name: String, count| Lock {
            id: LockId { name, ..LockId::default() },
            waits: Some(Waits { count, ..Waits::default() }),
            ..Lock::default()
        };
        let series = |registry: &Registry| -> Vec<(String, f64)> {
            let text = registry.text(Dialect::Prometheus);
            let lines = text.lines().filter(|line| line.starts_with("locktune_lock_waits_total"));
            let parts = lines.map(|line| line.rsplit_once(' ').unwrap());
            parts.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
        };
        let mut registry = Registry::new(10);
        for second in 0..20 {
            let fleeting = (0..95).map(|n| lock(format!("{second}.{n}"), 1));
            let locks = (0..10).map(|n| lock(format!("steady{n}"), 2)).chain(fleeting).collect();
            registry.add(&Period { locks, ..bare(1) });
        }
        let found = series(&registry);
        assert_eq!((found.len(), found.iter().map(|one| one.1).sum()), (11, 20.0 * 115.0));

        registry.add(&Period { locks: vec![lock("hot".into(), 500)], ..bare(1) });
        let found = series(&registry);
        assert!(found.len() == 11 && found[0].0.contains("hot"), "{found:?}");
    }
}
