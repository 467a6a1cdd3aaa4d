// SPDX-License-Identifier: MIT
//! The two sides of the comparison: a few periods that were set aside, and those since the last change.

use std::collections::VecDeque;
use std::rc::Rc;

use locktune_core::sample::{Period, Total};

pub const MARK: &str = "baseline";
const PERIODS: usize = 5;

#[derive(Default)]
pub struct Baseline {
    /// The latest periods in which nothing was changed.
    steady: VecDeque<Rc<Period>>,
    pub before: Option<Period>,
    pub after: Option<Total>,
}

impl Baseline {
    pub fn receive(&mut self, period: &Rc<Period>) {
        // A period with a change in it belongs to neither side.
        if period.marks.iter().any(|mark| mark != MARK) {
            return self.forget_the_latest();
        }
        if self.steady.len() == PERIODS {
            self.steady.pop_front();
        }
        self.steady.push_back(period.clone());
        if self.before.is_some() {
            self.after.get_or_insert_default().add(period);
        }
    }

    pub fn forget_the_latest(&mut self) {
        self.steady.clear();
        self.after = None;
    }

    /// Returns false if there is nothing yet to set it from.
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
