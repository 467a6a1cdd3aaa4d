// SPDX-License-Identifier: MIT
//! Tests of the latency probe's real schedule and sampler, on modelled machines with a fake clock.

use std::time::Duration;

use locktune_core::cpu::CpuId;
use locktune_core::order::matrix::pairs;
use locktune_core::profile::Latency;
use locktune_system::files;
use locktune_system::probe::latency::sampling::{self, Estimate, ROUND_TRIPS};
use locktune_system::probe::latency::{self, Bench, DEFAULT_BUDGET, Pair};

/// The modelled time to start one thread of a round and to hear from it. It is charged for each
/// thread in turn.
const WAKE_UP: Duration = Duration::from_micros(20);

/// The pair, the time and the concurrency of one sample.
struct Moment {
    pair: Pair,
    clock: Duration,
    pairs_running: usize,
}

struct Model<F> {
    ns: F,
    clock: Duration,
    noise: fastrand::Rng,
}

impl<F: Fn(&Moment) -> Option<f64>> Bench for Model<F> {
    fn measure(&mut self, pairs: &[Pair], slice: Duration) -> Vec<Option<Estimate>> {
        let mut longest = Duration::ZERO;
        let mut measure = |&pair| {
            let ns = (self.ns)(&Moment { pair, clock: self.clock, pairs_running: pairs.len() });
            let mut spent = Duration::ZERO;
            let estimate = sampling::estimate(slice, |_| {
                let noisy = ns? * (0.9 + 0.2 * self.noise.f64());
                let time = Duration::from_secs_f64(noisy * f64::from(2 * ROUND_TRIPS) / 1e9);
                // The warm-up is not timed, but takes time.
                spent += time.mul_f64(1.1);
                Some(time)
            });
            longest = longest.max(spent);
            estimate
        };
        let estimates = pairs.iter().map(&mut measure).collect();
        self.clock += longest + WAKE_UP * 2 * pairs.len() as u32;
        estimates
    }

    fn sleep(&mut self, time: Duration) {
        self.clock += time;
    }

    fn elapsed(&self) -> Duration {
        self.clock
    }
}

/// Probes a modelled machine, and returns the result with the progress that was last shown.
fn probe_until_done(size: u32, ns: impl Fn(&Moment) -> Option<f64>) -> (Latency, f64) {
    let cpus: Vec<_> = (0..size).map(CpuId).collect();
    let mut model = Model { ns, clock: Duration::ZERO, noise: fastrand::Rng::with_seed(1) };
    let mut shown = 0.0;
    let found = latency::measure(&cpus, &mut model, DEFAULT_BUDGET, &mut |share| {
        assert!((shown..=1.0).contains(&share), "progress went from {shown} to {share}");
        shown = share;
    });
    (found, shown)
}

fn probe(size: u32, ns: impl Fn(&Moment) -> Option<f64>) -> Latency {
    let (found, shown) = probe_until_done(size, ns);
    assert!(size < 2 || shown > 0.5);
    found
}

fn assert_recovers_in_ten_seconds(size: usize, ns: impl Fn(usize, usize) -> f64) {
    let found = probe(size as u32, |at| Some(ns(at.pair.0, at.pair.1)));
    let worst_error = pairs(size)
        .map(|(i, j)| (found.matrix_ns[j][i].unwrap() / ns(i, j) - 1.0).abs())
        .fold(0.0, f64::max);
    let seconds = found.elapsed_s.unwrap();
    println!(
        "modelled: {size} CPUs in {seconds} s, {} passes, worst error {:.1}%",
        found.passes,
        100.0 * worst_error
    );
    assert!(seconds < 10.0 && worst_error < 0.1 && found.stable && !found.is_disturbed());
}

#[test]
fn a_slow_256_cpu_machine_fits_in_ten_modelled_seconds() {
    assert_recovers_in_ten_seconds(256, |i, j| if i / 16 == j / 16 { 40.0 } else { 900.0 });
}

#[test]
fn a_dual_epyc_7742_fits_in_ten_modelled_seconds() {
    let Some(path) =
        crate::public_data("latency/nviennot/dual-amd-epyc-7742-64-core-processor.csv")
    else {
        return;
    };
    let matrix = files::read(&path, 8, crate::matrix_in).unwrap();
    assert_recovers_in_ten_seconds(256, |i, j| matrix.ns(i, j));
}

#[test]
fn vcpus_that_float_for_a_moment_are_unstable() {
    let away = Duration::from_millis(1400)..Duration::from_millis(1900);
    assert!(!probe(2, |at| Some(if away.contains(&at.clock) { 130.0 } else { 30.0 })).stable);
    assert!(probe(2, |_| Some(30.0)).stable);
}

#[test]
fn pairs_that_slow_each_other_are_noticed() {
    assert!(probe(16, |at| Some(50.0 + 5.0 * at.pairs_running as f64)).is_disturbed());
}

#[test]
fn a_failed_pair_is_retried_alone_and_otherwise_left_null() {
    let found = probe(6, |at| {
        (at.pair != (3, 1) && (at.pair != (4, 2) || at.pairs_running == 1)).then_some(50.0)
    });
    assert_eq!((found.matrix_ns[1][3], found.matrix_ns[2][4].is_some()), (None, true));
    assert_eq!(found.matrix().unwrap().failed_pairs(), 1);
}

#[test]
fn a_machine_that_crawls_is_given_up_a_minute_after_the_budget() {
    // Each round takes about a second, and there would be 510 of them.
    let found = probe_until_done(256, |_| Some(300_000.0)).0;
    assert!((68.0..70.0).contains(&found.elapsed_s.unwrap()), "{:?}", found.elapsed_s);
    assert!(!found.stable && found.matrix().unwrap().failed_pairs() > 0);
}

#[test]
fn a_lost_cpu_leaves_a_whole_matrix_of_the_others() {
    let found = probe(4, |at| (at.pair.0 != 2 && at.pair.1 != 2).then_some(50.0));
    let rest = found.clone().without(&[CpuId(2)].into());
    assert_eq!(rest.cpus, [0, 1, 3].map(CpuId));
    assert_eq!((rest.matrix().unwrap().failed_pairs(), rest.stable), (0, true));
    assert_eq!(rest.matrix_ns[2][1], found.matrix_ns[3][1]);
}

#[test]
fn a_quota_that_cannot_pay_for_the_pairs_is_refused_at_once() {
    let is_affordable =
        |(size, cpus)| latency::check_affordable(size, cpus, DEFAULT_BUDGET).is_ok();
    let machines = [(256, Some(0.1)), (256, Some(2.0)), (16, Some(0.1)), (8192, None)];
    assert_eq!(machines.map(is_affordable), [false, true, true, true]);
}

#[test]
fn one_cpu_needs_no_time() {
    let found = probe(1, |_| unreachable!());
    assert_eq!((found.matrix_ns, found.elapsed_s), (vec![vec![Some(0.0)]], Some(0.0)));
}
