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

/// It names the sources, because a binary can use no module but its own.
fn version() -> String {
    format!("{}+{}", env!("CARGO_PKG_VERSION"), sources::fingerprint())
}

/// Returns the folder that it made in `parent`.
pub fn export(parent: &Path) -> Result<PathBuf> {
    let folder = parent.join(format!("locktune-{}", version()));
    let write = || -> Result<()> {
        sources::write(&folder)?;
        Ok(fs::write(folder.join("dkms.conf"), CONFIG.replace("@VERSION@", &version()))?)
    };
    write().with_context(|| format!("cannot write {}", folder.display()))?;
    Ok(folder)
}

/// The module that DKMS has built for the kernel `release`, if it has.
pub fn module(root: &Sysroot, release: &str, module: Module) -> Option<PathBuf> {
    let folder = format!("var/lib/dkms/locktune/{}/{release}/x86_64/module", version());
    let plain = root.path(folder).join(module.file_name());
    let compressed = COMPRESSORS.map(|(ending, _)| plain.with_extension(format!("ko.{ending}")));
    [plain].into_iter().chain(compressed).find(|path| path.exists())
}
