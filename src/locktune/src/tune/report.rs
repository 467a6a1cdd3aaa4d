// SPDX-License-Identifier: MIT
//! What the trials showed, and the plan of the winners.

use std::time::Duration;

use locktune_core::plan::{LockPlan, Plan, Trial};
use locktune_core::profile::Origin;
use locktune_core::statistics::precise;

use super::candidates::{self, Candidate};
use super::race::{Entrant, Race, Verdict};

pub struct Report {
    pub origin: Origin,
    /// What a gain is a gain in.
    pub measure: &'static str,
    /// Where the candidates came from.
    pub source: Plan,
    /// What could not be seen or tried, as sentences.
    pub blind_spots: Vec<String>,
    pub candidates: Vec<Candidate>,
    /// Each with the reason.
    pub skipped: Vec<(Candidate, String)>,
    /// `None` if there was nothing to try.
    pub race: Option<Race>,
    pub elapsed: Duration,
    pub interrupted: bool,
}

impl Report {
    fn trial(&self, entrant: &Entrant) -> Option<Trial> {
        Some(Trial {
            origin: self.origin,
            gain: precise(entrant.gains.mean()?),
            interval: entrant.gains.interval()?.map(precise),
            rounds: entrant.gains.rounds(),
        })
    }

    fn claim(&self, Trial { origin, gain, interval: [low, high], rounds }: Trial) -> String {
        let measure = self.measure;
        format!("{gain:.2}x in {measure} ({origin}; {low:.2} to {high:.2}, from {rounds} rounds)")
    }

    pub fn conclusion(&self) -> String {
        [&[self.result()], &self.blind_spots[..]].concat().join(" ")
    }

    fn result(&self) -> String {
        let Some(race) = &self.race else {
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
        let together = race.together.as_ref().filter(|together| together.verdict == Verdict::Won);
        let whole = together.or(race.winners().next()).and_then(|whole| self.trial(whole));
        let (won, tried) = (race.winners().count(), race.singles.len());
        let undecided = race.singles.iter().filter(|one| one.verdict == Verdict::Undecided).count();
        let result = match whole {
            Some(whole) => format!("{won} of {tried} candidates won: {}.", self.claim(whole)),
            None => format!("0 of {tried} candidates won, so everything stays stock."),
        };
        match undecided {
            0 => result,
            _ => format!(
                "{result} Undecided: {undecided}; a larger --budget can find a smaller gain."
            ),
        }
    }

    pub fn plan(&self) -> Plan {
        let winners = self.race.iter().flat_map(Race::winners).filter_map(|winner| {
            let (candidate, trial) = (&self.candidates[winner.candidates[0]], self.trial(winner)?);
            Some(candidate.clone().with_result(trial, self.claim(trial)))
        });
        Plan { summary: Some(self.conclusion()), ..candidates::plan_of(&self.source, winners) }
    }
}
