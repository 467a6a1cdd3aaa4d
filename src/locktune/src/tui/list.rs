// SPDX-License-Identifier: MIT
//! The filtering, sorting and selection of the table of locks.

use std::collections::HashMap;

use locktune_core::lock::Scope;
use locktune_core::sample::{Lock, LockId, Period};

use super::action::View;
use crate::monitor::figures::OF_A_LOCK;

/// The sort column that stands for the lock's name. The others are indices into [`OF_A_LOCK`].
pub const BY_NAME: usize = OF_A_LOCK.len();
/// A lock that keeps fewer tasks waiting than this would show as 0.00.
const IDLE_WAITING: f64 = 0.005;
/// The seconds for which a lock stays in the Overview after it has gone idle, so that rows do not flicker.
const LINGER_S: f64 = 10.0;

#[derive(Default)]
pub struct LockList {
    pub sort: usize,
    pub is_reversed: bool,
    pub filter: String,
    /// The listed locks in display order, as indices into the period's locks.
    pub rows: Vec<usize>,
    pub cursor: usize,
    /// The lock that the cursor follows as rows move. Without one, the cursor stays on the first
    /// row.
    pub followed: Option<LockId>,
    /// The number of idle locks that `rows` leaves out.
    pub folded: usize,
    /// When each lock that is not folded away was last busy, in seconds.
    last_busy_s: HashMap<LockId, f64>,
}

fn matches(lock: &Lock, words: &[String]) -> bool {
    let LockId { scope, name, kind, .. } = &lock.id;
    let text =
        || format!("{name} {scope} {kind} {} {}", lock.policy, lock.id.owner()).to_lowercase();
    words.is_empty()
        || Some(text()).is_some_and(|text| words.iter().all(|word| text.contains(word)))
}

/// Whether a lock is known to keep nobody waiting. A tuned kernel lock always counts as busy, since
/// its policy may be the cause.
fn is_idle(lock: &Lock, period: &Period) -> bool {
    let is_tuned = lock.id.scope == Scope::Kernel && lock.queue.is_some();
    !is_tuned
        && lock.waits.as_ref().is_some_and(|waits| period.waiting(waits.total_ns) < IDLE_WAITING)
}

impl LockList {
    /// Filters and sorts the period's locks into `rows`, and puts the cursor on the followed lock.
    pub fn arrange(&mut self, period: &Period, view: View) {
        let busy = period.locks.iter().filter(|lock| !is_idle(lock, period));
        self.last_busy_s.extend(busy.map(|lock| (lock.id.clone(), period.end_s)));
        self.last_busy_s.retain(|_, last| (0.0..LINGER_S).contains(&(period.end_s - *last)));
        let folds = view == View::Overview && self.filter.is_empty();
        let is_folded = |Lock { id, .. }: &Lock| {
            folds && !self.last_busy_s.contains_key(id) && Some(id) != self.followed.as_ref()
        };
        self.folded = period.locks.iter().filter(|lock| is_folded(lock)).count();

        let words: Vec<_> = self.filter.split_whitespace().map(str::to_lowercase).collect();
        let value = |lock| OF_A_LOCK.get(self.sort).and_then(|figure| (figure.of)(lock, period));
        let mut rows: Vec<_> = (period.locks.iter().zip(0..))
            .filter(|(lock, _)| lock.queue.is_some() || view != View::Batches)
            .filter(|(lock, _)| !is_folded(lock) && matches(lock, &words))
            .map(|(lock, index)| (value(lock), &lock.id, index))
            .collect();
        rows.sort_by(|a, b| {
            let [first, second] = [a.0, b.0].map(Option::unwrap_or_default);
            let order = second.total_cmp(&first).then_with(|| a.1.name.cmp(&b.1.name));
            // A lock whose figure is unknown comes last in either direction.
            (b.0.is_some().cmp(&a.0.is_some())).then(if self.is_reversed {
                order.reverse()
            } else {
                order
            })
        });
        let found = rows.iter().position(|row| Some(row.1) == self.followed.as_ref());
        self.cursor = found.unwrap_or(0);
        self.rows = rows.into_iter().map(|row| row.2).collect();
    }

    pub fn selected<'a>(&self, period: &'a Period) -> Option<&'a Lock> {
        period.locks.get(*self.rows.get(self.cursor)?)
    }

    pub fn select(&mut self, row: usize, period: &Period) {
        self.cursor = row.min(self.rows.len().saturating_sub(1));
        self.followed = self.selected(period).map(|lock| lock.id.clone());
    }

    /// Sets the sort column. Choosing the same column again reverses the order.
    pub fn sort_by(&mut self, column: usize) {
        self.is_reversed = column == self.sort && !self.is_reversed;
        (self.sort, self.followed) = (column, None);
    }
}
