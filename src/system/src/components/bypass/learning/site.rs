// SPDX-License-Identifier: MIT
//! When a site is translated, and when it is given up. Time comes from the caller.

use std::time::{Duration, Instant};

use locktune_translate::abi::{Cause, SiteReport};

/// So many calls within [`HEAT_WINDOW`] make a site worth translating.
const HOT: u64 = 100;
const HEAT_WINDOW: Duration = Duration::from_secs(1);
/// A site is judged on at least this many paths, over at least this long.
const TRIAL_PATHS: u64 = 256;
const TRIAL_TIME: Duration = Duration::from_millis(500);
/// One bad trial may be a burst of page faults or signals.
const BAD_TRIALS: u32 = 2;
const FIRST_REST: Duration = Duration::from_secs(30);
const MAX_REST_DOUBLINGS: u32 = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub paths: u64,
    pub hits: u64,
    /// Misses that more translation could turn into hits.
    pub learnable: u64,
}

impl Tally {
    pub fn of(report: &SiteReport) -> Self {
        let exits = |cause: Cause| report.exits[cause as usize];
        Self {
            paths: report.hits + report.exits.iter().sum::<u64>(),
            hits: report.hits,
            learnable: exits(Cause::Untranslated) + exits(Cause::Target),
        }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            paths: self.paths.saturating_sub(earlier.paths),
            hits: self.hits.saturating_sub(earlier.hits),
            learnable: self.learnable.saturating_sub(earlier.learnable),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum State {
    Cold { heat: u64 },
    Active { start: Tally, bad_trials: u32 },
    Retired,
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    state: State,
    /// When the heat's window, the trial or the rest began.
    since: Instant,
    retirements: u32,
}

impl Site {
    pub fn new(now: Instant) -> Self {
        Self { state: State::Cold { heat: 0 }, since: now, retirements: 0 }
    }

    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Active { .. })
    }

    pub fn is_retired(&self) -> bool {
        matches!(self.state, State::Retired)
    }

    /// `learned` is when the process's translation last grew.
    pub fn observe(&mut self, report: &SiteReport, learned: Instant, now: Instant) {
        let (tally, elapsed) = (Tally::of(report), now - self.since);
        match self.state {
            State::Cold { heat } if heat + report.heat >= HOT => {
                self.enter(State::Active { start: tally, bad_trials: 0 }, now);
            }
            State::Cold { .. } if elapsed >= HEAT_WINDOW => {
                self.enter(State::Cold { heat: report.heat }, now);
            }
            State::Cold { heat } => self.state = State::Cold { heat: heat + report.heat },
            State::Active { start, bad_trials } => {
                let trial = tally.since(start);
                if trial.paths < TRIAL_PATHS || elapsed < TRIAL_TIME {
                    return;
                }
                let hoped_for = if learned >= self.since { trial.learnable } else { 0 };
                let is_bad = 2 * (trial.hits + hoped_for) < trial.paths;
                match if is_bad { bad_trials + 1 } else { 0 } {
                    BAD_TRIALS => self.retire(now),
                    bad_trials => self.enter(State::Active { start: tally, bad_trials }, now),
                }
            }
            State::Retired if elapsed >= self.rest() => self.enter(State::Cold { heat: 0 }, now),
            State::Retired => {}
        }
    }

    pub fn retire(&mut self, now: Instant) {
        if self.is_active() {
            self.retirements += 1;
            self.enter(State::Retired, now);
        }
    }

    /// Its code has gone, so it has to show again that it is hot.
    pub fn cool(&mut self, now: Instant) {
        if self.is_active() {
            self.enter(State::Cold { heat: 0 }, now);
        }
    }

    fn rest(&self) -> Duration {
        FIRST_REST * (1 << MAX_REST_DOUBLINGS.min(self.retirements - 1))
    }

    fn enter(&mut self, state: State, now: Instant) {
        (self.state, self.since) = (state, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Life {
        site: Site,
        report: SiteReport,
        learned: Instant,
        now: Instant,
    }

    impl Life {
        fn new() -> Self {
            let now = Instant::now();
            Self { site: Site::new(now), report: SiteReport::default(), learned: now, now }
        }

        fn hot() -> Self {
            let mut life = Self::new();
            life.calls(1, HOT);
            assert!(life.site.is_active());
            life
        }

        fn calls(&mut self, milliseconds: u64, heat: u64) {
            self.now += Duration::from_millis(milliseconds);
            self.site.observe(&SiteReport { heat, ..self.report }, self.learned, self.now);
        }

        fn trial(&mut self, hits: u64, cause: Cause, misses: u64) {
            self.report.hits += hits;
            self.report.exits[cause as usize] += misses;
            self.calls(500, 0);
        }
    }

    #[test]
    fn only_a_busy_site_is_translated() {
        for (heat, is_active) in [(8, false), (11, true)] {
            let mut life = Life::new();
            (0..100).for_each(|_| life.calls(100, heat));
            assert_eq!(life.site.is_active(), is_active, "{heat}");
        }
    }

    #[test]
    fn a_site_that_mostly_misses_twice_running_rests_for_longer_each_time() {
        let mut life = Life::hot();
        for hits in [0, 600, 0, 500] {
            life.trial(hits, Cause::Fault, 500);
            assert!(life.site.is_active());
        }
        for rest in [30_000, 60_000, 120_000] {
            (0..2).for_each(|_| life.trial(499, Cause::Fault, 501));
            life.calls(rest - 1, HOT);
            assert!(life.site.is_retired());
            (0..2).for_each(|_| life.calls(1, HOT));
            assert!(life.site.is_active());
        }
    }

    #[test]
    fn misses_are_forgiven_only_while_they_are_being_learned_from() {
        let mut life = Life::hot();
        for _ in 0..10 {
            life.learned = life.now;
            life.trial(0, Cause::Target, 1000);
        }
        assert!(life.site.is_active());
        (0..2).for_each(|_| life.trial(0, Cause::Target, 1000));
        assert!(life.site.is_retired());
    }
}
