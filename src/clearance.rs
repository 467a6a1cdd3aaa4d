// SPDX-License-Identifier: MIT
//! Whether a kernel may have its sections delegated at all. The catalogue's readings hold only for
//! the code that was read, and a release such as `6.12.48` does not say which code that is.

use crate::apply::build;
use crate::machine::kernel::{self, Kernel};
use crate::plan::catalogue;
use crate::profile::Machine;

/// Why nothing may be delegated on the running kernel.
pub fn refusal(kernel: &Kernel) -> Option<String> {
    obstacle(kernel, build::options(kernel).as_deref())
        .or_else(|| unread(&kernel.release, &kernel.version))
}

/// The same for the kernel that a profile was taken on, by this version's catalogue.
pub fn refusal_in_profile(machine: &Machine) -> Option<String> {
    let Some(version) = &machine.kernel_version else {
        return Some(format!(
            "the profile does not say which build of Linux {} this is, so probe again",
            machine.kernel
        ));
    };
    machine.no_delegation.clone().or_else(|| unread(&machine.kernel, version))
}

/// What rules delegation out even if the source was read. The module refuses CFI by itself, so
/// unknown `options` pass.
pub fn obstacle(kernel: &Kernel, options: Option<&str>) -> Option<String> {
    // FineIBT implies this option.
    if options.is_some_and(|options| build::is_set(options, "CFI_CLANG")) {
        return Some(
            "TCLocks cannot switch stacks under kCFI or FineIBT (CONFIG_CFI_CLANG)".into(),
        );
    }
    let patch = kernel.live_patches.first()?;
    Some(format!("the live patch {patch} replaces kernel code, and the audit has not read it"))
}

fn unread(release: &str, version: &str) -> Option<String> {
    let (source, audited) = (kernel::debian_source(version), catalogue::audited_kernels());
    let is_audited = source.is_some_and(|source| {
        audited.iter().any(|known| known == source)
            && kernel::series(source) == kernel::series(release)
    });
    (!is_audited).then(|| {
        format!(
            "the audit read Debian's kernels {}, and this is {release} ({})",
            audited.join(" and "),
            source.map_or("not built by Debian".into(), |source| format!("Debian {source}"))
        )
    })
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;
    use crate::machine::{fake, kernel::Hypervisor};

    const RELEASE: &str = "6.12.122+deb12-amd64";
    pub const AUDITED: &str = "#1 SMP PREEMPT_DYNAMIC Debian 6.12.122-1~deb12u1 (2026-12-17)";

    #[test]
    fn only_the_source_that_was_read_is_cleared() {
        let oldest = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.195-1 (2026-12-16)";
        for (release, version) in [
            (RELEASE, AUDITED),
            ("6.12.122+deb12-cloud-amd64", AUDITED),
            ("6.1.0-59-amd64", oldest),
        ] {
            assert_eq!(unread(release, version), None);
        }
        for (release, version, named) in [
            (RELEASE, &*AUDITED.replace("u1", "u10"), "(Debian 6.12.122-1~deb12u10)"),
            ("6.12.999+deb12-amd64", &AUDITED.replace("122", "999"), "(Debian 6.12.999-1~deb12u1)"),
            ("6.12.122+rpt", "#1 SMP Debian 1:6.12.122-1~deb12u1+rpt1 (2026-12-20)", "+rpt1)"),
            ("6.12.0-55.el10.x86_64", "#1 SMP PREEMPT_DYNAMIC Tue Mar 25 2025", "el10.x86_64 (not"),
            ("6.12.122-abis", "#1 SMP Tue Dec 29 06:00:00 UTC 2026", "(not built by Debian)"),
            (RELEASE, oldest, "(Debian 6.1.195-1)"),
            (RELEASE, "", RELEASE),
        ] {
            let refusal = unread(release, version).unwrap();
            assert!(refusal.contains(named), "{refusal}");
        }
    }

    #[test]
    fn cfi_and_live_patches_are_refused_on_an_audited_kernel() {
        let release = "6.12.0-test";
        let refusal = |options, extra| {
            let (_folder, root) = fake(&[
                ("proc/sys/kernel/osrelease", release),
                ("proc/sys/kernel/version", AUDITED),
                (&format!("lib/modules/{release}/build/Makefile"), ""),
                (&format!("lib/modules/{release}/build/include/config/auto.conf"), options),
                (extra, "1"),
            ]);
            refusal(&Kernel::read(&root, Hypervisor::None))
        };
        assert_eq!(refusal("CONFIG_ARCH_SUPPORTS_CFI_CLANG=y", "unrelated"), None);
        assert!(refusal("CONFIG_CFI_CLANG=y", "unrelated").unwrap().contains("kCFI"));
        assert!(refusal("", "sys/kernel/livepatch/cve_1/enabled").unwrap().contains("patch cve_1"));
    }

    #[test]
    fn a_profile_is_cleared_only_if_it_names_the_build() {
        let old = json!({
            "kernel": RELEASE, "description": "", "online": "0", "topology": "",
            "virtual_machine": false, "spinlock": "native"
        });
        let mut machine: Machine = serde_json::from_value(old).unwrap();
        assert!(refusal_in_profile(&machine).unwrap().ends_with("probe again"));
        machine.kernel_version = Some(AUDITED.into());
        assert_eq!(refusal_in_profile(&machine), None);
        machine.no_delegation = Some("kCFI".into());
        assert_eq!(refusal_in_profile(&machine).unwrap(), "kCFI");
    }
}
