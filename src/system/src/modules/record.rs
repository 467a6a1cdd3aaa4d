// SPDX-License-Identifier: MIT
//! The lines of the modules' files in `/proc`: a kind, and then `key=value` fields.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use locktune_core::counters::causes::Causes;

pub struct Record<'a>(HashMap<&'a str, &'a str>);

/// Each line's kind and fields.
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

    /// A field such as `key=1,2`.
    pub fn list<T: FromStr>(&self, key: &str) -> Result<Vec<T>> {
        self.text(key)?.split(',').map(|text| Self::value(key, text)).collect()
    }

    /// A field such as `key=a:1,b:2`.
    pub fn nested(&self, key: &str) -> Result<Self> {
        Ok(Self::new(self.text(key)?, ',', ':'))
    }

    /// The same, where every value is a count.
    pub fn causes(&self, key: &str) -> Result<Causes> {
        let count = |(cause, text): (&str, _)| Ok((cause.into(), Self::value(cause, text)?));
        self.nested(key)?.0.into_iter().map(count).collect::<Result<_>>().map(Causes)
    }
}
