// SPDX-License-Identifier: MIT
//! Reports whether ABIS's direct TLB insertion is in effect, and if not, why not.

use anyhow::Result;

use super::{FOLDER, is_outdated};
use crate::machine::Sysroot;

/// Reads the state of direct insertion: `on`, `partly` if some CPUs may still insert, or the
/// kernel's word for why no CPU does.
pub fn state(root: &Sysroot) -> Result<String> {
    let word = root.read(format!("{FOLDER}/insertion"))?;
    // An outdated kernel reports the worst CPU's self-test, but lets the other CPUs keep inserting.
    let is_partial = is_outdated(root) && ["not_kept", "unsafe"].contains(&&*word);
    Ok(if is_partial { "partly".into() } else { word })
}

/// Explains why the kernel refuses direct insertion, given a word from [`state`].
pub fn cause(state: &str) -> &str {
    match state {
        "pti" => "PTI gives user mode another PCID",
        "paravirt" => "the hypervisor does the remote TLB flushes",
        "not_kept" => "the TLB did not keep the self-test's entry, as without PCID",
        "unsafe" | "unsupported" => "a CPU failed its self-test",
        other => other,
    }
}

/// Describes a word from [`state`] for the output of `locktune status`.
pub fn describe(state: &str) -> String {
    match state {
        "on" | "off" => state.into(),
        "partly" => "still on for any CPU that passed its self-test, although one failed".into(),
        refusal => format!("off: {}", cause(refusal)),
    }
}
