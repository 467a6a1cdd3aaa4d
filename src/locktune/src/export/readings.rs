// SPDX-License-Identifier: MIT
//! Flattens a period into a list of named values, for CSV and for metrics.

use locktune_core::counters::causes::Causes;
use locktune_core::sample::{Lock, Period, Source};

use crate::monitor::figures;

/// A metric's name, help text and type.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
    /// Whether the metric is a counter, whose readings add up from period to period. Otherwise it
    /// is a gauge, which has only the latest reading.
    pub is_counter: bool,
}

pub type Labels = Vec<(&'static str, String)>;

/// One value of one metric in one period.
pub struct Reading<'a> {
    pub family: &'static Family,
    pub labels: Labels,
    /// The lock that the value belongs to. Its policy and `pid` are not among the labels, because a
    /// series must not restart when they change.
    pub lock: Option<&'a Lock>,
    pub pid: Option<u32>,
    pub value: f64,
}

macro_rules! families {
    ($is_counter:literal; $($id:ident $name:literal $help:literal)+) => {
        $(const $id: &Family = &Family { name: $name, help: $help, is_counter: $is_counter };)+
    };
}

families! { true;
    WATCHED "watched_seconds" "Time that the other counters cover."
    WAITS "lock_waits" "Acquisitions that had to wait."
    WAITED "lock_wait_seconds" "Time spent waiting. Its rate is the mean number of waiting tasks."
    HANDOVERS "lock_handovers" "Acquisitions that came through a policy's queue."
    COMBINED "lock_combined" "Critical sections that another thread ran."
    BATCHES "lock_batches" "Batches of combined sections."
    PARKS "lock_parks" "Waits in a policy's queue that slept."
    FALLBACKS "lock_fallbacks" "Waits that were left to the stock lock."
    TIMED "lock_timed_handovers" "Handovers that were timed."
    TIMED_COST "lock_timed_handover_seconds" "What the timed handovers took."
    LOST "lost_lock_events" "Kernel waits that the tracer could not record."
    HITS "bypass_hits" "System calls that translated code made."
    MISSES "bypass_misses" "Calls after which the program had to return to user mode."
    CHAINS "bypass_chains" "Runs of at least one hit."
    EXITS "bypass_exits" "Misses, by cause."
    SHOOTDOWNS "tlb_shootdowns" "Shootdowns that the machine's CPUs received."
    REQUESTS "tlb_requests" "Requests for a shootdown. One can reach many CPUs."
    AVOIDED "abis_avoided" "Flushes that ABIS avoided."
    SWITCHES "context_switches" "Context switches on the whole machine."
    SENT "abis_sent" "Flushes that ABIS had to send."
}

families! { false;
    AVAILABLE "source_available" "Whether this source gives figures."
    POLICY "lock_policy" "The number of tuned locks of this name that have this policy in force."
    MODELLED "modelled_handover_seconds" "What the latency matrix predicts for one of RON's handovers."
    CPU_USE "cpu_busy_ratio" "The share of the machine's CPU time that was used."
    RUNNABLE "runnable_tasks" "Tasks that were running or ready to."
    THROTTLED "cpu_throttled_ratio" "The share of its quota's periods in which the most throttled busy cgroup was stopped."
    METRIC "load_metric" "What --metric printed, or its rate."
    CACHE "bypass_cache_bytes" "Translated code in the kernel."
}

struct Collector<'a> {
    readings: Vec<Reading<'a>>,
    /// The lock, and with `pid` the process, that the next readings belong to.
    lock: Option<&'a Lock>,
    pid: Option<u32>,
}

