// SPDX-License-Identifier: MIT
//! The version of the C library that this process runs with.
//!
//! `unsafe` is needed to ask it.
#![allow(unsafe_code)]

use std::ffi::CStr;

/// Returns the major and the minor version.
pub fn version() -> [u32; 2] {
    // SAFETY: the function takes nothing, and returns a constant string.
    let text = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
    std::array::from_fn(|_| numbers.next().unwrap_or(0))
}
