// SPDX-License-Identifier: MIT
//! Runs rounds of trials until each candidate has won or lost, or the time is up.
//!
//! A round tries stock and the remaining candidates once, in random order, and a candidate is only
//! ever compared with the stock trial of its own round. The intervals hold however earlier results
//! decide who takes part.

use anyhow::{Result, bail};

use super::gains::Gains;

/// The chance that any interval of a run misses the truth. The candidates share it equally.
const RISK: f64 = 0.05;
/// The part of the time after which several winners are tried together.
const TIME_FOR_SINGLES: f64 = 0.75;
/// A candidate that is as good as stock may never be decided, and would use up the time. So while
/// any looks promising, the others take part only in every so many rounds.
const FULL_ROUND_EVERY: usize = 5;
/// One slow trial can be the machine's doing.
const TAIL_STRIKES: usize = 2;

pub enum Outcome {
    /// The score is positive, and more is better.
    Scored {
        score: f64,
        tail: Option<f64>,
    },
    Failed(String),
    /// The time is up, or the user has interrupted.
    Stopped,
}

/// Where trials take place.
pub trait Track {
    /// One trial with these candidates in force; with none, it is stock.
    fn trial(&mut self, candidates: &[usize]) -> Outcome;
    /// The share of the time budget that is gone.
    fn spent(&self) -> f64;
}

#[derive(Clone, Copy)]
pub struct Terms {
    /// The smallest ratio that is worth a change.
    pub min_gain: f64,
    pub tail_limit: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Undecided,
    Won,
    NoGain,
    Slower,
    /// Another policy for the same lock did better.
    Outdone,
    /// It won, but not together with a greater winner.
    NotTogether,
    OverTailLimit,
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct Entrant {
    pub candidates: Vec<usize>,
    pub gains: Gains,
    pub verdict: Verdict,
    pub worst_tail: Option<f64>,
    tail_strikes: usize,
    /// Those begun. Only stock, which is in every one, counts them.
    rounds: usize,
}

impl Entrant {
    fn new(candidates: Vec<usize>, risk: f64) -> Self {
        let (gains, verdict) = (Gains::new(risk), Verdict::Undecided);
        Self { candidates, gains, verdict, worst_tail: None, tail_strikes: 0, rounds: 0 }
    }

    fn is_running(&self) -> bool {
        self.verdict == Verdict::Undecided
    }

    fn gain(&self) -> f64 {
        self.gains.mean().unwrap_or(1.0)
    }

    fn is_promising(&self, terms: Terms) -> bool {
        let has_had_its_chance = self.is_running() && self.gains.interval().is_some();
        has_had_its_chance && self.gains.looks_good() && self.gain() >= terms.min_gain
    }

    fn is_ahead(&self, terms: Terms) -> bool {
        let is_proved = self.gains.interval().is_some_and(|[low, _]| low > 1.0);
        matches!(self.verdict, Verdict::Undecided | Verdict::Won)
            && is_proved
            && self.gain() >= terms.min_gain
    }

    fn note_tail(&mut self, tail: Option<f64>, terms: Terms) {
        self.worst_tail = self.worst_tail.into_iter().chain(tail).reduce(f64::max);
        self.tail_strikes +=
            usize::from(tail.zip(terms.tail_limit).is_some_and(|(tail, limit)| tail > limit));
        if self.tail_strikes >= TAIL_STRIKES {
            self.verdict = Verdict::OverTailLimit;
        }
    }

