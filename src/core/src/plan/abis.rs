// SPDX-License-Identifier: MIT
//! The `[abis]` table of a plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Trial;

/// The fix for a kernel that has no ABIS.
pub const HOW_TO_GET: &str = "run locktune build --abis, install its packages and boot that kernel";

/// Skipping TLB shootdowns, which takes a kernel from `locktune build --abis`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Abis {
    /// False if it is left out.
    pub enabled: bool,
    pub processes: Processes,
    /// Also use direct TLB insertion, which has not run on real hardware. False if it is left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub insertion: bool,
    pub reason: Option<String>,
    pub trial: Option<Trial>,
}

impl Abis {
    /// What the kernel is told, or `None` if ABIS stays off.
    pub fn config(&self) -> Option<Config> {
        self.enabled.then_some(Config { processes: self.processes, insertion: self.insertion })
    }
}

/// Which processes have ABIS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Processes {
    /// Except those that `switch --abis off` names.
    #[default]
    All,
    /// Only those that `switch --abis on` names.
    Chosen,
}

/// Everything that a plan asks of ABIS while it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub processes: Processes,
    /// Whether a CPU inserts the page that it has faulted in into its own TLB.
    pub insertion: bool,
}
