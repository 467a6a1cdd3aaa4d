// SPDX-License-Identifier: MIT
//! Decides which audited functions may be delegated on a kernel. An audit holds for the source that
//! was read, and a release such as `6.12.48` does not identify that source. So a function is cleared
//! by a check of its machine code, or else by the version of Debian's source package.

use super::{Delegation, Entry};
use crate::kernel;
use crate::profile::Machine;

/// Returns the functions of a lock that are cleared on the kernel that a profile was taken on, or
/// why none is. `None` stands for all that the audit lists. It goes by this version's catalogue.
pub fn in_profile<'a>(machine: &'a Machine, entry: &Entry) -> Result<Option<&'a [String]>, String> {
    let Some(version) = &machine.kernel_version else {
        return Err(format!(
            "the profile does not say which build of Linux {} this is, so probe again",
            machine.kernel
        ));
    };
    machine.no_delegation.clone().map_or(Ok(()), Err)?;
    let Some(unread) =
        entry.audit().and_then(|audit| refusal_of_source(audit, &machine.kernel, version))
    else {
        return Ok(None);
    };
    match machine.cleared_functions.get(entry.name()) {
        Some(functions) => Ok(Some(functions)),
        None => Err(format!("the probe did not clear its machine code, and {unread}")),
    }
}

/// Says that the audit has not read the source of the kernel with this `uname -r` and `uname -v`,
/// or returns `None` if it has.
pub fn refusal_of_source(audit: &Delegation, release: &str, version: &str) -> Option<String> {
    let source = kernel::debian_source(version);
    let is_audited = source.is_some_and(|source| {
        audit.read_in().any(|known| known == source)
            && kernel::series(source) == kernel::series(release)
    });
    (!is_audited).then(|| {
        format!(
            "the audit did not read the source of {release} ({})",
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

    fn refusal_for(lock: &str, release: &str, version: &str) -> Option<String> {
        refusal_of_source(crate::catalogue::find(lock).unwrap().audit().unwrap(), release, version)
    }

    #[test]
    fn an_entry_can_have_been_read_in_more_kernels_than_the_others() {
        let is_read =
            |lock| refusal_for(lock, "7.3.8+deb13", "#1 Debian 7.3.8-1~bpo13+1").is_none();
        assert_eq!(["pcpu_alloc_mutex", "address_space.i_mmap_rwsem"].map(is_read), [true, false]);
    }

    #[test]
    fn only_the_source_that_was_read_is_cleared() {
        let oldest = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.195-1 (2026-12-16)";
        for (release, version) in [
            (RELEASE, AUDITED),
            ("6.12.122+deb12-cloud-amd64", AUDITED),
            ("6.1.0-59-amd64", oldest),
        ] {
            assert_eq!(refusal_for("uts_sem", release, version), None);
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
            let refusal = refusal_for("uts_sem", release, version).unwrap();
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
        let entry = crate::catalogue::find("uts_sem").unwrap();
        assert!(in_profile(&machine, entry).unwrap_err().ends_with("probe again"));
        machine.kernel_version = Some(AUDITED.into());
        assert_eq!(in_profile(&machine, entry), Ok(None));

        machine.kernel_version = Some("#1 SMP".into());
        assert!(in_profile(&machine, entry).unwrap_err().contains("did not clear"));
        machine.cleared_functions.insert("uts_sem".into(), vec!["f".into()]);
        assert_eq!(in_profile(&machine, entry).unwrap().unwrap(), ["f"]);
        machine.no_delegation = Some("kCFI".into());
        assert_eq!(in_profile(&machine, entry).unwrap_err(), "kCFI");
    }
}
