// SPDX-License-Identifier: MIT
//! The eBPF tracers in `probes/`: loading them, and reading what they summed.

mod attached;
pub mod bcc;
mod loader;
pub mod locks;
pub mod naming;
pub mod requirements;
pub mod syscalls;
pub mod tlb;

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use libbpf_rs::{MapCore, MapFlags, OpenObject};

use crate::check::require;
use crate::machine::kernel::Kernel;
use crate::machine::{Sysroot, processes};

/// The processes whose events a tracer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Machine,
    /// A process and its descendants, present and future.
    Family(u32),
    /// The processes that this process starts from now on.
    OwnChildren,
}

impl Filter {
    /// Sets the `workload` of `probes/workload.h`, which tells a probe whose events count.
    fn preset(self, root: &Sysroot, open: &mut OpenObject) -> Result<()> {
        let namespace =
            root.path("proc/self/ns/pid").metadata().context("cannot read /proc/self/ns/pid")?;
        let launcher = if self == Self::OwnChildren { std::process::id() } else { 0 };
        let fields = [(self == Self::Machine).into(), launcher, namespace.ino() as u32];
        loader::preset(open, "workload", bytemuck::bytes_of(&fields))
    }

    /// Marks the processes of the filter that exist already. Call it once the probe is following
    /// forks.
    fn mark_existing(self, root: &Sysroot, marked: &impl MapCore) -> Result<()> {
        let Self::Family(pid) = self else { return Ok(()) };
        for pid in processes::family(root, pid) {
            let key = (pid / 64).to_ne_bytes();
            let word =
                marked.lookup(&key, MapFlags::ANY)?.context("the process id is too large")?;
            let word = decode::<u64>(&word)? | 1 << (pid % 64);
            marked.update(&key, &word.to_ne_bytes(), MapFlags::ANY)?;
        }
        Ok(())
    }
}

/// The library that loads the eBPF probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    /// Use libbpf, or BCC if the kernel has no BTF.
    #[default]
    Auto,
    /// Use the probes that are compiled into the binary, fitted to the kernel by its BTF.
    Libbpf,
    /// Use the same probes, compiled against the kernel's headers. BCC traces no system calls.
    Bcc,
}

impl Route {
    /// Resolves `Auto` to the route for this kernel. Any other route is returned unchanged.
    pub fn on(self, kernel: &Kernel) -> Self {
        match self {
            Self::Auto if kernel.has_btf => Self::Libbpf,
            Self::Auto => Self::Bcc,
            chosen => chosen,
        }
    }

    /// Resolves the route and checks its requirements. The error names the obstacle, which the
    /// kernel's bare error would not.
    pub fn check(self, kernel: &Kernel) -> Result<Self> {
        require(requirements::tracing(kernel, self)).map(|()| self.on(kernel))
    }
}

fn is_debugging() -> bool {
    std::env::var_os("LOCKTUNE_DEBUG").is_some()
}

/// Stops libbpf from printing its own account of a failure, unless `LOCKTUNE_DEBUG` is set.
fn silence_libbpf() {
    if !is_debugging() {
        libbpf_rs::set_print(None);
    }
}

/// Lets [`decode`] read types that the skeletons generate. Each must be valid for any bytes.
macro_rules! any_bit_pattern {
    ($($type:ty),+) => {
        $(unsafe impl bytemuck::Zeroable for $type {}
        unsafe impl bytemuck::AnyBitPattern for $type {})+
    };
}
use any_bit_pattern;

/// Reads a `T` from the start of a map's key or value. A per-CPU value is padded, so there may be
/// more bytes than the type has.
fn decode<T: bytemuck::AnyBitPattern>(bytes: &[u8]) -> Result<T> {
    let value = bytes.get(..size_of::<T>()).context("an eBPF map has the wrong layout")?;
    Ok(bytemuck::pod_read_unaligned(value))
}

/// Returns the number of events that the kernel dropped because they interrupted the same program.
fn recursion_misses(root: &Sysroot, program: &impl AsFd) -> Result<u64> {
    let info = root.read(format!("proc/self/fdinfo/{}", program.as_fd().as_raw_fd()))?;
    let misses = info.lines().find_map(|line| line.strip_prefix("recursion_misses:"));
    Ok(misses.context("the kernel does not count missed events")?.trim().parse()?)
}
