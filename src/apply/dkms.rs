// SPDX-License-Identifier: MIT
//! The module sources as DKMS takes them, and the modules that it has built from them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::build;
use super::module::Module;

const CONFIG: &str = include_str!("../../packaging/dkms.conf");
/// DKMS compresses a module as the kernel's own are, with one of these programs.
const COMPRESSORS: [(&str, &str); 3] = [("xz", "xz"), ("zst", "zstd"), ("gz", "gzip")];

/// It names the sources, because a binary can use no module but its own.
fn version() -> String {
    format!("{}+{}", env!("CARGO_PKG_VERSION"), build::sources())
}

/// Returns the folder that it made in `parent`.
pub fn export(parent: &Path) -> Result<PathBuf> {
    let folder = parent.join(format!("locktune-{}", version()));
    let write = || -> Result<()> {
        build::write_sources(&folder)?;
        Ok(fs::write(folder.join("dkms.conf"), CONFIG.replace("@VERSION@", &version()))?)
    };
    write().with_context(|| format!("cannot write {}", folder.display()))?;
    Ok(folder)
}

pub fn module(release: &str, module: Module) -> Option<PathBuf> {
    let folder = format!("/var/lib/dkms/locktune/{}/{release}/x86_64/module", version());
    let plain = Path::new(&folder).join(module.file_name());
    let compressed = COMPRESSORS.map(|(ending, _)| plain.with_extension(format!("ko.{ending}")));
    [plain].into_iter().chain(compressed).find(|path| path.exists())
}

/// `None` for a plain module. The kernel cannot be left to do this: it lacks the checksum that
/// some versions of DKMS give to xz.
pub fn decompressed(path: &Path) -> Result<Option<Vec<u8>>> {
    let found = COMPRESSORS.iter().find(|(ending, _)| path.extension() == Some(ending.as_ref()));
    let Some((_, program)) = found else { return Ok(None) };
    let output = Command::new(program).arg("-dc").arg(path).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(Some(output.stdout))
}
