// SPDX-License-Identifier: MIT
//! Passes what one process has taught the service on to later processes of its executable, such as
//! a restarted server, which has its code at other addresses.
//!
//! Only addresses are passed on. Each process's code is still read from that process.

use std::collections::HashMap;

use locktune_translate::translator::{Outline, Paths};

use crate::machine::maps::Maps;

/// The outline of one process's code, and where that process had its files.
struct Bequest {
    outline: Outline,
    maps: Maps,
}

/// The largest outline of each executable, by the executable's index in the module.
#[derive(Default)]
pub struct Inheritance(HashMap<u8, Bequest>);

impl Inheritance {
    /// Keeps the outline of `paths` if no other process has taught as much. `maps` reads the
    /// process's mappings.
    pub fn offer(&mut self, executable: u8, paths: &Paths, maps: impl FnOnce() -> Option<Maps>) {
        // A later process must have room for paths of its own.
        if !paths.is_nearly_full()
            && self.0.get(&executable).is_none_or(|known| known.outline.size() <= paths.size())
            && let Some(maps) = maps()
        {
            self.0.insert(executable, Bequest { outline: paths.outline(), maps });
        }
    }

    /// Returns what a process can expect of its code.
    pub fn outline_for(&self, executable: u8, maps: impl FnOnce() -> Option<Maps>) -> Outline {
        let moved = |known: &Bequest| {
            let maps = maps()?;
            Some(known.outline.moved(|address| known.maps.same_code_in(&maps, address)))
        };
        self.0.get(&executable).and_then(moved).unwrap_or_default()
    }
}
