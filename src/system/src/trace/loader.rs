// SPDX-License-Identifier: MIT
//! Loads and attaches a probe with libbpf or BCC. The code that reads the probe works the same with
//! either.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapHandle, ObjectBuilder, OpenObject};

use super::attached::{Attached, Kprobe, Probe, short_name};
use super::{Filter, Route, bcc, preset};
use crate::machine::Sysroot;

impl Probe {
    /// Loads and attaches the probe. `route` must not be `Auto`. `presets` are the initial values
    /// of the probe's settings and variables, by name. Only libbpf attaches `kprobes`, in their order.
    pub fn attach(
        &self,
        root: &Sysroot,
        route: Route,
        filter: &Filter,
        presets: &[(&str, &[u8])],
        kprobes: &[Kprobe],
    ) -> Result<Attached> {
        super::silence_libbpf();
        let mut open = ObjectBuilder::default().open_memory(self.object)?;
        filter.preset(root, &mut open)?;
        presets.iter().try_for_each(|(name, value)| preset(&mut open, name, value))?;
        let mut attached = if route == Route::Bcc {
            bcc::attach(self, &open)?
        } else {
            self.with_libbpf(open, kprobes)?
        };
        attached.marking = filter.mark(root, MapHandle::try_from(attached.map("marked"))?)?;
        Ok(attached)
    }

    fn with_libbpf(&self, open: OpenObject, kprobes: &[Kprobe]) -> Result<Attached> {
        let (object, mut attached) = (open.load()?, Attached::default());
        for map in object.maps() {
            attached.maps.insert(short_name(map.name()), MapHandle::try_from(&map)?);
        }
        let program = |name: &str| {
            let program = object.progs_mut().find(|program| program.name() == name);
            program.with_context(|| format!("the probe has no {name}"))
        };
        for &name in self.tracepoints {
            let program = program(name)?;
            attached.links.push(Box::new(program.attach()?));
            attached.programs.insert(name.into(), program.as_fd().try_clone_to_owned()?);
        }
        for Kprobe { program: name, function, at_return } in kprobes {
            let link = program(name)?.attach_kprobe(*at_return, function);
            attached
                .links
                .push(Box::new(link.with_context(|| format!("cannot probe {function}"))?));
        }
        Ok(attached)
    }
}
