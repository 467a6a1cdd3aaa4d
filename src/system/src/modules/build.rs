// SPDX-License-Identifier: MIT
//! Compiles the embedded module sources against a kernel's headers, and caches the result.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use locktune_core::kernel::is_set;
use tempfile::TempDir;

use super::module::{Module, OPTIONS};
use super::{dkms, signing, sources};
use crate::cache::fingerprint;
use crate::machine::Machine;
use crate::{files, trust};

/// The name of the copy of the kernel's build options that the cache keeps beside the modules.
const CACHED_OPTIONS: &str = "auto.conf";

fn cache_folder(machine: &Machine, release: &str) -> PathBuf {
    machine.cache.join("modules").join(format!("{release}-{}", sources::fingerprint()))
}

/// Returns the path of a module that is already built for the kernel `release`, if there is one.
///
/// A signed module loads everywhere, so a signed one in the cache comes first, then one from DKMS,
/// which signs all that it builds, and last an unsigned one in the cache.
pub fn ready_module(machine: &Machine, release: &str, module: Module) -> Option<PathBuf> {
    let cached =
        Some(cache_folder(machine, release).join(module.file_name())).filter(|path| path.exists());
    let signed = cached.clone().filter(|path| signing::is_signed(path));
    signed.or_else(|| dkms::module(&machine.root, release, module)).or(cached)
}

/// Returns the running kernel's build options: those that its modules were built with, or else
/// those in its headers.
pub fn options(machine: &Machine) -> Option<String> {
    let kernel = machine.kernel();
    let cached = fs::read_to_string(cache_folder(machine, &kernel.release).join(CACHED_OPTIONS));
    cached.ok().or_else(|| fs::read_to_string(kernel.headers.as_ref()?.join(OPTIONS)).ok())
}

/// Returns the path of a module for the running kernel, and builds it first if necessary.
pub fn module_for(machine: &Machine, module: Module) -> Result<PathBuf> {
    let kernel = machine.kernel();
    if let Some(path) = ready_module(machine, &kernel.release, module) {
        return Ok(path);
    }
    let headers = kernel.headers.as_ref().context("there are no kernel headers")?;
    let path = build(machine, headers)?.join(module.file_name());
    ensure!(path.exists(), "{} cannot be built for this kernel", module.name());
    Ok(path)
}

/// Builds the modules for the kernel whose headers are in `kernel_dir`, unless the cache has them
/// already, and returns their folder in the cache.
pub fn build(machine: &Machine, kernel_dir: &Path) -> Result<PathBuf> {
    let read = |file: &str| {
        fs::read_to_string(kernel_dir.join(file)).with_context(|| {
            format!("{} is not a kernel build folder: cannot read {file}", kernel_dir.display())
        })
    };
    let version = read("include/generated/utsrelease.h")?;
    let release = version.split('"').nth(1).filter(|release| !release.contains('/'));
    let folder = cache_folder(machine, release.context("utsrelease.h names no release")?);
    let config = read(OPTIONS)?;
    for option in
        ["X86_64", "MODULE_UNLOAD", "QUEUED_SPINLOCKS", "DYNAMIC_FTRACE_WITH_REGS", "STACKTRACE"]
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
        // RON and CST may still build for a kernel that has changed something that the rest uses.
        let work = compile(kernel_dir, &[])
            .or_else(|error| compile(kernel_dir, &["ONLY_REORDERING=y"]).map_err(|_| error))?;
        for name in Module::ALL.map(Module::file_name) {
            let (built, cached) = (work.path().join(&name), folder.join(&name));
            // Kbuild leaves out a module that this kernel cannot have.
            if built.exists() {
                files::write(&cached, &fs::read(built)?)?;
            } else if cached.exists() {
                fs::remove_file(cached)?;
            }
        }
        files::write(&folder.join(CACHED_OPTIONS), config.as_bytes())?;
        files::write(&stamp_file, stamp().as_bytes())?;
    }
    Ok(folder)
}

/// Compiles the modules in a new temporary folder, and returns that folder.
fn compile(kernel_dir: &Path, settings: &[&str]) -> Result<TempDir> {
    let work = trust::scratch_in(&env::temp_dir())?;
    sources::write(work.path())?;
    let output = Command::new("make")
        .arg("-sC")
        .arg(kernel_dir)
        .arg(format!("M={}", work.path().display()))
        // BTF would need pahole, and nothing reads the module's BTF.
        .args(["-j4", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
        .args(settings)
        .output()
        .context("cannot run make (fix: apt install build-essential)")?;
    ensure!(
        output.status.success(),
        "the module did not build:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(work)
}
