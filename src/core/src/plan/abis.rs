// SPDX-License-Identifier: MIT
//! The `[abis]` table of a plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Trial;

/// The advice for a user whose kernel has no ABIS.
pub const HOW_TO_GET: &str = "run locktune build --abis, install its packages and boot that kernel";

/// The settings for ABIS, which skips TLB shootdowns. It needs a kernel from
/// `locktune build --abis`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Abis {
    /// Whether ABIS is switched on. The default is false.
    pub enabled: bool,
    pub processes: Processes,
    /// Whether to use direct TLB insertion too, which has not run on real hardware. The default is
    /// false.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub insertion: bool,
    /// Why ABIS is on or off. It is only for the reader.
    pub reason: Option<String>,
    pub trial: Option<Trial>,
}

impl Abis {
    /// Returns the configuration for the kernel, or `None` if ABIS stays off.
    pub fn config(&self) -> Option<Config> {
        self.enabled.then_some(Config { processes: self.processes, insertion: self.insertion })
    }
}

/// The processes that ABIS applies to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Processes {
    /// Every process, except those that `switch --abis off` names.
    #[default]
    All,
    /// Only the processes that `switch --abis on` names.
    Chosen,
}

/// Everything that a plan asks of ABIS while it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub processes: Processes,
    /// Whether a CPU inserts the page that it has faulted in into its own TLB.
    pub insertion: bool,
}
