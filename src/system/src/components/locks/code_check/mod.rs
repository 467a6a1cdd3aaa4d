// SPDX-License-Identifier: MIT
//! Checks the running kernel's machine code against a lock's audit, so that delegation need not
//! trust a version number.
//!
//! It follows every path from each call of a lock function, through all callees, to the matching
//! unlock. On the way, the code may read only those fields of `current` that the lock's entry
//! shares. `docs/delegation.md` says what the check assumes.

mod effects;
mod image;
mod registers;
#[cfg(test)]
mod tests;
mod walk;

use std::ops::Range;

use locktune_core::catalogue::Identity;
use locktune_core::lock::Kind;

pub use self::image::Image;
use self::walk::Walk;
use crate::machine::kallsyms::Symbols;

/// Why a function is not cleared.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// Its section would behave differently on another thread.
    Unsafe(String),
    /// The check could not follow it.
    Undecided(String),
}

/// Returns the fields of a task that two tasks have in common if they share `identity`.
fn fields_of(identity: Identity) -> &'static [&'static str] {
    match identity {
        Identity::Credentials => &["cred", "real_cred"],
        Identity::Files => &["files"],
        Identity::Mm => &["mm"],
        Identity::Namespaces => &["nsproxy"],
        Identity::Cgroup => &["cgroups"],
        Identity::Allocator => &["mempolicy", "active_memcg"],
    }
}

/// Checks all the sections on locks of this `kind` that begin in `code`, which is one function with
/// its clones and fragments.
pub fn check(
    image: &Image,
    symbols: &Symbols,
    kind: Kind,
    shares: &[Identity],
    code: &[Range<u64>],
) -> Result<(), Doubt> {
    let shared = Vec::from_iter(shares.iter().flat_map(|&identity| fields_of(identity)).copied());
    Walk::new(image, symbols, kind, &shared, code).run()
}
