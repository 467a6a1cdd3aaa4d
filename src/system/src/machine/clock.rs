// SPDX-License-Identifier: MIT
//! The kernel's clocks that the standard library does not read for us.
#![allow(unsafe_code)]

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;
use std::time::Duration;

fn read(clock: libc::clockid_t) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Reads `CLOCK_MONOTONIC`, with which the tracers and the preload library stamp the start of a
/// wait. [`std::time::Instant`] does not expose its raw value.
pub fn monotonic() -> Duration {
    read(libc::CLOCK_MONOTONIC).unwrap_or_default()
}

pub(super) fn cpu_time_of(thread: &JoinHandle<()>) -> Option<Duration> {
    let mut clock = 0;
    // SAFETY: the handle keeps the thread's id valid, and the call writes only to `clock`.
    let has_clock = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t(), &mut clock) } == 0;
    has_clock.then(|| read(clock))?
}

pub(super) fn process_cpu_time() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap_or_default()
}
