// SPDX-License-Identifier: MIT
//! The eBPF tracers in `probes/`: loading them, and reading what they summed.

mod attached;
pub mod bcc;
pub mod btf;
mod filter;
pub mod kernel_map;
mod loader;
pub mod locks;
pub mod naming;
pub mod requirements;
pub mod shapes;
mod slow_paths;
pub mod syscalls;
pub mod tlb;
pub mod waits;

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use libbpf_rs::OpenObject;

pub use self::filter::Filter;
use crate::check::require;
use crate::machine::kernel::Kernel;
use crate::machine::{Machine, Sysroot, real_time};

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
    pub fn check(self, machine: &Machine) -> Result<Self> {
        let kernel = &machine.kernel();
        require(requirements::tracing(kernel, self))?;
        require([real_time::requirement(machine)]).map(|()| self.on(kernel))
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

/// Sets the initial value of the probe's variable `name`, before the probe is loaded.
fn preset(open: &mut OpenObject, name: &str, value: &[u8]) -> Result<()> {
    let found = open.maps_mut().find(|map| attached::short_name(map.name()) == name);
    Ok(found.with_context(|| format!("the probe has no {name}"))?.set_initial_value(value)?)
}