    fn judge(&mut self, terms: Terms) {
        let Some([low, high]) = self.gains.interval().filter(|_| self.is_running()) else { return };
        if high < terms.min_gain {
            self.verdict = if high < 1.0 { Verdict::Slower } else { Verdict::NoGain };
        } else if self.is_ahead(terms) && low * low >= self.gain() {
            // Half of the gain is certain. An earlier stop would say next to nothing of its size.
            self.verdict = Verdict::Won;
        }
    }
}

pub struct Race {
    /// Its verdict says only whether stock, too, was over the tail limit.
    pub stock: Entrant,
    /// One for each candidate.
    pub singles: Vec<Entrant>,
    /// All the winners at once, if there were several.
    pub together: Option<Entrant>,
}

/// Returns false once no more can be run. A round that is cut short counts for nothing.
fn round(
    track: &mut impl Track,
    stock: &mut Entrant,
    entrants: &mut [Entrant],
    terms: Terms,
    random: &mut fastrand::Rng,
) -> Result<bool> {
    stock.rounds += 1;
    let is_full = stock.rounds.is_multiple_of(FULL_ROUND_EVERY)
        || !entrants.iter().any(|entrant| entrant.is_promising(terms));
    let running = (entrants.iter_mut())
        .filter(|entrant| entrant.is_running() && (is_full || entrant.is_promising(terms)));
    let mut order: Vec<_> = running.chain([stock]).collect();
    if order.len() == 1 {
        return Ok(false);
    }
    random.shuffle(&mut order);

    let (mut scores, mut stock_score) = (Vec::new(), f64::NAN);
    for entrant in order {
        let is_stock = entrant.candidates.is_empty();
        match track.trial(&entrant.candidates) {
            Outcome::Stopped => return Ok(false),
            Outcome::Failed(why) if is_stock => bail!("a trial with nothing tuned failed: {why}"),
            Outcome::Failed(why) => entrant.verdict = Verdict::Failed(why),
            Outcome::Scored { score, tail } => {
                entrant.note_tail(tail, terms);
                if is_stock { stock_score = score } else { scores.push((entrant, score)) }
            }
        }
    }
    for (entrant, score) in scores {
        entrant.gains.add(score / stock_score);
        entrant.judge(terms);
    }
    Ok(true)
}

impl Race {
    /// Candidates with equal `targets` are rivals, of which only one can win.
    pub fn run<T: Eq>(
        track: &mut impl Track,
        targets: &[T],
        terms: Terms,
        random: &mut fastrand::Rng,
    ) -> Result<Self> {
        let single = |index| Entrant::new(vec![index], RISK / targets.len() as f64);
        let singles = (0..targets.len()).map(single).collect();
        let mut race = Self { stock: Entrant::new(Vec::new(), RISK), singles, together: None };

        while round(track, &mut race.stock, &mut race.singles, terms, random)? {
            race.retire_the_outdone(targets);
            let ahead = (race.singles.iter().zip(targets)).filter(|(one, _)| one.is_ahead(terms));
            let ahead: Vec<_> = ahead.map(|(_, target)| target).collect();
            if track.spent() > TIME_FOR_SINGLES && ahead.iter().any(|&target| target != ahead[0]) {
                break;
            }
        }
        for entrant in race.singles.iter_mut().filter(|entrant| entrant.is_ahead(terms)) {
            entrant.verdict = Verdict::Won;
        }
        race.retire_the_outdone(targets);
        if race.winners().count() > 1 {
            race.try_together(track, terms, random)?;
        }
        Ok(race)
    }

    pub fn winners(&self) -> impl Iterator<Item = &Entrant> {
        self.singles.iter().filter(|entrant| entrant.verdict == Verdict::Won)
    }

    fn retire_the_outdone<T: Eq>(&mut self, targets: &[T]) {
        for index in 0..targets.len() {
            let own = &self.singles[index];
            let outdoes = |rival: &Entrant| {
                let other = rival.candidates[0];
                other != index && targets[other] == targets[index] && rival.gain() >= own.gain()
            };
            if matches!(own.verdict, Verdict::Undecided | Verdict::Won)
                && self.winners().any(outdoes)
            {
                self.singles[index].verdict = Verdict::Outdone;
            }
        }
    }

    /// Gains need not add up, so a plan that has not been tried whole keeps only its best part.
    fn try_together(
        &mut self,
        track: &mut impl Track,
        terms: Terms,
        random: &mut fastrand::Rng,
    ) -> Result<()> {
        let all = self.winners().map(|winner| winner.candidates[0]).collect();
        let mut field = [Entrant::new(all, RISK)];
        while round(track, &mut self.stock, &mut field, terms, random)? {}
        let [mut together] = field;

        let Some(best) = self.winners().max_by(|a, b| a.gain().total_cmp(&b.gain())).cloned()
        else {
            return Ok(());
        };
        let may_match = together.gains.interval().is_some_and(|[_, high]| high >= best.gain());
        if together.is_ahead(terms) {
            together.verdict = if may_match { Verdict::Won } else { Verdict::Outdone };
        }
        if together.verdict != Verdict::Won {
            for &index in together.candidates.iter().filter(|&&index| index != best.candidates[0]) {
                self.singles[index].verdict = Verdict::NotTogether;
            }
        }
        self.together = Some(together);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
