// SPDX-License-Identifier: MIT
//! The eBPF tracers in `probes/`: loading them, and reading what they summed.

pub mod locks;
pub mod naming;
pub mod syscalls;
pub mod tlb;

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use libbpf_rs::{MapCore, MapFlags};

use crate::doctor;
use crate::machine::kernel::Kernel;
use crate::machine::{Sysroot, processes};

/// Whose events count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Machine,
    /// A process and its descendants, present and future.
    Family(u32),
    /// Whatever this process starts from now on.
    OwnChildren,
}

impl Filter {
    /// The settings of `probes/workload.h`: `whole_machine`, `launcher` and `pid_namespace`.
    fn settings(self) -> Result<(bool, u32, u32)> {
        let namespace =
            std::fs::metadata("/proc/self/ns/pid").context("cannot read /proc/self/ns/pid")?;
        let launcher = if self == Self::OwnChildren { std::process::id() } else { 0 };
        Ok((self == Self::Machine, launcher, namespace.ino() as u32))
    }

    /// Marks the processes that exist already. Call it once forks are being followed.
    fn mark_existing(self, marked: &impl MapCore) -> Result<()> {
        let Self::Family(pid) = self else { return Ok(()) };
        for pid in processes::family(&Sysroot::live(), pid) {
            let key = (pid / 64).to_ne_bytes();
            let word =
                marked.lookup(&key, MapFlags::ANY)?.context("the process id is too large")?;
            let word = decode::<u64>(&word)? | 1 << (pid % 64);
            marked.update(&key, &word.to_ne_bytes(), MapFlags::ANY)?;
        }
        Ok(())
    }
}

/// Names the obstacle to tracing, if there is one, which the kernel's bare error would not.
pub fn check(kernel: &Kernel) -> Result<()> {
    doctor::require(doctor::tracing(kernel))
}

/// libbpf prints its own account of a failure, and `LOCKTUNE_DEBUG` lets it.
fn silence_libbpf() {
    if std::env::var_os("LOCKTUNE_DEBUG").is_none() {
        libbpf_rs::set_print(None);
    }
}

/// A skeleton borrows a pointer-sized home for as long as it lives. Leaking that spares every
/// owner a lifetime; the programs and maps are still released on drop.
fn skeleton_home() -> &'static mut std::mem::MaybeUninit<libbpf_rs::OpenObject> {
    Box::leak(Box::new_uninit())
}

fn decode<T: plain::Plain + Default>(bytes: &[u8]) -> Result<T> {
    let mut value = T::default();
    ensure!(plain::copy_from_bytes(&mut value, bytes).is_ok(), "an eBPF map has the wrong layout");
    Ok(value)
}

/// Events that the kernel dropped because they interrupted the same program.
fn recursion_misses(program: &impl AsFd) -> Result<u64> {
    let info = Sysroot::live().read(format!("proc/self/fdinfo/{}", program.as_fd().as_raw_fd()))?;
    let misses = info.lines().find_map(|line| line.strip_prefix("recursion_misses:"));
    Ok(misses.context("the kernel does not count missed events")?.trim().parse()?)
}
