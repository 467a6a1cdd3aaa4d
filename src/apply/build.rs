// SPDX-License-Identifier: MIT
//! Compiles the embedded module sources against a kernel's headers, and caches the result.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::ron;
use crate::cache::{self, fingerprint};
use crate::document;
use crate::machine::kernel::Kernel;

macro_rules! embed {
    ($($path:literal),+ $(,)?) => { &[$(($path, include_str!(concat!("../../kernel/", $path)))),+] };
}

const SOURCES: &[(&str, &str)] = embed![
    "locks/binding.h",
    "locks/platform.h",
    "locks/ron.h",
    "ron/Kbuild",
    "ron/config.c",
    "ron/gate.c",
    "ron/internal.h",
    "ron/main.c",
    "ron/match.c",
    "ron/stats.c",
];

fn cache_folder(release: &str) -> PathBuf {
    let sources = fingerprint(SOURCES.iter().map(|(_, text)| text));
    cache::root().join("modules").join(format!("{release}-{sources}"))
}

fn module_file() -> String {
    format!("{}.ko", ron::MODULE)
}

pub fn cached_module(release: &str) -> Option<PathBuf> {
    Some(cache_folder(release).join(module_file())).filter(|path| path.exists())
}

pub fn is_signed(module: &Path) -> bool {
    fs::read(module).is_ok_and(|bytes| bytes.ends_with(b"~Module signature appended~\n"))
}

/// The module for the running kernel, built now if it was not before.
pub fn module_for(kernel: &Kernel) -> Result<PathBuf> {
    match cached_module(&kernel.release) {
        Some(module) => Ok(module),
        None => Ok(build(kernel.headers.as_ref().context("there are no kernel headers")?)?
            .join(module_file())),
    }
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
    let config = read("include/config/auto.conf")?;
    for option in
        ["X86_64", "MODULE_UNLOAD", "QUEUED_SPINLOCKS", "DYNAMIC_FTRACE_WITH_ARGS", "STACKTRACE"]
    {
        let line = format!("CONFIG_{option}=y");
        ensure!(config.lines().any(|found| found == line), "RON needs a kernel built with {line}");
    }

    // A home-made kernel can change without changing its release.
    let (stamp, stamp_file) =
        (fingerprint([config, read("Module.symvers")?]), folder.join("kernel"));
    let module = folder.join(module_file());
    if !module.exists() || fs::read_to_string(&stamp_file).ok().as_ref() != Some(&stamp) {
        (DirBuilder::new().recursive(true).mode(0o755).create(&folder))
            .with_context(|| format!("cannot create {}", folder.display()))?;
        document::write(&module, &compile(kernel_dir)?)?;
        document::write(&stamp_file, stamp.as_bytes())?;
    }
    Ok(folder)
}

fn compile(kernel_dir: &Path) -> Result<Vec<u8>> {
    let work = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    for (name, text) in SOURCES {
        let path = work.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(work.path()))?;
        fs::write(path, text)?;
    }
    let sources = work.path().join("ron");
    let output = Command::new("make")
        .arg("-sC")
        .arg(kernel_dir)
        .arg(format!("M={}", sources.display()))
        // BTF would need pahole, and nothing reads the module's.
        .args(["-j4", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
        .output()
        .context("cannot run make (fix: apt install build-essential)")?;
    ensure!(
        output.status.success(),
        "the module did not build:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(fs::read(sources.join(module_file()))?)
}
