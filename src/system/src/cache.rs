// SPDX-License-Identifier: MIT
//! Where locktune keeps what it builds or unpacks.

use std::env;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

/// Returns a short hash of the concatenated `parts`: the first 16 hex digits of their SHA-256.
pub fn fingerprint(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    format!("{:.16x}", parts.into_iter().fold(Sha256::new(), Digest::chain_update).finalize())
}

/// Returns the cache folder: `LOCKTUNE_CACHE_DIR` if that is set, or else `locktune` in
/// `/var/cache` for root and in the XDG cache folder for other users.
pub fn default_folder() -> PathBuf {
    let user_cache = || {
        env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
    };
    let shared = || "/var/cache".into();
    let base = || {
        if rustix::process::geteuid().is_root() {
            shared()
        } else {
            user_cache().unwrap_or_else(shared)
        }
    };
    env::var_os("LOCKTUNE_CACHE_DIR").map_or_else(|| base().join("locktune"), PathBuf::from)
}
