// SPDX-License-Identifier: MIT
//! The filtering, sorting and selection of the table of locks.

use locktune_core::sample::{Lock, LockId, Period};

use crate::monitor::figures::OF_A_LOCK;

/// The sort column that stands for the lock's name. The others are indices into [`OF_A_LOCK`].
pub const BY_NAME: usize = OF_A_LOCK.len();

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
}

fn matches(lock: &Lock, words: &[String]) -> bool {
    let LockId { scope, name, kind, .. } = &lock.id;
    let text =
        || format!("{name} {scope} {kind} {} {}", lock.policy, lock.id.owner()).to_lowercase();
    words.is_empty()
        || Some(text()).is_some_and(|text| words.iter().all(|word| text.contains(word)))
}

impl LockList {
    /// Filters and sorts the period's locks into `rows`, and puts the cursor on the followed lock.
    pub fn arrange(&mut self, period: &Period, only_tuned: bool) {
        let words: Vec<_> = self.filter.split_whitespace().map(str::to_lowercase).collect();
        let value = |lock| OF_A_LOCK.get(self.sort).and_then(|figure| (figure.of)(lock, period));
        let mut rows: Vec<_> = (period.locks.iter().zip(0..))
            .filter(|(lock, _)| (lock.queue.is_some() || !only_tuned) && matches(lock, &words))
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
