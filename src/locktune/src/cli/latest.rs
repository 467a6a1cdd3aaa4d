// SPDX-License-Identifier: MIT
//! How the commands fall back on this machine's latest profile when they are given no file.

use anyhow::Result;
use locktune_system::latest::Latest;
use locktune_system::machine::Machine;

use super::output::{note, warn};

/// Returns the profile for a command that cannot do without, and says which it is.
pub fn require(machine: &Machine) -> Result<Latest> {
    let latest = Latest::require(machine)?;
    note(&format!("Using the latest profile, {}.", latest.describe()));
    Ok(latest)
}

/// Returns the profile for a command that can do without. One that cannot be used gets a warning.
pub fn find(machine: &Machine) -> Option<Latest> {
    Latest::read(machine).inspect_err(|error| warn(&format!("{error:#}"))).ok()?
}
