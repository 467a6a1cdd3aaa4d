// SPDX-License-Identifier: MIT
//! Addition of counters. A recording or a program can report any number, so sums saturate.

use std::collections::BTreeMap;

/// A set of counters to which another set of the same type can be added.
pub trait Merge {
    fn merge(&mut self, other: &Self);
}

impl Merge for u64 {
    fn merge(&mut self, other: &Self) {
        *self = self.saturating_add(*other);
    }
}

impl<const N: usize> Merge for [u64; N] {
    fn merge(&mut self, other: &Self) {
        self.iter_mut().zip(other).for_each(|(ours, theirs)| ours.merge(theirs));
    }
}

impl<T: Merge + Clone> Merge for Option<T> {
    fn merge(&mut self, other: &Self) {
        match (self.as_mut(), other) {
            (Some(ours), Some(theirs)) => ours.merge(theirs),
            (None, _) => self.clone_from(other),
            (_, None) => {}
        }
    }
}

impl<K: Ord + Clone, V: Merge + Clone> Merge for BTreeMap<K, V> {
    fn merge(&mut self, other: &Self) {
        for (key, theirs) in other {
            match self.get_mut(key) {
                Some(ours) => ours.merge(theirs),
                None => drop(self.insert(key.clone(), theirs.clone())),
            }
        }
    }
}

/// Implements [`Merge`] by merging the named fields.
macro_rules! merge_fields {
    ($type:ty: $($field:tt)+) => {
        impl $crate::counters::merge::Merge for $type {
            fn merge(&mut self, other: &Self) {
                $($crate::counters::merge::Merge::merge(&mut self.$field, &other.$field);)+
            }
        }
    };
}
pub(crate) use merge_fields;

/// Returns the saturating sum of `counts`.
pub fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}
