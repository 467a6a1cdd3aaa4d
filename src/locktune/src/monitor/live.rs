// SPDX-License-Identifier: MIT
//! Samples the running machine at intervals, and turns each two successive samples into a period.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use locktune_core::order::Matrix;
use locktune_core::plan::Choice;
use locktune_core::sample::period::{Abis, MAX_SENDERS};
use locktune_core::sample::{LockId, Period, Source, Tuning};
use locktune_system::components::abis::counters::ranked;
use locktune_system::machine::Machine;
use locktune_system::machine::selection::Selection;
use locktune_system::trace::Route;

use super::handovers::{self, Expectation};
use super::metric::Metric;
use super::sampler::{NO_RON, Sample, Sampler};
use super::{Available, bypass, kernel_locks, marks, observed, user_locks};

const NO_PROGRAMS: &str =
    "No program has been started with locktune run, which counts and tunes its pthread locks.";
/// The seconds for which a lock stays listed after its last wait, so that rows do not flicker.
const LINGER_S: f64 = 60.0;

/// The choices to show beside those of the applied plan.
#[derive(Default)]
pub struct Choices {
    /// Those of `--plan`, which take precedence.
    pub given: Vec<Choice>,
    /// Those that follow from the latest profile, for the locks that the applied plan leaves out.
    pub latest: Vec<Choice>,
}

/// Turns samples into periods.
#[derive(Default)]
pub(super) struct PeriodBuilder {
    expectation: Option<Expectation>,
    choices: Choices,
    tuning: Rc<Tuning>,
    last_active_s: HashMap<LockId, f64>,
}

/// Returns a source's value, or records in `period` why the source is unavailable.
fn keep<T>(period: &mut Period, source: Source, found: Result<T, impl ToString>) -> Option<T> {
    found.map_err(|why| period.unavailable.insert(source, why.to_string())).ok()
}

fn both<'a, T>(before: &'a Available<T>, after: &'a Available<T>) -> Result<[&'a T; 2], &'a str> {
    let now = after.as_ref().map_err(String::as_str)?;
    Ok([before.as_ref().map_err(String::as_str)?, now])
}

impl PeriodBuilder {
    pub fn new(matrix: Option<Matrix>, choices: Choices) -> Self {
        Self { expectation: matrix.map(Expectation::new), choices, ..Self::default() }
    }

    pub fn between(&mut self, before: &Sample, after: &Sample) -> Period {
        let mut period = Period {
            end_s: after.time.as_micros() as f64 / 1e6,
            seconds: after.time.saturating_sub(before.time).as_micros().max(1) as f64 / 1e6,
            marks: marks::between(before, after),
            tuning: self.tuning(after),
            ..Period::default()
        };
        self.count_locks(&mut period, before, after);

        let bypass = after.bypass.as_ref().map_err(String::clone);
        let bypass = bypass.and_then(|now| bypass::between(before.bypass.as_ref().ok(), now));
        period.bypass = keep(&mut period, Source::Bypass, bypass);
        let shootdowns =
            both(&before.shootdowns, &after.shootdowns).map(|[old, now]| now.since(old));
        period.shootdowns = keep(&mut period, Source::Shootdowns, shootdowns);
        let senders = after.senders.as_ref().map(|all| all[..all.len().min(MAX_SENDERS)].to_vec());
        period.senders = keep(&mut period, Source::Senders, senders);
        let abis = both(&before.abis, &after.abis).map(|[old, now]| Abis {
            avoided: ranked(&now.avoided_by_reason, &old.avoided_by_reason).into_iter().collect(),
            sent: ranked(&now.sent_by_reason, &old.sent_by_reason).into_iter().collect(),
        });
        period.abis = keep(&mut period, Source::Abis, abis);
        period.activity = keep(&mut period, Source::Activity, after.activity.clone());
        period.metric = after.metric.clone().and_then(|it| keep(&mut period, Source::Metric, it));
        period
    }

    fn tuning(&mut self, sample: &Sample) -> Rc<Tuning> {
        let now = Tuning {
            ring: sample.module.as_ref().map(|module| module.order.clone()).unwrap_or_default(),
            choices: [&self.choices.given[..], &sample.choices, &self.choices.latest].concat(),
        };
        if *self.tuning != now {
            self.expectation.iter_mut().for_each(|expectation| expectation.follow(&now.ring));
            self.tuning = Rc::new(now);
        }
        self.tuning.clone()
    }

