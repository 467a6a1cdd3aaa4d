// SPDX-License-Identifier: MIT
//! Measures a tick of the time stamp counter, with which the library times waits.
#![allow(unsafe_code)]

use std::thread;
use std::time::{Duration, Instant};

/// The time between the two readings. A reading is good to about 50 ns, so this gives the tick to a
/// few parts in ten thousand.
const INTERVAL: Duration = Duration::from_micros(250);
const TRIES: usize = 4;

#[cfg(target_arch = "x86_64")]
fn counter() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, which touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// A stub for other architectures, since the library is built only for x86-64.
#[cfg(not(target_arch = "x86_64"))]
fn counter() -> u64 {
    0
}

/// Reads the clock and the counter at one moment. It keeps the quickest of several tries, which is
/// the least likely to have been interrupted.
fn reading() -> (Instant, u64) {
    let tries = (0..TRIES).map(|_| (Instant::now(), counter(), Instant::now()));
    let quickest = tries.min_by_key(|&(before, _, after)| after - before);
    let (before, ticks, after) = quickest.expect("there is at least one try");
    (before + (after - before) / 2, ticks)
}

/// Measures the length of one tick of the time stamp counter, in picoseconds.
pub fn picoseconds() -> u32 {
    let (start, first) = reading();
    thread::sleep(INTERVAL);
    let (end, last) = reading();
    ((end - start).as_secs_f64() * 1e12 / last.wrapping_sub(first) as f64).round() as u32
}
