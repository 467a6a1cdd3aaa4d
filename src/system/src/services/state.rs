// SPDX-License-Identifier: MIT
//! Whether each service that has a drop-in runs with its policies.

use std::fmt;

use anyhow::Result;
use rustix::process::geteuid;
use serde::Serialize;

use super::{drop_in, stored};
use crate::components::pthread::programs::Program;
use crate::components::pthread::service_environment::{self as environment, Prepared};
use crate::machine::Sysroot;
use crate::machine::selection::Cgroup;

#[derive(Debug, Serialize)]
pub struct ServiceStatus {
    pub unit: String,
    #[serde(flatten)]
    pub state: State,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "state", content = "reason", rename_all = "snake_case")]
pub enum State {
    Tuned,
    Stopped,
    /// It was started before it had the drop-in.
    AwaitsRestart,
    /// It has stock locks, for this reason.
    Stock(String),
    /// Only root can see a service's segment.
    Unknown,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tuned => f.write_str("runs with its policies"),
            Self::Stopped => f.write_str("is not running, and gets its policies when it starts"),
            Self::AwaitsRestart => f.write_str("gets its policies when you restart it"),
            Self::Stock(why) => write!(f, "has stock locks: {why}"),
            Self::Unknown => f.write_str("has a plan; only root can see whether that is in force"),
        }
    }
}

fn state_of(root: &Sysroot, unit: &str, programs: &[Program]) -> State {
    let is_running =
        || Cgroup::of_unit(root, unit).is_ok_and(|it| it.oldest_member(root).is_some());
    match environment::read(root, unit) {
        _ if !drop_in::is_lasting(root, unit) => {
            State::Stock("its drop-in is gone; run locktune apply --persist again".into())
        }
        _ if programs.iter().any(|it| it.unit.as_deref() == Some(unit) && it.attached > 0) => {
            State::Tuned
        }
        _ if !is_running() => State::Stopped,
        _ if !geteuid().is_root() => State::Unknown,
        None => State::AwaitsRestart,
        Some(Prepared::Stock(why)) => State::Stock(why),
        Some(Prepared::Library(_)) => {
            State::Stock(format!("it has not loaded the library; see journalctl -u {unit}"))
        }
    }
}

/// Returns the state of each service that has a stored plan. `programs` are those that are running.
pub fn all(root: &Sysroot, programs: &[Program]) -> Result<Vec<ServiceStatus>> {
    let status = |unit: String| ServiceStatus { state: state_of(root, &unit, programs), unit };
    Ok(stored(root)?.into_iter().map(|kept| status(kept.unit)).collect())
}
