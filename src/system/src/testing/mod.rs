// SPDX-License-Identifier: MIT
//! Made-up machines for this crate's unit tests.

mod fake_machine;

use locktune_core::catalogue::Entry;
use tempfile::TempDir;

pub use self::fake_machine::{FakeMachine, Fault};
use crate::machine::{Machine, Sysroot};

/// Creates a sysroot from the given files. It lasts as long as the returned folder.
pub fn fake(files: &[(&str, &str)]) -> (TempDir, Sysroot) {
    let folder = locktune_fixtures::folder_with(files);
    let root = Sysroot::new(folder.path());
    (folder, root)
}

/// Returns a machine with made-up files but the real `Control`, so that it really kills processes.
#[expect(clippy::disallowed_methods)]
pub fn with_live_control(root: Sysroot) -> Machine {
    Machine { root, ..Machine::live() }
}

/// Parses a catalogue entry for an rwsem with these `names`, and the `rest` of its TOML.
pub fn entry(names: &str, rest: &str) -> Entry {
    toml::from_str(&locktune_fixtures::catalogue_entry(names, rest)).unwrap()
}
