// SPDX-License-Identifier: MIT
//! The modules' sources, which the binary embeds.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::cache;

/// Each file's path below `kernel/`, and its text.
const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/module_sources.rs"));

/// Returns a short hash of the sources. A binary can use only modules that were built from its own
/// sources.
pub fn fingerprint() -> String {
    cache::fingerprint(SOURCES.iter().flat_map(|(path, text)| [path, text]))
}

pub fn write(folder: &Path) -> Result<()> {
    for (name, text) in SOURCES {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}
