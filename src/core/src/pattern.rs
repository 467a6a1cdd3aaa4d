// SPDX-License-Identifier: MIT
//! The name patterns of the knowledge files in `profiles/`.

use serde::Deserialize;
use wildmatch::WildMatch;

/// A list of patterns, in which `*` stands for any text.
#[derive(Debug, Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub struct Patterns(Vec<WildMatch>);

impl From<Vec<String>> for Patterns {
    fn from(patterns: Vec<String>) -> Self {
        Self(patterns.iter().map(|pattern| WildMatch::new(pattern)).collect())
    }
}

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether one of `names` matches. An empty list of patterns sets no condition, and so admits
    /// anything.
    pub fn admits<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        self.is_empty() || names.into_iter().any(|name| self.matches(name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
