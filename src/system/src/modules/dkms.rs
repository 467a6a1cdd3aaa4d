// SPDX-License-Identifier: MIT
//! The module sources as DKMS takes them, and the modules that it has built from them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::module::Module;
use super::sources;
use crate::machine::Sysroot;
use crate::machine::control::COMPRESSORS;

const CONFIG: &str = checkout_file!("packaging/dkms.conf");

/// Returns the version of the DKMS package. It includes the sources' fingerprint, because a binary
/// can use only modules that were built from its own sources.
fn version() -> String {
    format!("{}+{}", env!("CARGO_PKG_VERSION"), sources::fingerprint())
}

/// Writes the module sources and `dkms.conf` to a new folder in `parent`, and returns that folder.
pub fn export(parent: &Path) -> Result<PathBuf> {
    let folder = parent.join(format!("locktune-{}", version()));
    let write = || -> Result<()> {
        sources::write(&folder)?;
        Ok(fs::write(folder.join("dkms.conf"), CONFIG.replace("@VERSION@", &version()))?)
    };
    write().with_context(|| format!("cannot write {}", folder.display()))?;
    Ok(folder)
}

/// Returns the path of the module that DKMS has built for the kernel `release`, if there is one.
pub fn module(root: &Sysroot, release: &str, module: Module) -> Option<PathBuf> {
    let folder = format!("var/lib/dkms/locktune/{}/{release}/x86_64/module", version());
    let plain = root.path(folder).join(module.file_name());
    let compressed = COMPRESSORS.map(|(ending, _)| plain.with_extension(format!("ko.{ending}")));
    [plain].into_iter().chain(compressed).find(|path| path.exists())
}
