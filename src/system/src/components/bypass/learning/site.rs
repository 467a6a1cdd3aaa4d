// SPDX-License-Identifier: MIT
//! Decides when a syscall site is translated, and when it is retired because too few of its paths
//! are hits. The caller supplies the time.

use std::time::{Duration, Instant};

use locktune_translate::abi::{Cause, SiteReport};

/// The number of calls within [`HEAT_WINDOW`] that makes a site worth translating.
const HOT: u64 = 100;
const HEAT_WINDOW: Duration = Duration::from_secs(1);
/// The fewest paths in a trial, which is the period over which an active site's hit rate is judged.
/// A trial also lasts at least [`TRIAL_TIME`].
const TRIAL_PATHS: u64 = 256;
const TRIAL_TIME: Duration = Duration::from_millis(500);
/// The number of bad trials in a row that retires a site. A single bad trial may be just a burst of
/// page faults or signals.
const BAD_TRIALS: u32 = 2;
/// How long a site stays retired the first time. The time doubles with each further retirement.
const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const MAX_BACKOFF_DOUBLINGS: u32 = 6;

/// The counts of the translated paths that began at a site, by outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub paths: u64,
    pub hits: u64,
    /// The number of misses that more translation could turn into hits.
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
    /// The site is not translated. `heat` is its number of calls in the current window.
    Cold { heat: u64 },
    /// The site is translated. `start` is its tally at the start of the current trial.
    Active { start: Tally, bad_trials: u32 },
    /// The site is not translated, and is ignored until its back-off time has passed.
    Retired,
}

/// The service's view of one syscall site: cold, active or retired.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    state: State,
    /// The start of the current heat window, trial or back-off, depending on `state`.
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

    /// Updates the site from the module's latest report. `learned` is the time at which the
    /// process's translation last grew.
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
            State::Retired if elapsed >= self.backoff() => self.enter(State::Cold { heat: 0 }, now),
            State::Retired => {}
        }
    }

    pub fn retire(&mut self, now: Instant) {
        if self.is_active() {
            self.retirements += 1;
            self.enter(State::Retired, now);
        }
    }

    /// Makes an active site cold. Its translation was dropped, so it has to become hot again.
    pub fn cool(&mut self, now: Instant) {
        if self.is_active() {
            self.enter(State::Cold { heat: 0 }, now);
        }
    }

    fn backoff(&self) -> Duration {
        FIRST_BACKOFF * (1 << MAX_BACKOFF_DOUBLINGS.min(self.retirements - 1))
    }

    fn enter(&mut self, state: State, now: Instant) {
        (self.state, self.since) = (state, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixture {
        site: Site,
        report: SiteReport,
        learned: Instant,
        now: Instant,
    }

    impl Fixture {
        fn new() -> Self {
            let now = Instant::now();
            Self { site: Site::new(now), report: SiteReport::default(), learned: now, now }
        }

        fn hot() -> Self {
            let mut fixture = Self::new();
            fixture.calls(1, HOT);
            assert!(fixture.site.is_active());
            fixture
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
            let mut fixture = Fixture::new();
            (0..100).for_each(|_| fixture.calls(100, heat));
            assert_eq!(fixture.site.is_active(), is_active, "{heat}");
        }
    }

    #[test]
    fn a_site_that_mostly_misses_twice_running_backs_off_for_longer_each_time() {
        let mut fixture = Fixture::hot();
        for hits in [0, 600, 0, 500] {
            fixture.trial(hits, Cause::Fault, 500);
            assert!(fixture.site.is_active());
        }
        for backoff in [30_000, 60_000, 120_000] {
            (0..2).for_each(|_| fixture.trial(499, Cause::Fault, 501));
            fixture.calls(backoff - 1, HOT);
            assert!(fixture.site.is_retired());
            (0..2).for_each(|_| fixture.calls(1, HOT));
            assert!(fixture.site.is_active());
        }
    }

    #[test]
    fn misses_are_tolerated_only_while_they_are_being_learned_from() {
        let mut fixture = Fixture::hot();
        for _ in 0..10 {
            fixture.learned = fixture.now;
            fixture.trial(0, Cause::Target, 1000);
        }
        assert!(fixture.site.is_active());
        (0..2).for_each(|_| fixture.trial(0, Cause::Target, 1000));
        assert!(fixture.site.is_retired());
    }
}
