// SPDX-License-Identifier: MIT
//! The lock module's private locks, which `locktune selftest` contends. `kernel/core/torture.c`
//! describes their file.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use locktune_core::lock::Kind;
use locktune_core::plan::request::Request;
use locktune_core::policy::Policy;

use crate::machine::Sysroot;
use crate::modules::module::Module;
use crate::modules::record;

const NAME: &str = "locktune_locks:torture";

/// Returns the request that gives the private lock of this kind a policy.
pub fn request(policy: Policy, kind: Kind) -> Request<'static> {
    let parameters = Default::default();
    Request { name: NAME, policy, parameters, kind, entry: None, delegation: None }
}

pub(super) fn is_its_lock(request: &Request) -> bool {
    request.name == NAME
}

/// A stretch of time in which one thread takes a lock again and again, and at least once.
#[derive(Clone, Copy)]
pub struct Stint {
    /// The kind of lock, or `None` to enter the sections without one.
    pub kind: Option<Kind>,
    /// When to begin and to end, on `CLOCK_MONOTONIC`.
    pub start: Duration,
    pub end: Duration,
    pub hold: Duration,
    pub think: Duration,
}

/// What a thread saw in a [`Stint`]. Each section draws the next ticket.
#[derive(Clone, Copy, Debug)]
pub struct Turns {
    pub began: Duration,
    pub count: u64,
    /// How often a section found another thread's mark on its data.
    pub clashes: u64,
    pub first_ticket: u64,
    pub last_ticket: u64,
}

/// One thread's handle on the private locks.
pub struct Torture(File);

impl Torture {
    pub fn open(root: &Sysroot) -> Result<Self> {
        let path = root.path(Module::Locks.proc_file("torture"));
        let file = File::options().read(true).write(true).open(path);
        file.map(Self).context("cannot open the module's private locks")
    }

    pub fn run(&mut self, stint: Stint) -> Result<Turns> {
        let kind = stint.kind.map_or("none".into(), |kind| kind.to_string());
        let times = [stint.start, stint.end, stint.hold, stint.think];
        let times = times.map(|time| time.as_nanos().to_string()).join(" ");
        self.0.write_all(format!("{kind} {times}").as_bytes())?;
        self.0.rewind()?;
        let text = io::read_to_string(&self.0)?;
        let (_, turns) = record::lines(&text).next().context("the module reports no turns")?;
        Ok(Turns {
            began: Duration::from_nanos(turns.get("began_ns")?),
            count: turns.get("count")?,
            clashes: turns.get("clashes")?,
            first_ticket: turns.get("first_ticket")?,
            last_ticket: turns.get("last_ticket")?,
        })
    }
}
