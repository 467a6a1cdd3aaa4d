// SPDX-License-Identifier: MIT
//! Event counts that are broken down by cause.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::merge::merge_fields;

/// The number of events for each cause, under the kernel's name for that cause.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Causes(pub BTreeMap<String, u64>);

merge_fields!(Causes: 0);

/// Leaves out the causes that did not occur.
impl<'a> FromIterator<(&'a str, u64)> for Causes {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(counts: I) -> Self {
        let occurred = counts.into_iter().filter(|&(_, count)| count > 0);
        Self(occurred.map(|(cause, count)| (cause.to_owned(), count)).collect())
    }
}

impl Causes {
    pub fn count(&self, cause: &str) -> u64 {
        self.0.get(cause).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.0.values().copied().fold(0, u64::saturating_add)
    }

    /// Returns the causes that occurred and their counts, most frequent first.
    pub fn occurred(&self) -> Vec<(&str, u64)> {
        let mut found: Vec<_> = self.0.iter().map(|(cause, &n)| (&**cause, n)).collect();
        found.retain(|&(_, count)| count > 0);
        found.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        found
    }

    /// Combines each count with the same cause's count in `other`, for example to subtract it.
    /// Causes that only `other` has are left out.
    pub fn zip_with(&self, other: &Self, join: fn(u64, u64) -> u64) -> Self {
        Self(
            self.0.iter().map(|(cause, &n)| (cause.clone(), join(n, other.count(cause)))).collect(),
        )
    }
}
