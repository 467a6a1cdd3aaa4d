// SPDX-License-Identifier: MIT
//! Where locktune keeps what it builds, unpacks or remembers.

use std::env;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

/// The variable that names the folder for the latest profile. If it is empty, none is remembered.
pub const STATE_VARIABLE: &str = "LOCKTUNE_STATE_DIR";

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

/// Returns the folder for the latest profile: [`STATE_VARIABLE`] if that is set, or else `locktune` in
/// `/var/lib` for root and in the XDG state folder for other users.
pub fn default_state_folder() -> Option<PathBuf> {
    let given = |name| env::var_os(name).map(PathBuf::from);
    match given(STATE_VARIABLE) {
        Some(folder) => Some(folder).filter(|folder| !folder.as_os_str().is_empty()),
        None if rustix::process::geteuid().is_root() => Some("/var/lib/locktune".into()),
        None => {
            let states = given("XDG_STATE_HOME").filter(|folder| folder.is_absolute());
            Some(states.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("locktune"))
        }
    }
}
