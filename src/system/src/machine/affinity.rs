// SPDX-License-Identifier: MIT
//! Reads and sets the CPUs that a thread may run on. The masks are sized for [`MAX_CPUS`], because
//! those of libc and rustix stop at 1,024 CPUs.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use anyhow::{Context, Result, ensure};
use locktune_core::cpu::{CpuId, CpuSet, MAX_CPUS};

const WORD_BITS: usize = libc::c_ulong::BITS as usize;
type Mask = [libc::c_ulong; MAX_CPUS / WORD_BITS];

/// Returns the CPUs that the calling thread may run on.
pub fn allowed() -> Result<CpuSet> {
    let mut mask: Mask = [0; MAX_CPUS / WORD_BITS];
    // SAFETY: the kernel writes at most the given size, which is that of `mask`.
    if unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error()).context("cannot read the allowed CPUs");
    }
    let ids = (0..MAX_CPUS).filter(|id| mask[id / WORD_BITS] >> (id % WORD_BITS) & 1 == 1);
    Ok(ids.map(|id| CpuId(id as u32)).collect())
}

fn mask_of(cpus: &CpuSet) -> Result<Mask> {
    let mut mask: Mask = [0; MAX_CPUS / WORD_BITS];
    for cpu in cpus {
        let id = cpu.0 as usize;
        *mask.get_mut(id / WORD_BITS).with_context(|| format!("there is no CPU {cpu}"))? |=
            1 << (id % WORD_BITS);
    }
    Ok(mask)
}

fn allow(cpus: &CpuSet) -> Result<()> {
    let mask = mask_of(cpus)?;
    // SAFETY: the kernel reads at most the given size, which is that of `mask`.
    if unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error()).context("cannot set a thread's CPUs");
    }
    Ok(())
}

/// Moves the calling thread to `cpu`, and checks that it arrived, because some sandboxes accept the
/// request and ignore it. This blocks for as long as another task monopolises `cpu`, so only
/// [`pinned`](super::pinned) calls it.
pub(super) fn pin(cpu: CpuId) -> Result<()> {
    allow(&[cpu].into())?;
    ensure!(current() == cpu, "pinning a thread was ignored");
    Ok(())
}

/// Moves a live thread to the caller's CPU, which is evidently available, and then lets it run
/// wherever the caller may. Only widening its affinity would leave it waiting where it is.
pub(super) fn unpin(thread: &JoinHandle<()>) {
    for mask in [Ok([current()].into()), allowed()].iter().flatten().flat_map(mask_of) {
        // SAFETY: the handle keeps the thread's id valid, and the size is that of `mask`.
        unsafe {
            libc::pthread_setaffinity_np(
                thread.as_pthread_t(),
                size_of::<Mask>(),
                mask.as_ptr().cast(),
            )
        };
    }
}

/// A guard that keeps the calling thread, and the threads and programs that it starts, on a set of
/// CPUs. Dropping it restores the calling thread's affinity.
pub struct Confinement {
    before: CpuSet,
}

impl Confinement {
    pub fn to(cpus: &CpuSet) -> Result<Self> {
        let before = allowed()?;
        allow(cpus).map(|()| Self { before })
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        let _ = allow(&self.before);
    }
}

/// Returns the CPU that the calling thread is running on.
pub fn current() -> CpuId {
    CpuId(rustix::thread::sched_getcpu() as u32)
}

/// Makes the calling thread's new pages come from its own node, even under `numactl
/// --interleave`. Where this is refused, first touch does the same by default.
pub fn prefer_local_memory() {
    // SAFETY: MPOL_LOCAL takes no node mask, so the kernel reads no memory.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_LOCAL, 0usize, 0usize) };
}
