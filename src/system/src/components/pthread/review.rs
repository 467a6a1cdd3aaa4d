// SPDX-License-Identifier: MIT
//! The result of reading a program's code for hazards. [`super::code`] does the reading.

use std::collections::BTreeSet;

/// What was found in some files. The default says that all were read, and are harmless.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// What makes delegation unsafe.
    pub hazard: Option<String>,
    /// Whether the program could install a seccomp filter that the library would not see.
    pub hides_filter: bool,
    /// Why some of the code could not be read.
    pub gap: Option<String>,
    /// The files that have been read, by device and inode.
    pub(super) seen: BTreeSet<(u64, u64)>,
}

impl Review {
    /// Why delegation must not be chosen automatically.
    pub fn doubt(&self) -> Option<String> {
        self.hazard.clone().or(self.gap.clone())
    }
}