    fn count_locks(&mut self, period: &mut Period, before: &Sample, after: &Sample) {
        let traced = keep(period, Source::KernelLocks, both(&before.contention, &after.contention));
        period.lost_lock_events = traced.map(|[old, now]| now.lost.saturating_sub(old.lost));
        let grown =
            after.module.as_ref().map(|now| kernel_locks::growth(before.module.as_ref().ok(), now));
        period.locks = kernel_locks::between(traced, grown.as_ref().map_or(&[], |of| &of.locks));
        let handovers = grown.map_err(String::as_str).and_then(|grown| {
            handovers::of(&period.locks, &grown, self.expectation.as_ref()).ok_or(NO_RON)
        });
        period.handovers = keep(period, Source::Handovers, handovers);

        keep(period, Source::Programs, after.programs.first().ok_or(NO_PROGRAMS));
        period.locks.extend(user_locks::between(&before.programs, &after.programs));
        if let Some(seen) = keep(period, Source::Futexes, after.observed.as_ref()) {
            observed::add(period, seen, &after.programs);
        }

        let active = period.locks.iter().filter(|lock| !lock.is_quiet());
        self.last_active_s.extend(active.map(|lock| (lock.id.clone(), period.end_s)));
        self.last_active_s.retain(|_, last| period.end_s - *last < LINGER_S);
        period.locks.retain(|lock| self.last_active_s.contains_key(&lock.id));
        period.rank_locks();
    }
}

/// A source of periods from the running machine.
pub struct Live {
    sampler: Sampler,
    builder: PeriodBuilder,
    previous: Sample,
    interval: Duration,
    due: Instant,
}

impl Live {
    /// Takes the first sample, of the selected processes or else of the whole machine.
    pub fn start(
        machine: &Machine,
        selection: Option<Selection>,
        route: Route,
        metric: Option<Metric>,
        interval: Duration,
        matrix: Option<Matrix>,
        choices: Choices,
    ) -> Self {
        let mut sampler = Sampler::start(machine, selection, route, metric);
        let (previous, builder) = (sampler.sample(), PeriodBuilder::new(matrix, choices));
        Self { sampler, builder, previous, interval, due: Instant::now() + interval }
    }

    /// Returns the time until the current period is due to end.
    pub fn time_left(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Takes a sample now, whether or not one is due, and returns the period that it ends.
    pub fn take(&mut self) -> Period {
        let sample = self.sampler.sample();
        // The next sample is at least half an interval away, so that a stall is not followed by a
        // burst of brief periods.
        self.due = (self.due + self.interval).max(Instant::now() + self.interval / 2);
        let period = self.builder.between(&self.previous, &sample);
        self.previous = sample;
        period
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::examples::{bare, busy, sample};
    use crate::monitor::figures::OVERALL;

    #[test]
    fn totals_become_rates_and_the_model_follows_the_queue_depth() {
        let period = busy(5);
        let hot = &period.locks[0];
        let depth = hot.waits.as_ref().unwrap().mean_depth();
        assert_eq!((period.waiting(hot.wait_ns()), depth), (3.6, Some(7.0)));
        let handovers = period.handovers.unwrap();
        assert_eq!((handovers.count, handovers.timed.mean_ns()), (500_000, Some(42.0)));
        // All seven others wait, so the ring crosses sockets twice in eight steps, and arrival
        // order four times in seven.
        let modelled = [handovers.in_ring_order, handovers.in_arrival_order];
        assert_eq!(modelled.map(|cost| cost.mean_ns()), [Some(40.0), Some(65.71)]);
        assert_eq!((handovers.pairs[0].latency_ns, period.shootdowns), (Some(100.0), Some(1500)));
    }

    #[test]
    fn a_missing_source_has_a_reason_and_no_figure() {
        let period = bare(1);
        assert!(Source::ALL.iter().all(|&source| !period.has(source)));
        assert!(OVERALL.iter().all(|figure| (figure.of)(&period).is_none()));
    }

    #[test]
    fn a_stock_lock_that_has_gone_quiet_stays_for_a_minute() {
        let mut builder = PeriodBuilder::default();
        let later = |second| Sample { time: Duration::from_secs(second), ..sample(2) };
        let samples = [sample(1), sample(2), later(61), later(62)];
        let listed = samples.windows(2).map(|pair| {
            let period = builder.between(&pair[0], &pair[1]);
            period.locks.iter().any(|lock| lock.id.name.starts_with("evil"))
        });
        assert_eq!(listed.collect::<Vec<_>>(), [true, true, false]);
    }
}
