// SPDX-License-Identifier: MIT
//! What the lock module's policies need of a machine.

use locktune_core::kernel::{no_tclocks, only_ron};
use locktune_core::profile::SpinlockMode;

use crate::check::Check;
use crate::machine::Machine;
use crate::machine::kernel::Kernel;
use crate::modules::build;

/// Checks that the kernel shows its addresses, which are needed to resolve lock names.
pub fn addresses(kernel: &Kernel) -> Check {
    Check::new("kernel addresses", "lock names").fails_if(
        kernel.hides_addresses,
        "kptr_restrict=2 hides the kernel's addresses, even from root",
        "sysctl kernel.kptr_restrict=1",
    )
}

/// Notes whether the kernel's spinlocks are paravirtual. Policies can have them either way.
pub fn queued_spinlocks(kernel: &Kernel) -> Check {
    let note = (kernel.spinlock == SpinlockMode::Paravirtual).then_some(
        "they are paravirtual, so they return to stock if the host takes time from this guest",
    );
    Check { note, ..Check::new("queued spinlocks", "ron and tclock on kernel spinlocks") }
}

/// Checks that the kernel's build options allow CST and TCLocks. Unknown options pass here, because
/// the check for the module's file then fails.
pub fn cst_and_tclocks(machine: &Machine) -> Check {
    let obstacle = build::options(machine).as_deref().and_then(only_ron);
    Check::new("kernel CST and TCLocks", "cst and tclock in the kernel").fails_if(
        obstacle.is_some(),
        obstacle.unwrap_or_default(),
        "boot a kernel that is not real-time; spinlocks can have RON without it",
    )
}

/// Returns what rules out delegation even where the kernel's code is cleared. Unknown build options
/// pass, because the module itself refuses what it was built without.
pub fn delegation_obstacle(machine: &Machine) -> Option<String> {
    build::options(machine).as_deref().and_then(no_tclocks).or_else(|| {
        let patch = machine.kernel().live_patches.into_iter().next()?;
        Some(format!("the live patch {patch} replaces kernel code, and the audit has not read it"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FakeMachine;

    #[test]
    fn cfi_and_live_patches_are_refused() {
        let release = "6.12.0-test";
        let refusal = |options, extra| {
            let options = &format!(
                "CONFIG_UNWINDER_ORC=y\nCONFIG_PREEMPT_COUNT=y\nCONFIG_UNINLINE_SPIN_UNLOCK=y\n{options}"
            );
            let machine = FakeMachine::with(&[
                ("proc/sys/kernel/osrelease", release),
                (&format!("lib/modules/{release}/build/Makefile"), ""),
                (&format!("lib/modules/{release}/build/include/config/auto.conf"), options),
                (extra, "1"),
            ]);
            delegation_obstacle(&machine)
        };
        assert_eq!(refusal("CONFIG_ARCH_SUPPORTS_CFI_CLANG=y", "unrelated"), None);
        assert!(refusal("CONFIG_CFI_CLANG=y", "unrelated").unwrap().contains("kCFI"));
        assert!(refusal("", "sys/kernel/livepatch/cve_1/enabled").unwrap().contains("patch cve_1"));
    }
}
