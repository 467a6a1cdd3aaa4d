// SPDX-License-Identifier: MIT
//! A probe before and after it is attached, in the same terms for both ways of loading it.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::machine::Sysroot;

/// The key of an array map's first entry.
pub(super) const FIRST: &[u8] = &0u32.to_ne_bytes();

/// One of `probes/`, compiled and as source.
pub(super) struct Probe {
    pub object: &'static [u8],
    pub source: &'static str,
    /// In the order to attach them. Each has a program of its name.
    pub tracepoints: &'static [&'static str],
}

#[derive(Default)]
pub(super) struct Attached {
    pub maps: HashMap<String, MapHandle>,
    pub programs: HashMap<String, OwnedFd>,
    pub links: Vec<OwnedFd>,
}

impl Attached {
    pub fn map(&self, name: &str) -> &MapHandle {
        &self.maps[name]
    }

    pub fn variable(&self, name: &str) -> Result<Vec<u8>> {
        self.map(name).lookup(FIRST, MapFlags::ANY)?.context("a probe's variable has no value")
    }

    pub fn recursion_misses(&self, root: &Sysroot, program: &str) -> Result<u64> {
        super::recursion_misses(root, &self.programs[program])
    }

    /// In the reverse of the order of attaching. The maps can still be read.
    pub fn detach(&mut self) {
        while self.links.pop().is_some() {}
    }
}

/// A variable's map is called after its section, as `.data.name` is.
pub(super) fn short_name(map: &std::ffi::OsStr) -> String {
    map.to_string_lossy().rsplit('.').next().unwrap_or_default().into()
}
