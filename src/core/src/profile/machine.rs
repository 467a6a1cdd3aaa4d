// SPDX-License-Identifier: MIT
//! What a profile says of the machine that was probed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    /// The kernel's release, as from `uname -r`.
    pub kernel: String,
    /// The kernel's version, as from `uname -v`, which names the source that Debian built it from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_version: Option<String>,
    /// The CPU architecture, such as `x86_64` or `aarch64`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub architecture: Option<String>,
    pub cpu_model: Option<String>,
    /// The topology in words.
    pub description: String,
    /// The online CPUs, such as `0-63`.
    pub online: String,
    /// A fingerprint of the topology.
    pub topology: String,
    /// The number of NUMA nodes that have CPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    pub virtual_machine: bool,
    pub spinlock: SpinlockMode,
    /// In a guest, the share of the CPU time that it asked for during the probe and that the host
    /// kept. A host that does not report this shows as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stolen_share: Option<f64>,
    /// For each lock, the audited functions whose machine code was cleared for delegation. They are
    /// checked only on a kernel whose source the audit did not read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cleared_functions: BTreeMap<String, Vec<String>>,
    /// Why this kernel can have neither CST nor TCLocks, if a reason was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_ron: Option<String>,
    /// Why this kernel cannot have TCLocks even where its code is cleared, if a reason was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_delegation: Option<String>,
    /// Why this kernel cannot have Userspace Bypass, if a reason was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_bypass: Option<String>,
    /// Whether this kernel has ABIS, from patches that are not outdated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abis: Option<bool>,
}

/// What a contended kernel spinlock does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SpinlockMode {
    /// Waiters queue and spin, as on bare metal or in a guest with dedicated CPUs.
    Native,
    /// Waiters halt, or race by test-and-set, as in a guest that expects to lose its CPUs.
    Paravirtual,
}
