// SPDX-License-Identifier: MIT
//! Whether direct insertion is in effect, and why not.

use anyhow::Result;

use super::{FOLDER, is_outdated};
use crate::machine::Sysroot;

/// `on`, `partly`, or the kernel's word for why no CPU inserts.
pub fn state(root: &Sysroot) -> Result<String> {
    let word = root.read(format!("{FOLDER}/insertion"))?;
    // An outdated kernel gives the worst CPU's result, and lets the other CPUs go on.
    let is_partial = is_outdated(root) && ["not_kept", "unsafe"].contains(&&*word);
    Ok(if is_partial { "partly".into() } else { word })
}

/// Why the kernel refuses insertion, for one of its words.
pub fn cause(state: &str) -> &str {
    match state {
        "pti" => "PTI gives user mode another PCID",
        "paravirt" => "the hypervisor does the remote TLB flushes",
        "not_kept" => "the TLB did not keep the self-test's entry, as without PCID",
        "unsafe" | "unsupported" => "a CPU failed its self-test",
        other => other,
    }
}

/// The state as `status` gives it.
pub fn describe(state: &str) -> String {
    match state {
        "on" | "off" => state.into(),
        "partly" => "still on for any CPU that passed its self-test, although one failed".into(),
        refusal => format!("off: {}", cause(refusal)),
    }
}
