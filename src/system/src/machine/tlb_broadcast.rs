// SPDX-License-Identifier: MIT
//! Finds out whether this machine flushes other CPUs' TLBs by hardware broadcast.

use anyhow::Result;
use locktune_core::profile::Broadcast;

use super::{Sysroot, kernel};

/// A function that an x86 kernel has if it can use INVLPGB. Vendors backport that, so the kernel's
/// version would not tell.
const BROADCASTING_FUNCTION: &str = "mm_free_global_asid";

pub fn detect(root: &Sysroot) -> Result<Broadcast> {
    match kernel::has_broadcast_flush() {
        false => Ok(Broadcast::Absent),
        true if cfg!(target_arch = "x86_64") => use_by_kernel(root),
        true => Ok(Broadcast::Used),
    }
}

/// Any user may read the symbols' names.
fn use_by_kernel(root: &Sysroot) -> Result<Broadcast> {
    let symbols = root.read("proc/kallsyms")?;
    let is_used = symbols.split_whitespace().any(|word| word == BROADCASTING_FUNCTION);
    Ok(if is_used { Broadcast::Used } else { Broadcast::Unused })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    #[test]
    fn a_kernel_is_judged_by_its_code() {
        let judge = |symbols| use_by_kernel(&fake(&[("proc/kallsyms", symbols)]).1).unwrap();
        assert_eq!(judge("0 T flush_tlb_all\n0 T mm_free_global_asid\n"), Broadcast::Used);
        assert_eq!(judge("0 T flush_tlb_all\n"), Broadcast::Unused);
        assert!(use_by_kernel(&fake(&[]).1).is_err());
    }
}
