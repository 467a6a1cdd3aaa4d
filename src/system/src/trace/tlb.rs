// SPDX-License-Identifier: MIT
//! Who asks for TLB shootdowns, from `probes/tlb.bpf.c`.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use libbpf_rs::{MapCore, MapFlags};
use locktune_core::format;
use locktune_core::profile::{Avoidable, TlbSender};
use locktune_core::statistics::precise;

use self::skeleton::types;
use super::attached::{Attached, Probe};
use super::{Filter, Route, decode};
use crate::machine::Sysroot;

#[allow(unsafe_code, clippy::all, clippy::undocumented_unsafe_blocks)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/tlb.skel.rs"));

    // SAFETY: it consists of integers alone.
    crate::trace::any_bit_pattern!(types::sender);
}

const PROBE: Probe = Probe {
    object: include_bytes!(concat!(env!("OUT_DIR"), "/tlb.bpf.o")),
    source: checkout_file!("probes/tlb.bpf.c"),
    tracepoints: &["sched_process_fork", "tlb_flush"],
};

/// The attached probe that counts TLB shootdown requests by process and cause.
pub struct TlbTracer {
    root: Sysroot,
    probe: Attached,
    /// The number of requests that have been returned so far, for each key of the probe's map.
    reported: HashMap<Vec<u8>, u64>,
}

/// The shootdown requests of one watch.
pub struct Requests {
    pub senders: Vec<TlbSender>,
    /// The share that ABIS would avoid, or `None` if there were no requests.
    pub avoidable: Option<Avoidable>,
    /// The number that could not be recorded.
    pub lost: u64,
}

impl TlbTracer {
    pub fn start(root: &Sysroot, route: Route, filter: &Filter) -> Result<Self> {
        ensure!(cfg!(target_arch = "x86_64"), "only x86-64 flushes other TLBs by interrupts");
        let probe =
            PROBE.attach(root, route, filter, &[], &[]).context("the TLB probe was not loaded")?;
        Ok(Self { root: root.clone(), probe, reported: HashMap::new() })
    }

    /// Returns the requests since the last call, busiest sender first. A sender that made none is
    /// removed from the map, which short-lived processes would otherwise fill.
    pub fn new_requests(&mut self) -> Result<Vec<TlbSender>> {
        let map = self.probe.map("senders");
        let mut senders = Vec::new();
        for key in map.keys().collect::<Vec<_>>() {
            let total: u64 = decode(&map.lookup(&key, MapFlags::ANY)?.unwrap_or_default())?;
            let earlier = self.reported.insert(key.clone(), total);
            if earlier == Some(total) {
                map.delete(&key)?;
                self.reported.remove(&key);
                continue;
            }
            let sender: types::sender = decode(&key)?;
            senders.push(TlbSender {
                pid: sender.pid,
                process: format::from_field(&sender.name),
                cause: cause_name(sender.cause),
                requests: total.saturating_sub(earlier.unwrap_or(0)),
            });
        }
        senders.sort_by_key(|sender| (Reverse(sender.requests), sender.pid));
        Ok(senders)
    }

    /// Detaches the probe, and returns all that it saw. [`Self::new_requests`] must not have been
    /// called.
    pub fn finish(mut self) -> Result<Requests> {
        self.probe.detach();
        let senders = self.new_requests()?;
        let count = |name| decode::<u64>(&self.probe.variable(name)?);
        let all: u64 = senders.iter().map(|sender| sender.requests).sum();
        let share = |count: u64| precise(count as f64 / all as f64);
        let (unused, maybe_unused) = (count("unused")?, count("maybe_unused")?);
        Ok(Requests {
            senders,
            avoidable: (all > 0).then(|| Avoidable {
                likely: share(unused),
                at_most: share(unused + maybe_unused),
            }),
            lost: count("lost")? + self.probe.recursion_misses(&self.root, "tlb_flush")?,
        })
    }
}

fn cause_name(cause: i32) -> String {
    let name = match cause.into() {
        -1 => "page fault or interrupt",
        -2 => "reclaim",
        -3 => "kernel thread",
        libc::SYS_brk => "brk",
        libc::SYS_clone | libc::SYS_clone3 => "fork",
        libc::SYS_execve => "execve",
        libc::SYS_exit | libc::SYS_exit_group => "exit",
        libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_msync => "write-back",
        libc::SYS_ftruncate => "ftruncate",
        libc::SYS_madvise | libc::SYS_process_madvise => "madvise",
        libc::SYS_mbind | libc::SYS_migrate_pages | libc::SYS_move_pages => "migration",
        libc::SYS_mmap => "mmap",
        libc::SYS_mprotect | libc::SYS_pkey_mprotect => "mprotect",
        libc::SYS_mremap => "mremap",
        libc::SYS_munmap => "munmap",
        _ => return format!("other, around syscall {cause}"),
    };
    name.to_owned()
}
