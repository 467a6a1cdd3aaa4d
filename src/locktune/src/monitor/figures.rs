// SPDX-License-Identifier: MIT
//! The figures that every view derives from a period, each with its name and its unit.

use locktune_core::counters::merge::sum;
use locktune_core::counters::queue::QueueCounters;
use locktune_core::format::{duration, fine_percent, or_dash, percent, rate};
use locktune_core::lock::Scope;
use locktune_core::sample::Period;
use locktune_core::sample::lock::{Lock, Waits};

/// A number that the views show, with its names and how to compute and format it.
pub struct Figure<F> {
    pub name: &'static str,
    /// The short name for a column heading.
    pub heading: &'static str,
    /// The function that computes the value. It returns `None` if that is unknown.
    pub of: F,
    /// The function that formats the value with its unit.
    pub show: fn(f64) -> String,
}

/// A figure of the whole machine.
pub type Overall = Figure<fn(&Period) -> Option<f64>>;
/// A figure of one lock.
pub type OfALock = Figure<fn(&Lock, &Period) -> Option<f64>>;

impl Overall {
    pub fn text(&self, period: &Period) -> String {
        or_dash((self.of)(period), self.show)
    }
}

impl OfALock {
    pub fn text(&self, lock: &Lock, period: &Period) -> String {
        or_dash((self.of)(lock, period), self.show)
    }
}

fn hundredths(value: f64) -> String {
    if value < 99.995 { format!("{value:.2}") } else { rate(value) }
}

/// Formats a number of any size and unit.
fn significant(value: f64) -> String {
    match value.abs() {
        100.0.. => format!("{}{}", if value < 0.0 { "-" } else { "" }, rate(value.abs())),
        1.0.. | 0.0 => format!("{value:.2}"),
        _ => format!("{value:.2e}"),
    }
}

fn tenths(value: f64) -> String {
    format!("{value:.1}")
}

/// Defines each figure as a constant, and a list of them all.
macro_rules! figures {
    ($list:ident: $type:ty; $($id:ident = $name:literal, $heading:literal, $show:ident, $of:expr;)+) => {
        $(pub const $id: $type = Figure { name: $name, heading: $heading, of: $of, show: $show };)+
        pub const $list: [&$type; [$($name),+].len()] = [$(&$id),+];
    };
}

figures! {
    OVERALL: Overall;
    METRIC = "the load's metric", "METRIC", significant, |period| period.metric;
    ALL_WAITING = "tasks waiting for locks", "WAITING", hundredths, |period| {
        let is_watched = period.watches(Scope::Kernel) || period.watches(Scope::User);
        is_watched.then(|| period.waiting(sum(period.locks.iter().map(Lock::wait_ns))))
    };
    COMBINED_SHARE = "sections combined", "COMBINED", fine_percent, |period| {
        period.delegation().and_then(|queue| queue.share(queue.combined))
    };
    HANDOVER = "handover cost", "HANDOVER", duration, |period| period.timed_handovers().mean_ns();
    RON_HANDOVER = "kernel RON's handover cost", "RON", duration, |period| {
        period.handovers.as_ref()?.timed.mean_ns()
    };
    MODELLED_HANDOVER = "kernel RON's modelled cost", "MODELLED", duration, |period| {
        period.handovers.as_ref()?.in_ring_order.mean_ns()
    };
    HIT_RATE = "BTC hit rate", "BTC HITS", fine_percent, |period| {
        period.bypass.as_ref()?.total.hit_rate()
    };
    SHOOTDOWNS = "shootdowns received/s", "SHOOTDOWNS/S", rate, |period| {
        Some(period.per_s(period.shootdowns?))
    };
    AVOIDED = "flushes avoided/s", "AVOIDED/S", rate, |period| {
        Some(period.per_s(period.abis.as_ref()?.avoided.total()))
    };
    CPU_USE = "CPU use", "CPU", percent, |period| period.activity.as_ref()?.busy_share();
    RUNNABLE = "runnable tasks", "RUNNABLE", tenths, |period| {
        period.activity.as_ref().and_then(|it| it.on_average(it.runnable_us))
    };
    SWITCHES = "context switches/s", "SWITCHES/S", rate, |period| {
        period.activity.as_ref().and_then(|it| Some(it.on_average(it.context_switches)? * 1e6))
    };
    THROTTLED = "quota periods throttled", "THROTTLED", percent, |period| {
        period.activity.as_ref()?.throttled_share()
    };
}

figures! {
    OF_A_LOCK: OfALock;
    WAITING = "tasks waiting", "WAITING", hundredths, |lock, period| {
        Some(period.waiting(lock.waits.as_ref()?.total_ns))
    };
    WAITS = "waits/s", "WAITS/S", rate, |lock, period| {
        Some(period.per_s(lock.waits.as_ref()?.count))
    };
    MEAN_WAIT = "mean wait", "MEAN", duration, |lock, _| lock.waits.as_ref()?.mean_ns();
    P99_WAIT = "p99 wait", "P99", duration, |lock, _| lock.waits.as_ref()?.quantile_ns(0.99);
    DEPTH = "queue depth", "DEPTH", tenths, |lock, _| lock.waits.as_ref().and_then(Waits::mean_depth);
}

figures! {
    OF_A_QUEUE: OfALock;
    HANDOVERS = "handovers/s", "TURNS/S", rate, |lock, period| {
        Some(period.per_s(lock.queue.as_ref()?.handovers))
    };
    COMBINED = "combined", "COMBINED", fine_percent, |lock, _| {
        let queue = lock.queue.as_ref()?;
        queue.share(queue.combined).filter(|_| lock.policy.delegates())
    };
    MEAN_BATCH = "mean batch", "BATCH", tenths, |lock, _| {
        lock.queue.as_ref().and_then(QueueCounters::mean_batch)
    };
    FALLBACKS = "fallbacks/s", "FALLBACK/S", rate, |lock, period| {
        Some(period.per_s(lock.queue.as_ref()?.fallbacks.total()))
    };
    PARKS = "parks/s", "PARKS/S", rate, |lock, period| Some(period.per_s(lock.queue.as_ref()?.parks));
    COST = "handover cost", "COST", duration, |lock, _| lock.timed_handovers().mean_ns();
}

#[cfg(test)]
mod tests {
    use locktune_core::sample::Total;

    use super::*;
    use crate::monitor::examples::{bare, busy};

    #[test]
    fn a_steady_load_has_the_same_figures_over_any_span() {
        let (one, mut sum) = (busy(1), Total::default());
        (1..=4).for_each(|second| sum.add(&busy(second)));
        let sum = sum.finish();
        assert_eq!((sum.seconds, sum.end_s, sum.locks.len()), (4.0, 4.0, one.locks.len()));
        for figure in OVERALL {
            assert!((figure.of)(&one).is_some(), "{}", figure.name);
            assert_eq!((figure.of)(&sum), (figure.of)(&one), "{}", figure.name);
        }
        for (figure, (a, b)) in OF_A_LOCK.iter().zip(one.locks.iter().zip(&sum.locks)) {
            assert_eq!((figure.of)(a, &one), (figure.of)(b, &sum), "{}", figure.name);
        }
    }

    #[test]
    fn a_source_is_missing_from_a_sum_only_if_it_always_was() {
        let mut sum = Total::default();
        sum.add(&bare(1));
        assert_eq!(sum.so_far().unavailable, bare(1).unavailable);
        sum.add(&busy(2));
        sum.add(&bare(3));
        assert!(sum.so_far().unavailable.is_empty() && sum.so_far().bypass.is_some());
    }
}
