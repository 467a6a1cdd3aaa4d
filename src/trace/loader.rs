// SPDX-License-Identifier: MIT
//! Loads and attaches a probe by either route. Its reader then cannot tell which it was.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, MapHandle, ObjectBuilder, OpenObject};

use super::{Filter, Route, bcc};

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

/// A variable's map is called after its section, as `.data.name` is.
pub(super) fn short_name(map: &std::ffi::OsStr) -> String {
    map.to_string_lossy().rsplit('.').next().unwrap_or_default().into()
}

pub(super) fn preset(open: &mut OpenObject, name: &str, value: &[u8]) -> Result<()> {
    let found = open.maps_mut().find(|map| short_name(map.name()) == name);
    Ok(found.with_context(|| format!("the probe has no {name}"))?.set_initial_value(value)?)
}

impl Probe {
    /// `route` is not `Auto`. `presets` are settings and variables, by name.
    pub fn attach(
        &self,
        route: Route,
        filter: Filter,
        presets: &[(&str, &[u8])],
    ) -> Result<Attached> {
        super::silence_libbpf();
        let mut open = ObjectBuilder::default().open_memory(self.object)?;
        filter.preset(&mut open)?;
        presets.iter().try_for_each(|(name, value)| preset(&mut open, name, value))?;
        let attached =
            if route == Route::Bcc { bcc::attach(self, &open)? } else { self.with_libbpf(open)? };
        filter.mark_existing(attached.map("marked"))?;
        Ok(attached)
    }

    fn with_libbpf(&self, open: OpenObject) -> Result<Attached> {
        let (object, mut attached) = (open.load()?, Attached::default());
        for map in object.maps() {
            attached.maps.insert(short_name(map.name()), MapHandle::try_from(&map)?);
        }
        for &name in self.tracepoints {
            let program = object.progs_mut().find(|program| program.name() == name);
            let program = program.with_context(|| format!("the probe has no {name}"))?;
            attached.links.push(program.attach()?.as_fd().try_clone_to_owned()?);
            attached.programs.insert(name.into(), program.as_fd().try_clone_to_owned()?);
        }
        Ok(attached)
    }
}

impl Attached {
    pub fn map(&self, name: &str) -> &MapHandle {
        &self.maps[name]
    }

    pub fn variable(&self, name: &str) -> Result<Vec<u8>> {
        self.map(name).lookup(FIRST, MapFlags::ANY)?.context("a probe's variable has no value")
    }

    pub fn recursion_misses(&self, program: &str) -> Result<u64> {
        super::recursion_misses(&self.programs[program])
    }

    /// In the reverse of the order of attaching. The maps can still be read.
    pub fn detach(&mut self) {
        while self.links.pop().is_some() {}
    }
}
