// SPDX-License-Identifier: MIT
//! Reads the clock with which the tracers and the preload library stamp the start of a wait.
#![allow(unsafe_code)]

use std::time::Duration;

/// `CLOCK_MONOTONIC`, whose value [`std::time::Instant`] keeps to itself.
pub fn monotonic() -> Duration {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}
