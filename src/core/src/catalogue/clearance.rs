// SPDX-License-Identifier: MIT
//! Decides whether a kernel may have its critical sections delegated at all. The catalogue's audits
//! hold only for the source that was read, and a release such as `6.12.48` does not identify that
//! source.

use super::audited_kernels;
use crate::kernel;
use crate::profile::Machine;

/// Returns why nothing may be delegated on the kernel that a profile was taken on, or `None` if
/// delegation is allowed there. It goes by this version's catalogue.
pub fn refusal_in_profile(machine: &Machine) -> Option<String> {
    let Some(version) = &machine.kernel_version else {
        return Some(format!(
            "the profile does not say which build of Linux {} this is, so probe again",
            machine.kernel
        ));
    };
    machine.no_delegation.clone().or_else(|| refusal_of_source(&machine.kernel, version))
}

/// Returns why nothing may be delegated on a kernel with this `uname -r` and `uname -v`, or `None`
/// if the audit has read that kernel's source.
pub fn refusal_of_source(release: &str, version: &str) -> Option<String> {
    let (source, audited) = (kernel::debian_source(version), audited_kernels());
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
mod tests {
    use locktune_fixtures::AUDITED;
    use serde_json::json;

    use super::*;

    const RELEASE: &str = "6.12.122+deb12-amd64";

    #[test]
    fn only_the_source_that_was_read_is_cleared() {
        let oldest = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.195-1 (2026-12-16)";
        for (release, version) in [
            (RELEASE, AUDITED),
            ("6.12.122+deb12-cloud-amd64", AUDITED),
            ("6.1.0-59-amd64", oldest),
        ] {
            assert_eq!(refusal_of_source(release, version), None);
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
            let refusal = refusal_of_source(release, version).unwrap();
            assert!(refusal.contains(named), "{refusal}");
        }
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
