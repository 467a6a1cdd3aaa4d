// SPDX-License-Identifier: MIT
//! Parses the lines of the modules' files in `/proc`. Each has a kind, and then `key=value` fields.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use locktune_core::counters::causes::Causes;

/// The fields of one line, by key.
pub struct Record<'a>(HashMap<&'a str, &'a str>);

/// Splits `text` into lines, and returns the kind and fields of each.
pub fn lines(text: &str) -> impl Iterator<Item = (&str, Record<'_>)> {
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    lines.map(|(kind, fields)| (kind, Record::new(fields, ' ', '=')))
}

impl<'a> Record<'a> {
    fn new(fields: &'a str, between: char, within: char) -> Self {
        Self(fields.split(between).filter_map(|field| field.split_once(within)).collect())
    }

    pub fn text(&self, key: &str) -> Result<&'a str> {
        self.0.get(key).copied().with_context(|| format!("the module reports no {key}"))
    }

    fn value<T: FromStr>(key: &str, text: &str) -> Result<T> {
        text.parse().ok().with_context(|| format!("the module reports {text:?} for {key}"))
    }

    pub fn get<T: FromStr>(&self, key: &str) -> Result<T> {
        Self::value(key, self.text(key)?)
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        Ok(self.get::<u8>(key)? != 0)
    }

    /// Parses a field that is a list, such as `key=1,2`.
    pub fn list<T: FromStr>(&self, key: &str) -> Result<Vec<T>> {
        self.text(key)?.split(',').map(|text| Self::value(key, text)).collect()
    }

    /// Parses a field that has fields of its own, such as `key=a:1,b:2`.
    fn nested(&self, key: &str) -> Result<Self> {
        Ok(Self::new(self.text(key)?, ',', ':'))
    }

    /// Parses a field such as `key=a:1,b:2` into a count for each cause.
    pub fn causes(&self, key: &str) -> Result<Causes> {
        let count = |(cause, text): (&str, _)| Ok((cause.into(), Self::value(cause, text)?));
        self.nested(key)?.0.into_iter().map(count).collect::<Result<_>>().map(Causes)
    }
}
