// SPDX-License-Identifier: MIT
//! The outputs of `locktune stat`: periods as text, JSON lines, CSV or metrics.

mod csv;
mod exposition;
mod listener;
mod readings;

use anyhow::Result;
use clap::ValueEnum;
use locktune_core::profile::Origin;
use locktune_core::sample::{Metadata, Period};
use serde::Serialize;

pub use self::exposition::{Dialect, Registry};
pub use self::listener::{Listener, address};
use crate::monitor::recording;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// The overall figures and the busiest locks
    Text,
    /// One object on a line for each sample
    Json,
    /// One row for each count in each sample
    Csv,
    /// The totals, once, at the end
    Openmetrics,
}

#[derive(Serialize)]
struct JsonLine<'a> {
    schema_version: u32,
    time: String,
    origin: Origin,
    #[serde(flatten)]
    period: &'a Period,
}

/// Formats successive periods for stdout. Only the first gets the CSV header, or the notes on
/// missing sources.
pub struct Stream<'a> {
    format: Format,
    metadata: &'a Metadata,
    has_begun: bool,
}

impl<'a> Stream<'a> {
    pub fn new(format: Format, metadata: &'a Metadata) -> Self {
        Self { format, metadata, has_begun: false }
    }

    /// Formats one period. For OpenMetrics the text is empty, since only the totals are printed.
    pub fn text(&mut self, period: &Period) -> Result<String> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let (time, origin) = (self.metadata.time_at(period.end_s), self.metadata.origin);
        Ok(match self.format {
            Format::Text => text::period(period, &format!("{time} ({origin})"), is_first),
            Format::Json => {
                let schema_version = recording::SCHEMA_VERSION;
                serde_json::to_string(&JsonLine { schema_version, time, origin, period })? + "\n"
            }
            Format::Csv => csv::rows(period, &time, is_first)?,
            Format::Openmetrics => String::new(),
        })
    }
}
