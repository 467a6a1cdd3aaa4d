// SPDX-License-Identifier: MIT
//! The two sides of `top`'s comparison: a few periods that were saved as the baseline, and the
//! periods since the last change.

use std::collections::VecDeque;
use std::rc::Rc;

use locktune_core::sample::{Period, Total};

/// The mark that records when the baseline was set, so that a replay can set it too.
pub const MARK: &str = "baseline";
const PERIODS: usize = 5;

#[derive(Default)]
pub struct Baseline {
    /// The latest periods since the last change, from which the baseline is set.
    steady: VecDeque<Rc<Period>>,
    /// The baseline, summed into one period.
    pub before: Option<Period>,
    /// The sum of the periods since the baseline was set, or since the last change after that.
    pub after: Option<Total>,
}

impl Baseline {
    pub fn receive(&mut self, period: &Rc<Period>) {
        // A period with a change in it belongs to neither side.
        if period.marks.iter().any(|mark| mark != MARK) {
            return self.discard_recent();
        }
        if self.steady.len() == PERIODS {
            self.steady.pop_front();
        }
        self.steady.push_back(period.clone());
        if self.before.is_some() {
            self.after.get_or_insert_default().add(period);
        }
    }

    /// Discards the periods collected since the last change, and keeps the baseline.
    pub fn discard_recent(&mut self) {
        self.steady.clear();
        self.after = None;
    }

    /// Makes the latest unchanged periods the baseline. Returns false if there are none yet.
    pub fn set(&mut self) -> bool {
        if self.steady.is_empty() {
            return false;
        }
        let mut before = Total::default();
        self.steady.iter().for_each(|period| before.add(period));
        (self.before, self.after) = (Some(before.finish()), None);
        true
    }
}
