// SPDX-License-Identifier: MIT
//! Compiles the embedded module sources against a kernel's headers, and caches the result.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::module::Module;
use super::{dkms, signing};
use crate::cache::{self, fingerprint};
use crate::machine::kernel::{self, Kernel};
use crate::{document, trust};

/// Each file's path below `kernel/`, and its text.
pub(super) const SOURCES: &[(&str, &str)] =
    include!(concat!(env!("OUT_DIR"), "/module_sources.rs"));

/// The kernel series that `kernel/Kbuild` knows.
pub const SERIES: [&str; 2] = ["6.1", "6.12"];

/// Where a build folder has its options. The cache keeps a copy beside the modules.
pub(super) const OPTIONS: &str = "include/config/auto.conf";
const CACHED_OPTIONS: &str = "auto.conf";

pub fn sources() -> String {
    fingerprint(SOURCES.iter().flat_map(|(path, text)| [path, text]))
}

fn cache_folder(release: &str) -> PathBuf {
    cache::root().join("modules").join(format!("{release}-{}", sources()))
}

/// A module that is built already. Where one of two is signed it serves everywhere, and DKMS signs
/// all that it builds.
pub fn ready_module(release: &str, module: Module) -> Option<PathBuf> {
    let cached = Some(cache_folder(release).join(module.file_name())).filter(|path| path.exists());
    let signed = cached.clone().filter(|path| signing::is_signed(path));
    signed.or_else(|| dkms::module(release, module)).or(cached)
}

pub fn is_set(options: &str, option: &str) -> bool {
    let line = format!("CONFIG_{option}=y");
    options.lines().any(|found| found == line)
}

/// The running kernel's build options: those that its module was built with, or would be.
pub fn options(kernel: &Kernel) -> Option<String> {
    let cached = fs::read_to_string(cache_folder(&kernel.release).join(CACHED_OPTIONS));
    cached.ok().or_else(|| fs::read_to_string(kernel.headers.as_ref()?.join(OPTIONS)).ok())
}

/// Why `kernel/Kbuild` leaves CST and TCLocks out. Without `options`, only the release can tell.
pub fn only_ron(release: &str, options: Option<&str>) -> Option<String> {
    let needs = ["UNWINDER_ORC", "PREEMPT_COUNT", "UNINLINE_SPIN_UNLOCK"];
    Some(format!("CST and TCLocks need {}", lack(release, options, &needs)?))
}

/// Why `kernel/Kbuild` leaves the bypass module out, in the same way.
pub fn no_bypass(release: &str, options: Option<&str>) -> Option<String> {
    let needs = ["UNWINDER_ORC", "MMU_NOTIFIER"];
    Some(format!("Userspace Bypass needs {}", lack(release, options, &needs)?))
}

/// What keeps a kernel from being of a known series, having `needs` and not being real-time.
fn lack(release: &str, options: Option<&str>, needs: &[&str]) -> Option<String> {
    let series = kernel::series(release);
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

/// A module for the running kernel, built now if it was not before.
pub fn module_for(kernel: &Kernel, module: Module) -> Result<PathBuf> {
    if let Some(path) = ready_module(&kernel.release, module) {
        return Ok(path);
    }
    let headers = kernel.headers.as_ref().context("there are no kernel headers")?;
    let path = build(headers)?.join(module.file_name());
    ensure!(path.exists(), "{} cannot be built for this kernel", module.name());
    Ok(path)
}

/// Builds for the kernel whose headers are in `kernel_dir`, and returns the modules' folder.
pub fn build(kernel_dir: &Path) -> Result<PathBuf> {
    let read = |file: &str| {
        fs::read_to_string(kernel_dir.join(file)).with_context(|| {
            format!("{} is not a kernel build folder: cannot read {file}", kernel_dir.display())
        })
    };
    let version = read("include/generated/utsrelease.h")?;
    let release = version.split('"').nth(1).filter(|release| !release.contains('/'));
    let folder = cache_folder(release.context("utsrelease.h names no release")?);
    let config = read(OPTIONS)?;
    for option in
        ["X86_64", "MODULE_UNLOAD", "QUEUED_SPINLOCKS", "DYNAMIC_FTRACE_WITH_ARGS", "STACKTRACE"]
    {
        ensure!(is_set(&config, option), "the module needs a kernel built with CONFIG_{option}=y");
    }

    let folder = trust::folder(&folder)?;
    // A home-made kernel can change without changing its release, and a module can be deleted.
    let (kernel, stamp_file) =
        (fingerprint([&config, &read("Module.symvers")?]), folder.join("kernel"));
    let stamp = || {
        let present = Module::ALL.map(|module| folder.join(module.file_name()).exists());
        format!("{kernel} {present:?}")
    };
    if fs::read_to_string(&stamp_file).ok() != Some(stamp()) {
        let work = compile(kernel_dir)?;
        for name in Module::ALL.map(Module::file_name) {
            let (built, cached) = (work.path().join(&name), folder.join(&name));
            // Kbuild leaves out a module that this kernel cannot have.
            if built.exists() {
                document::write(&cached, &fs::read(built)?)?;
            } else if cached.exists() {
                fs::remove_file(cached)?;
            }
        }
        document::write(&folder.join(CACHED_OPTIONS), config.as_bytes())?;
        document::write(&stamp_file, stamp().as_bytes())?;
    }
    Ok(folder)
}

pub(super) fn write_sources(folder: &Path) -> Result<()> {
    for (name, text) in SOURCES {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}

/// Returns the folder that it compiled in.
fn compile(kernel_dir: &Path) -> Result<TempDir> {
    let work = trust::scratch_in(&env::temp_dir())?;
    write_sources(work.path())?;
    let output = Command::new("make")
        .arg("-sC")
        .arg(kernel_dir)
        .arg(format!("M={}", work.path().display()))
        // BTF would need pahole, and nothing reads the module's.
        .args(["-j4", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
        .output()
        .context("cannot run make (fix: apt install build-essential)")?;
    ensure!(
        output.status.success(),
        "the module did not build:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(work)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cst_tclocks_and_bypass_need_the_series_and_its_options() {
        let fit = "CONFIG_UNWINDER_ORC=y\nCONFIG_PREEMPT_COUNT=y\nCONFIG_UNINLINE_SPIN_UNLOCK=y\n";
        assert_eq!([Some(fit), None].map(|known| only_ron("6.12.48+deb13", known)), [None, None]);
        assert_eq!(only_ron("6.1.0-37-amd64", Some(fit)), None);
        let (_, kbuild) = SOURCES.iter().find(|(name, _)| *name == "Kbuild").unwrap();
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
