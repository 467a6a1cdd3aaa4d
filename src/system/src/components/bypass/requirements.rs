// SPDX-License-Identifier: MIT
//! What Userspace Bypass needs of a machine.

use locktune_core::kernel::{no_bypass, series};

use crate::check::Check;
use crate::machine::Machine;
use crate::machine::kernel::{cpu_flags, has_kpti, mitigations};
use crate::modules::build;

const KEPT_TO_KVM: &str = "Userspace Bypass must repeat this CPU's barrier against speculation, \
                               which this kernel lets only KVM call";

/// Returns why the running kernel cannot have the bypass module, if it cannot.
pub fn kernel_obstacle(machine: &Machine) -> Option<String> {
    let release = machine.kernel().release;
    no_bypass(&release, build::options(machine).as_deref()).or_else(|| {
        let is_kept = |(flaw, state): (String, String)| match &*flaw {
            "spectre_v2" => state.contains("BHI: SW loop"),
            "retbleed" | "spec_rstack_overflow" => {
                state.split(';').next() == Some("Mitigation: IBPB")
            }
            _ => false,
        };
        let keeps_barriers = !series(&release).starts_with("6.");
        (keeps_barriers && mitigations(&machine.root).into_iter().any(is_kept))
            .then(|| KEPT_TO_KVM.into())
    })
}

/// Checks that the kernel and CPU can run Userspace Bypass. A condition that cannot be determined
/// passes, because the module checks for itself when it is loaded.
pub fn bypass(machine: &Machine) -> Check {
    let (root, kernel) = (&machine.root, machine.kernel());
    let unbuilt = kernel_obstacle(machine);
    let flags = cpu_flags(root);
    let has = |wanted| Some(flags.as_ref()?.iter().any(|flag| flag == wanted));
    let missing = ["fsgsbase", "lahf_lm"].into_iter().find(|&flag| has(flag) == Some(false));
    // A host that can run encrypted guests has the SEV flags too.
    let confidential = kernel.virtual_machine
        && ["sev", "sev_es", "sev_snp", "tdx_guest"].map(has).contains(&Some(true));
    let note = (has_kpti(root) == Some(false))
        .then_some("KPTI is off, so syscalls are cheaper and bypassing them gains less");
    Check { note, ..Check::new("Userspace Bypass", "[[bypass]] in a plan") }
        .fails_if(
            unbuilt.is_some(),
            unbuilt.unwrap_or_default(),
            "boot a kernel such as Debian's 6.12",
        )
        .fails_if(
            missing.is_some(),
            format!("Userspace Bypass needs the CPU flag {}", missing.unwrap_or_default()),
            "use a CPU, or a guest CPU model, that has it, and boot without nofsgsbase",
        )
        .fails_if(
            root.read("sys/hypervisor/guest_type").is_ok_and(|kind| kind == "PV"),
            "Userspace Bypass cannot run in a Xen PV guest",
            "use an HVM or PVH guest",
        )
        .fails_if(
            confidential,
            "Userspace Bypass cannot run in a confidential guest (SEV or TDX)",
            "use an ordinary guest, or bare metal",
        )
        .fails_if(
            kernel.needs_signed_modules,
            "the kernel runs only signed code, and nobody signs what Userspace Bypass translates",
            "boot without lockdown and module.sig_enforce; Secure Boot turns lockdown on",
        )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::kernel::Hypervisor;
    use crate::testing::FakeMachine;

    #[test]
    fn a_barrier_that_the_kernel_keeps_to_kvm_rules_bypass_out() {
        for (release, flaw, state, is_refused) in [
            ("7.3.8", "spectre_v2", "Mitigation: Enhanced IBRS; BHI: SW loop, KVM: SW loop", true),
            (
                "6.12.1",
                "spectre_v2",
                "Mitigation: Enhanced IBRS; BHI: SW loop, KVM: SW loop",
                false,
            ),
            ("7.3.8", "spectre_v2", "Mitigation: Enhanced IBRS; BHI: BHI_DIS_S", false),
            ("7.3.8", "retbleed", "Mitigation: IBPB; SMT disabled", true),
            ("7.3.8", "spec_rstack_overflow", "Mitigation: IBPB on VMEXIT only", false),
        ] {
            let machine = FakeMachine::with(&[
                ("proc/sys/kernel/osrelease", release),
                (&format!("sys/devices/system/cpu/vulnerabilities/{flaw}"), state),
            ]);
            assert_eq!(kernel_obstacle(&machine).is_some(), is_refused, "{release} {state}");
        }
    }

    #[test]
    fn bypass_says_why_not_and_when_it_gains_less() {
        let check = |change, hypervisor| {
            let fake = FakeMachine::with(&[
                ("proc/sys/kernel/osrelease", "6.12.0-test"),
                ("proc/cpuinfo", "processor: 0\nflags\t: lahf_lm pti fsgsbase sev"),
                change,
            ]);
            bypass(&Machine { hypervisor, ..fake.clone() })
        };
        for (flags, noted) in [
            ("processor: 0\nflags: lahf_lm fsgsbase pti sev", false),
            ("processor: 0\nflags: lahf_lm fsgsbase", true),
            ("", false),
        ] {
            let found = check(("proc/cpuinfo", flags), Hypervisor::None);
            assert_eq!((found.ok, found.note.is_some()), (true, noted), "{flags}");
        }
        for (change, hypervisor, cause) in [
            (("proc/sys/kernel/osrelease", "6.8.0"), Hypervisor::None, "this is 6.8"),
            (("proc/cpuinfo", "processor: 0\nflags: lahf_lm"), Hypervisor::None, "flag fsgsbase"),
            (("sys/hypervisor/guest_type", "PV\n"), Hypervisor::Other, "Xen PV"),
            (("unrelated", ""), Hypervisor::Other, "confidential"),
            (("sys/kernel/security/lockdown", "[integrity]"), Hypervisor::None, "signed code"),
        ] {
            assert!(check(change, hypervisor).problem.unwrap().contains(cause), "{cause}");
        }
    }
}
