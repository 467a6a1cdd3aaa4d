// SPDX-License-Identifier: MIT
//! What the lock module's policies need of a machine.

use locktune_core::catalogue::clearance;
use locktune_core::kernel::{is_set, only_ron};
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

/// Checks that the kernel uses native queued spinlocks, and not paravirtual ones.
pub fn queued_spinlocks(kernel: &Kernel) -> Check {
    Check::new("queued spinlocks", "ron and tclock on kernel spinlocks").fails_if(
        kernel.spinlock == SpinlockMode::Paravirtual,
        "this guest uses paravirtual spinlocks, and a queue of spinners would stall behind any vCPU that the host preempts",
        "use bare metal, or a KVM guest with dedicated CPUs booted with nopvspin",
    )
}

/// Checks that the kernel's release and build options allow CST and TCLocks. Unknown options pass
/// here, because the check for the module's file then fails.
pub fn cst_and_tclocks(machine: &Machine) -> Check {
    let obstacle = only_ron(&machine.kernel().release, build::options(machine).as_deref());
    Check::new("kernel CST and TCLocks", "cst and tclock in the kernel").fails_if(
        obstacle.is_some(),
        obstacle.unwrap_or_default(),
        "boot a kernel such as Debian's 6.12; spinlocks can have RON without it",
    )
}

/// Checks that critical sections may be delegated on the running kernel.
pub fn kernel_delegation(machine: &Machine) -> Check {
    let refusal = delegation_refusal(machine);
    Check::new("kernel delegation", "tclock in the kernel").fails_if(
        refusal.is_some(),
        refusal.unwrap_or_default(),
        "use RON for spinlocks and CST for mutexes and rwsems, or boot an audited kernel",
    )
}

/// Returns why no critical section may be delegated on the running kernel, or `None` if they may.
pub fn delegation_refusal(machine: &Machine) -> Option<String> {
    let kernel = &machine.kernel();
    delegation_obstacle(kernel, build::options(machine).as_deref())
        .or_else(|| clearance::refusal_of_source(&kernel.release, &kernel.version))
}

/// Returns what rules out delegation even on a kernel whose source has been audited. Unknown build
/// `options` pass, because the module itself refuses a kernel with CFI.
pub fn delegation_obstacle(kernel: &Kernel, options: Option<&str>) -> Option<String> {
    // FineIBT implies this option.
    if options.is_some_and(|options| is_set(options, "CFI_CLANG")) {
        return Some(
            "TCLocks cannot switch stacks under kCFI or FineIBT (CONFIG_CFI_CLANG)".into(),
        );
    }
    let patch = kernel.live_patches.first()?;
    Some(format!("the live patch {patch} replaces kernel code, and the audit has not read it"))
}

#[cfg(test)]
mod tests {
    use locktune_fixtures::AUDITED;

    use super::*;
    use crate::testing::FakeMachine;

    #[test]
    fn cfi_and_live_patches_are_refused_on_an_audited_kernel() {
        let release = "6.12.0-test";
        let refusal = |options, extra| {
            let machine = FakeMachine::with(&[
                ("proc/sys/kernel/osrelease", release),
                ("proc/sys/kernel/version", AUDITED),
                (&format!("lib/modules/{release}/build/Makefile"), ""),
                (&format!("lib/modules/{release}/build/include/config/auto.conf"), options),
                (extra, "1"),
            ]);
            delegation_refusal(&machine)
        };
        assert_eq!(refusal("CONFIG_ARCH_SUPPORTS_CFI_CLANG=y", "unrelated"), None);
        assert!(refusal("CONFIG_CFI_CLANG=y", "unrelated").unwrap().contains("kCFI"));
        assert!(refusal("", "sys/kernel/livepatch/cve_1/enabled").unwrap().contains("patch cve_1"));
    }
}
