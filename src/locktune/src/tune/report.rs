// SPDX-License-Identifier: MIT
//! The results of a run of `tune`, and the plan of its winners.

use std::time::Duration;

use locktune_core::lock::Scope;
use locktune_core::plan::{LockPlan, Plan, Trial};
use locktune_core::profile::Origin;
use locktune_core::statistics::precise;

use super::ab_test::{AbTest, FEWEST_ROUNDS, Variant, Verdict};
use super::candidates::{self, Candidate};

/// A run that is just long enough on average decides only half of the time, so advice allows more.
const BUDGET_MARGIN: f64 = 2.0;

pub struct Report {
    pub origin: Origin,
    /// The name of the quantity that the gains are measured in.
    pub measure: &'static str,
    /// The plan that the candidates came from.
    pub source: Plan,
    /// The service that was tuned, if it was named as one.
    pub unit: Option<String>,
    /// Sentences that say what could not be seen or tried.
    pub blind_spots: Vec<String>,
    pub candidates: Vec<Candidate>,
    /// The candidates that were not tried, each with the reason.
    pub skipped: Vec<(Candidate, String)>,
    /// The results of the trials, or `None` if there was nothing to try.
    pub ab_test: Option<AbTest>,
    pub elapsed: Duration,
    pub interrupted: bool,
}

impl Report {
    fn trial(&self, variant: &Variant) -> Option<Trial> {
        Some(Trial {
            origin: self.origin,
            gain: precise(variant.gains.mean()?),
            interval: variant.gains.interval()?.map(precise),
            rounds: variant.gains.rounds(),
        })
    }

    fn claim(&self, Trial { origin, gain, interval: [low, high], rounds }: Trial) -> String {
        let measure = self.measure;
        format!("{gain:.2}x in {measure} ({origin}; {low:.2} to {high:.2}, from {rounds} rounds)")
    }

    /// Sums up the result and the blind spots in a few sentences.
    pub fn conclusion(&self) -> String {
        [&[self.result()], &self.blind_spots[..]].concat().join(" ")
    }

    fn result(&self) -> String {
        let Some(ab_test) = &self.ab_test else {
            let why = match (self.source.locks.first(), &self.source.summary) {
                _ if !self.skipped.is_empty() => "No candidate can be tried here.".into(),
                (Some(LockPlan { name, reason: Some(reason), .. }), summary) => {
                    let summary = summary.iter().map(|summary| format!(" {summary}"));
                    format!(
                        "The first lock, {name}, stays stock: {reason}.{}",
                        String::from_iter(summary)
                    )
                }
                (_, Some(summary)) => summary.clone(),
                _ => "The plan tunes nothing.".into(),
            };
            return format!("There was nothing to try. {why}");
        };
        let together =
            ab_test.together.as_ref().filter(|together| together.verdict == Verdict::Won);
        let whole = together.or(ab_test.winners().next()).and_then(|whole| self.trial(whole));
        let (won, tried) = (ab_test.winners().count(), ab_test.singles.len());
        let undecided =
            ab_test.singles.iter().filter(|one| one.verdict == Verdict::Undecided).count();
        let result = match whole {
            Some(whole) => format!("{won} of {tried} candidates won: {}.", self.claim(whole)),
            None => format!("0 of {tried} candidates won, so everything stays stock."),
        };
        match undecided {
            0 => result,
            _ => format!("{result} Undecided: {undecided}; {}.", self.budget_advice(ab_test)),
        }
    }

    /// Says what budget would decide the best of the undecided candidates.
    fn budget_advice(&self, ab_test: &AbTest) -> String {
        match ab_test.nearest_decision() {
            Some((best, factor)) => format!(
                "at this noise, --budget {:.0} should decide {}, now at {:.2}x",
                (self.elapsed.as_secs_f64() * factor * BUDGET_MARGIN).ceil(),
                self.candidates[best.candidates[0]],
                best.gains.mean().unwrap_or(1.0)
            ),
            None if ab_test.singles.iter().all(|one| one.gains.rounds() < 2) => format!(
                "a verdict takes at least {FEWEST_ROUNDS} rounds, so try --budget {:.0}",
                (self.elapsed.as_secs_f64() * FEWEST_ROUNDS as f64 * BUDGET_MARGIN).ceil()
            ),
            None => "their gains are too near --min-gain for any budget to decide".into(),
        }
    }

    /// Makes a plan of the winners, each with its measured gain.
    pub fn plan(&self) -> Plan {
        let winners = self.ab_test.iter().flat_map(AbTest::winners).filter_map(|winner| {
            let (candidate, trial) = (&self.candidates[winner.candidates[0]], self.trial(winner)?);
            Some(candidate.clone().with_result(trial, self.claim(trial)))
        });
        let mut plan = candidates::plan_of(&self.source, winners);
        for lock in plan.locks.iter_mut().filter(|lock| lock.scope == Scope::User) {
            lock.unit = self.unit.clone().or(lock.unit.take());
        }
        Plan { summary: Some(self.conclusion()), ..plan }
    }
}
