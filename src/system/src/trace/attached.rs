// SPDX-License-Identifier: MIT
//! An eBPF probe before and after it is attached. The types are the same for libbpf and BCC.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use super::filter::Marking;
use crate::machine::Sysroot;

/// The key of an array map's first entry.
pub(super) const FIRST: &[u8] = &0u32.to_ne_bytes();

/// One of the eBPF probes in `probes/`, both compiled (for libbpf) and as source (for BCC).
pub(super) struct Probe {
    pub object: &'static [u8],
    pub source: &'static str,
    /// The tracepoints, in the order in which to attach them. The probe has a program named after
    /// each.
    pub tracepoints: &'static [&'static str],
}

/// A program of a probe, and a kernel function to attach it to.
pub(super) struct Kprobe {
    pub program: &'static str,
    pub function: String,
    pub at_return: bool,
}

/// The maps, programs and links of an attached probe.
#[derive(Default)]
pub(super) struct Attached {
    pub maps: HashMap<String, MapHandle>,
    pub programs: HashMap<String, OwnedFd>,
    /// Dropping a link detaches its program.
    pub links: Vec<Box<dyn Send + Sync>>,
    pub marking: Marking,
}

impl Attached {
    pub fn map(&self, name: &str) -> &MapHandle {
        &self.maps[name]
    }

    /// Reads the bytes of the probe's global variable `name`.
    pub fn variable(&self, name: &str) -> Result<Vec<u8>> {
        self.map(name).lookup(FIRST, MapFlags::ANY)?.context("a probe's variable has no value")
    }

    pub fn recursion_misses(&self, root: &Sysroot, program: &str) -> Result<u64> {
        super::recursion_misses(root, &self.programs[program])
    }

    /// Detaches the programs, in the reverse of the order of attaching. The maps can still be read.
    pub fn detach(&mut self) {
        while self.links.pop().is_some() {}
    }
}

/// Returns a map's name without its section prefix. A variable's map is named after its section, as
/// in `.data.name`.
pub(super) fn short_name(map: &std::ffi::OsStr) -> String {
    map.to_string_lossy().rsplit('.').next().unwrap_or_default().into()
}
