// SPDX-License-Identifier: MIT
//! What a kernel's release and build options say about the components that it can have.

use crate::format::alternatives;

/// The kernel series for which `kernel/Kbuild` builds Userspace Bypass.
const BYPASS_SERIES: [&str; 3] = ["6.1", "6.12", "7.3"];

/// Returns the series of a kernel release: `6.12` for `6.12.48+deb13-amd64`.
pub fn series(release: &str) -> &str {
    let mut breaks = release.match_indices(|c: char| !c.is_ascii_digit());
    breaks.nth(1).map_or(release, |(end, _)| &release[..end])
}

/// The version of Debian's source package that a kernel was built from, if its `uname -v` says so:
/// `6.1.195-1` for `#1 SMP PREEMPT_DYNAMIC Debian 6.1.195-1 (2026-12-16)`.
pub fn debian_source(version: &str) -> Option<&str> {
    version.split(' ').skip_while(|&word| word != "Debian").nth(1)
}

/// Whether `options`, the text of a kernel config, has `CONFIG_{option}=y`.
pub fn is_set(options: &str, option: &str) -> bool {
    let line = format!("CONFIG_{option}=y");
    options.lines().any(|found| found == line)
}

/// Returns why `kernel/Kbuild` leaves CST and TCLocks out of a kernel with these build options, if
/// it does.
pub fn only_ron(options: &str) -> Option<String> {
    Some(format!("CST and TCLocks need {}", lack(options, &[], &[])?))
}

/// Returns why a kernel with these build options cannot have TCLocks, if it cannot.
pub fn no_tclocks(options: &str) -> Option<String> {
    // FineIBT implies kCFI, whose option has had two names.
    if is_set(options, "CFI") || is_set(options, "CFI_CLANG") {
        return Some("TCLocks cannot switch stacks under kCFI or FineIBT".into());
    }
    let mut needs = vec!["UNWINDER_ORC", "PREEMPT_COUNT", "UNINLINE_SPIN_UNLOCK"];
    needs.extend(is_set(options, "KRETPROBES").then_some("RETHOOK"));
    Some(format!("TCLocks need {}", lack(options, &needs, &["SCHED_PROXY_EXEC"])?))
}

/// Returns why `kernel/Kbuild` leaves the bypass module out for this kernel, if it does. Without
/// its build `options`, only the release is checked.
pub fn no_bypass(release: &str, options: Option<&str>) -> Option<String> {
    let series = series(release);
    let lack = match BYPASS_SERIES.contains(&series) {
        true => lack(options?, &["UNWINDER_ORC", "MMU_NOTIFIER"], &[])?,
        false => format!("Linux {}, and this is {series}", alternatives(BYPASS_SERIES)),
    };
    Some(format!("Userspace Bypass needs {lack}"))
}

/// Describes the first requirement that a kernel fails. It must not be real-time, and must have
/// every option in `needs` and none in `forbids`.
fn lack(options: &str, needs: &[&str], forbids: &[&str]) -> Option<String> {
    if let Some(option) = ["PREEMPT_RT"].iter().chain(forbids).find(|it| is_set(options, it)) {
        return Some(format!("a kernel built without CONFIG_{option}"));
    }
    let missing = needs.iter().find(|option| !is_set(options, option))?;
    Some(format!("a kernel built with CONFIG_{missing}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIT: &str =
        "CONFIG_UNWINDER_ORC=y\nCONFIG_PREEMPT_COUNT=y\nCONFIG_UNINLINE_SPIN_UNLOCK=y\n";

    #[test]
    fn the_lock_policies_go_by_build_options_alone() {
        assert_eq!((only_ron(""), no_tclocks(FIT)), (None, None));
        assert!(only_ron("CONFIG_PREEMPT_RT=y").unwrap().ends_with("without CONFIG_PREEMPT_RT"));
        for (options, cause) in [
            (FIT.replace("ORC", "FRAME_POINTER"), "with CONFIG_UNWINDER_ORC"),
            (format!("{FIT}CONFIG_KRETPROBES=y"), "with CONFIG_RETHOOK"),
            (format!("{FIT}CONFIG_SCHED_PROXY_EXEC=y"), "without CONFIG_SCHED_PROXY_EXEC"),
            (format!("{FIT}CONFIG_CFI=y"), "kCFI or FineIBT"),
            (format!("{FIT}CONFIG_CFI_CLANG=y"), "kCFI or FineIBT"),
        ] {
            assert!(no_tclocks(&options).unwrap().ends_with(cause), "{cause}");
        }
    }

    #[test]
    fn bypass_needs_a_series_that_was_read() {
        let kbuild = include_str!("../../../kernel/Kbuild");
        assert!(kbuild.contains(&format!("$(filter {},", BYPASS_SERIES.join(" "))));
        assert!(no_bypass("6.8.0-60-generic", None).unwrap().ends_with("7.3, and this is 6.8"));
        assert!(no_bypass("6.12.1", Some(FIT)).unwrap().ends_with("with CONFIG_MMU_NOTIFIER"));
        assert_eq!(no_bypass("7.3.8+deb13", Some(&format!("{FIT}CONFIG_MMU_NOTIFIER=y"))), None);
    }
}
