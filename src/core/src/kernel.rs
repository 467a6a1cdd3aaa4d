// SPDX-License-Identifier: MIT
//! What a kernel's release and build options say about the components that it can have.

/// The kernel series for which `kernel/Kbuild` builds CST, TCLocks and Userspace Bypass.
pub const SERIES: [&str; 2] = ["6.1", "6.12"];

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

/// Returns why `kernel/Kbuild` leaves CST and TCLocks out for this kernel, if it does. `options` is
/// the text of the kernel's config. Without it, only the release is checked.
pub fn only_ron(release: &str, options: Option<&str>) -> Option<String> {
    let needs = ["UNWINDER_ORC", "PREEMPT_COUNT", "UNINLINE_SPIN_UNLOCK"];
    Some(format!("CST and TCLocks need {}", lack(release, options, &needs)?))
}

/// Returns why `kernel/Kbuild` leaves the bypass module out for this kernel, if it does. The
/// arguments are those of [`only_ron`].
pub fn no_bypass(release: &str, options: Option<&str>) -> Option<String> {
    let needs = ["UNWINDER_ORC", "MMU_NOTIFIER"];
    Some(format!("Userspace Bypass needs {}", lack(release, options, &needs)?))
}

/// Describes the first requirement that a kernel fails. It must be of a known series, must not be
/// real-time, and must have every option in `needs`.
fn lack(release: &str, options: Option<&str>, needs: &[&str]) -> Option<String> {
    let series = series(release);
    if !SERIES.contains(&series) {
        return Some(format!("Linux {}, and this is {series}", SERIES.join(" or ")));
    }
    let options = options?;
    if is_set(options, "PREEMPT_RT") {
        return Some("a kernel built without CONFIG_PREEMPT_RT".into());
    }
    let missing = needs.iter().find(|option| !is_set(options, option))?;
    Some(format!("a kernel built with CONFIG_{missing}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cst_tclocks_and_bypass_need_the_series_and_its_options() {
        let fit = "CONFIG_UNWINDER_ORC=y\nCONFIG_PREEMPT_COUNT=y\nCONFIG_UNINLINE_SPIN_UNLOCK=y\n";
        assert_eq!([Some(fit), None].map(|known| only_ron("6.12.48+deb13", known)), [None, None]);
        assert_eq!(only_ron("6.1.0-37-amd64", Some(fit)), None);
        let kbuild = include_str!("../../../kernel/Kbuild");
        assert!(kbuild.contains(&format!("$(filter {},", SERIES.join(" "))));
        for (release, options, cause) in [
            ("6.8.0-60-generic", fit.to_owned(), "Linux 6.1 or 6.12, and this is 6.8"),
            ("6.12.1", fit.replace("ORC", "GUESS"), "with CONFIG_UNWINDER_ORC"),
            ("6.12-rc1", format!("{fit}CONFIG_PREEMPT_RT=y"), "without CONFIG_PREEMPT_RT"),
        ] {
            assert!(only_ron(release, Some(&options)).unwrap().ends_with(cause), "{cause}");
        }
        assert!(no_bypass("6.12.1", Some(fit)).unwrap().ends_with("with CONFIG_MMU_NOTIFIER"));
        assert_eq!(no_bypass("6.12.1", Some(&format!("{fit}CONFIG_MMU_NOTIFIER=y"))), None);
    }
}