impl<'a> Collector<'a> {
    fn add(&mut self, family: &'static Family, labels: &[(&'static str, &str)], value: f64) {
        let of_lock = self.lock.into_iter().flat_map(|Lock { id, .. }| {
            [
                ("scope", id.scope.to_string()),
                ("lock", id.name.clone()),
                ("kind", id.kind.to_string()),
            ]
        });
        let labels = of_lock.chain(labels.iter().map(|&(key, text)| (key, text.into()))).collect();
        self.readings.push(Reading { family, labels, lock: self.lock, pid: self.pid, value });
    }

    fn counts<const N: usize>(&mut self, counts: [(&'static Family, u64); N]) {
        counts.into_iter().for_each(|(family, count)| self.add(family, &[], count as f64));
    }

    fn causes(&mut self, family: &'static Family, causes: &Causes) {
        for (cause, count) in causes.occurred() {
            self.add(family, &[("cause", cause)], count as f64);
        }
    }

    fn lock(&mut self, lock: &'a Lock) {
        (self.lock, self.pid) = (Some(lock), lock.id.pid);
        if let Some(waits) = &lock.waits {
            self.counts([(WAITS, waits.count)]);
            self.add(WAITED, &[], waits.total_ns as f64 / 1e9);
        }
        if let Some(queue) = &lock.queue {
            self.add(POLICY, &[("policy", &lock.policy.to_string())], 1.0);
            self.counts([(HANDOVERS, queue.handovers), (COMBINED, queue.combined)]);
            self.counts([(BATCHES, queue.batch_count()), (PARKS, queue.parks)]);
            self.causes(FALLBACKS, &queue.fallbacks);
        }
        let timed = lock.timed_handovers();
        if timed.samples > 0 {
            self.counts([(TIMED, timed.samples)]);
            self.add(TIMED_COST, &[], timed.total_ns as f64 / 1e9);
        }
        (self.lock, self.pid) = (None, None);
    }
}

/// Returns a period's readings. An unknown figure has none, and within a family the busiest come
/// first.
pub fn of(period: &Period) -> Vec<Reading<'_>> {
    let mut collector = Collector { readings: Vec::new(), lock: None, pid: None };
    collector.add(WATCHED, &[], period.seconds);
    for source in Source::ALL {
        collector.add(
            AVAILABLE,
            &[("source", &source.to_string())],
            u8::from(period.has(source)).into(),
        );
    }
    period.locks.iter().for_each(|lock| collector.lock(lock));
    for (family, count) in [(LOST, period.lost_events()), (SHOOTDOWNS, period.shootdowns)] {
        count.into_iter().for_each(|count| collector.counts([(family, count)]));
    }
    if let Some(ns) = period.handovers.as_ref().and_then(|all| all.in_ring_order.mean_ns()) {
        collector.add(MODELLED, &[], ns / 1e9);
    }
    if let Some(activity) = &period.activity {
        collector.counts([(SWITCHES, activity.context_switches)]);
    }
    for (family, figure) in [
        (CPU_USE, &figures::CPU_USE),
        (RUNNABLE, &figures::RUNNABLE),
        (THROTTLED, &figures::THROTTLED),
        (METRIC, &figures::METRIC),
    ] {
        (figure.of)(period).into_iter().for_each(|value| collector.add(family, &[], value));
    }
    if let Some(bypass) = &period.bypass {
        let total = &bypass.total;
        collector.counts([(HITS, total.hits), (MISSES, total.misses), (CHAINS, total.chains)]);
        collector.counts([(CACHE, bypass.cache_bytes)]);
        collector.causes(EXITS, &total.exits);
    }
    if let Some(abis) = &period.abis {
        collector.causes(AVOIDED, &abis.avoided);
        collector.causes(SENT, &abis.sent);
    }
    for sender in period.senders.iter().flatten() {
        collector.pid = Some(sender.pid);
        let labels = [("process", &*sender.process), ("cause", &sender.cause)];
        collector.add(REQUESTS, &labels, sender.requests as f64);
    }
    collector.readings
}

#[cfg(test)]
mod tests {
    use regex_lite::Regex;

    use crate::export::{Dialect, Registry};
    use crate::monitor::examples::busy;

    #[test]
    fn the_dashboard_and_the_alerts_name_only_metrics_that_exist() {
        let mut registry = Registry::new(50);
        registry.add(&busy(1));
        let exported = registry.text(Dialect::Prometheus);
        let queries = [
            include_str!("../../../../packaging/monitoring/alerts.yml"),
            include_str!("../../../../packaging/monitoring/grafana-dashboard.json"),
        ];
        for name in Regex::new(r"locktune_\w+").unwrap().find_iter(&queries.concat()) {
            assert!(exported.contains(&format!("# TYPE {} ", name.as_str())), "{}", name.as_str());
        }
    }
}
