// SPDX-License-Identifier: MIT
//! The cost of one TLB shootdown: `mprotect` with another thread running, less the same call with
//! that thread asleep, when its CPU needs no interrupt.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::machine::affinity;
use crate::machine::cpu::CpuId;
use crate::stats::{median, rounded};

const ROUNDS: usize = 15;
const CALLS_PER_ROUND: usize = 101;
const ROUND_TIME: Duration = Duration::from_millis(30);

struct Page(*mut libc::c_void);

impl Page {
    fn map() -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choosing.
        Ok(Self(unsafe { mm::mmap_anonymous(ptr::null_mut(), 1, access, MapFlags::PRIVATE) }?))
    }

    /// Times taking write access away, which no CPU may go on caching.
    fn time_protect(&self) -> Result<f64> {
        // SAFETY: the page is ours alone, and is written only while it is writable.
        unsafe {
            mm::mprotect(self.0, 1, MprotectFlags::READ | MprotectFlags::WRITE)?;
            self.0.cast::<u8>().write_volatile(1);
            let started = Instant::now();
            mm::mprotect(self.0, 1, MprotectFlags::READ)?;
            Ok(started.elapsed().as_nanos() as f64)
        }
    }

    fn typical_protect_ns(&self) -> Result<f64> {
        let (started, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || times.len() < CALLS_PER_ROUND && started.elapsed() < ROUND_TIME {
            times.push(self.time_protect()?);
        }
        median(&times).context("no samples")
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the page any more.
        let _ = unsafe { mm::munmap(self.0, 1) };
    }
}

pub fn cost_ns(sender: CpuId, receiver: CpuId) -> Result<f64> {
    affinity::run_on(sender, || {
        let page = Page::map()?;
        let mut added = Vec::new();
        for _ in 0..ROUNDS {
            let alone = page.typical_protect_ns()?;
            added.push(while_spinning_on(receiver, || page.typical_protect_ns())? - alone);
        }
        let cost = median(&added).unwrap_or(0.0);
        ensure!(cost > 0.0, "a second running thread added no measurable cost");
        Ok(rounded(cost))
    })
}

fn while_spinning_on<T>(cpu: CpuId, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let done = AtomicBool::new(false);
    let (ready, started) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = ready.send(affinity::pin(cpu));
            // No pause instruction: a hypervisor would take it for a hint to run someone else.
            #[allow(clippy::missing_spin_loop)]
            while !done.load(Relaxed) {}
        });
        let result = started
            .recv()
            .context("the helper thread died")
            .and_then(|pinned| pinned.and_then(|()| work()));
        done.store(true, Relaxed);
        result
    })
}
