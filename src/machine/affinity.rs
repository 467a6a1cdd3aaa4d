// SPDX-License-Identifier: MIT
//! Which CPUs the calling thread may run on. The masks are sized for [`MAX_CPUS`]; those of libc
//! and rustix stop at 1,024.
#![allow(unsafe_code)]

use std::io;

use anyhow::{Context, Result, ensure};

use super::cpu::{CpuId, CpuSet, MAX_CPUS};

const WORD_BITS: usize = libc::c_ulong::BITS as usize;
type Mask = [libc::c_ulong; MAX_CPUS / WORD_BITS];

pub fn allowed() -> Result<CpuSet> {
    let mut mask: Mask = [0; MAX_CPUS / WORD_BITS];
    // SAFETY: the kernel writes at most the given size, which is that of `mask`.
    if unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error()).context("cannot read the allowed CPUs");
    }
    let ids = (0..MAX_CPUS).filter(|id| mask[id / WORD_BITS] >> (id % WORD_BITS) & 1 == 1);
    Ok(ids.map(|id| CpuId(id as u32)).collect())
}

/// Moves the calling thread to `cpu` for good, and checks that it arrived: sandboxes exist that
/// accept the request and ignore it.
pub fn pin(cpu: CpuId) -> Result<()> {
    let mut mask: Mask = [0; MAX_CPUS / WORD_BITS];
    let id = cpu.0 as usize;
    *mask.get_mut(id / WORD_BITS).with_context(|| format!("there is no CPU {cpu}"))? =
        1 << (id % WORD_BITS);
    // SAFETY: the kernel reads at most the given size, which is that of `mask`.
    if unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error()).context(format!("cannot pin to CPU {cpu}"));
    }
    ensure!(current() == cpu, "pinning to CPU {cpu} was ignored");
    Ok(())
}

pub fn current() -> CpuId {
    CpuId(rustix::thread::sched_getcpu() as u32)
}

/// Makes the calling thread's new pages come from its own node, even under `numactl
/// --interleave`. Where this is refused, first touch does the same by default.
pub fn prefer_local_memory() {
    // SAFETY: MPOL_LOCAL takes no node mask, so the kernel reads no memory.
    unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_LOCAL, 0usize, 0usize) };
}

/// Runs `work` on a new thread that is pinned to `cpu`.
pub fn run_on<T: Send>(cpu: CpuId, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| scope.spawn(|| pin(cpu).and_then(|()| work())).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_has_one_cpu_and_its_parent_keeps_all() {
        let before = allowed().unwrap();
        let last = *before.last().unwrap();
        assert_eq!(run_on(last, allowed).unwrap(), CpuSet::from([last]));
        assert_eq!(allowed().unwrap(), before);
        assert!(run_on(CpuId(8191), allowed).is_err());
    }
}
