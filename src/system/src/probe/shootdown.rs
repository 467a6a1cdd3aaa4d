// SPDX-License-Identifier: MIT
//! Measures the cost of one TLB shootdown. That is the time of `mprotect` while another thread is
//! running, minus the time of the same call while that thread is asleep and its CPU needs no
//! interrupt.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use locktune_core::statistics::{median, rounded};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use crate::machine::pacer::Pacer;
use crate::machine::pinned::{self, PinnedThread};

/// The number of rounds with a result that are wanted.
const ROUNDS: usize = 15;
/// The fewest rounds with a result that are accepted.
const MIN_ROUNDS: usize = 3;
/// The most rounds that are tried.
const MAX_ROUNDS: usize = 45;
/// How long the sender waits for the receiver to start spinning.
const START_LIMIT: Duration = Duration::from_millis(10);
const CALLS_PER_ROUND: usize = 101;
const ROUND_TIME: Duration = Duration::from_millis(30);

struct Page(*mut libc::c_void);

impl Page {
    fn map() -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choosing.
        Ok(Self(unsafe { mm::mmap_anonymous(ptr::null_mut(), 1, access, MapFlags::PRIVATE) }?))
    }

    /// Times an `mprotect` that removes write access, which every CPU must then flush from its TLB.
    /// The result is in nanoseconds.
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
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the page any more.
        let _ = unsafe { mm::munmap(self.0, 1) };
    }
}

/// The state that the receiver's thread shares with the sender's.
#[derive(Default)]
struct Spinner {
    /// A counter that grows for as long as the receiver's thread is really running.
    turns: AtomicU64,
    must_stop: AtomicBool,
}

impl Spinner {
    fn spin(&self) {
        // There is no pause instruction, which a hypervisor would take as a hint to run another
        // vCPU.
        while !self.must_stop.load(Relaxed) {
            self.turns.fetch_add(1, Relaxed);
        }
    }

    /// Returns the median time of the calls during which the receiver ran. Other calls are
    /// discarded, because a preempted receiver needs no interrupt.
    fn time_calls(&self, limit: Duration) -> Result<Option<f64>> {
        let started = Instant::now();
        while self.turns.load(Relaxed) == 0 && started.elapsed() < START_LIMIT {}
        typical_protect_ns(limit, |page| {
            let before = self.turns.load(Relaxed);
            let ns = page.time_protect()?;
            Ok((self.turns.load(Relaxed) != before).then_some(ns))
        })
    }
}

/// The median of the times that `sample` gives within `limit`, if it gives any.
fn typical_protect_ns(
    limit: Duration,
    sample: impl Fn(&Page) -> Result<Option<f64>>,
) -> Result<Option<f64>> {
    let page = Page::map()?;
    // The first call also has to fault the page in.
    page.time_protect()?;
    let (started, mut times) = (Instant::now(), Vec::new());
    loop {
        times.extend(sample(&page)?);
        if times.len() == CALLS_PER_ROUND || started.elapsed() >= limit {
            return Ok(median(&times));
        }
    }
}

/// Returns the nanoseconds that a running receiver adds to a call, or `None` if it never ran at the
/// same time as the sender.
fn round(sender: &PinnedThread, receiver: &PinnedThread, limit: Duration) -> Result<Option<f64>> {
    let alone =
        sender.run(move || typical_protect_ns(limit, |page| page.time_protect().map(Some)))??;
    let spinner = Arc::new(Spinner::default());
    let (spun, watched) = (spinner.clone(), spinner.clone());
    let spinning = receiver.submit(move || spun.spin());
    let with_receiver = sender.run(move || {
        let ns = watched.time_calls(limit);
        watched.must_stop.store(true, Relaxed);
        ns
    });
    // Stop the receiver here too, since a starved sender has not done so.
    spinner.must_stop.store(true, Relaxed);
    pinned::wait_for(vec![spinning]).remove(0)?;
    Ok(with_receiver??.zip(alone).map(|(with_receiver, alone)| with_receiver - alone))
}

/// Measures what one shootdown from the CPU of `sender` to that of `receiver` costs the sender.
pub fn cost_ns(sender: &PinnedThread, receiver: &PinnedThread, mut pacer: Pacer) -> Result<f64> {
    // The sender runs twice in a round, and the receiver once.
    let limit = ROUND_TIME.min(pacer.step_limit() / 3);
    let mut added = Vec::new();
    for _ in 0..MAX_ROUNDS {
        added.extend(pacer.run(|| round(sender, receiver, limit))??);
        if added.len() == ROUNDS {
            break;
        }
    }
    ensure!(added.len() >= MIN_ROUNDS, "the two CPUs were too busy to run both threads at once");
    let cost = median(&added).unwrap_or(0.0);
    ensure!(cost > 0.0, "a second running thread added no measurable cost");
    Ok(rounded(cost))
}
