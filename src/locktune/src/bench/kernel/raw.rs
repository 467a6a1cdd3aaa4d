// SPDX-License-Identifier: MIT
//! Wrappers that release a descriptor or a mapping and report a failure, which `Drop` cannot do.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::IntoRawFd;
use std::sync::atomic::AtomicU64;
use std::{io, ptr};

use anyhow::{Context, Result};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

pub const PAGE: usize = 4096;

pub fn close(file: File) -> Result<()> {
    // SAFETY: the descriptor is owned, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()).context("close"),
    }
}

/// Maps one page, calls `visit` with its first word, and unmaps it. The page is that of the file
/// and offset in `source`, or else a new anonymous one.
pub fn with_page(
    source: Option<(&File, u64)>,
    visit: impl FnOnce(&AtomicU64) -> Result<()>,
) -> Result<()> {
    let (anywhere, access) = (ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the kernel picks the address, so no memory in use is replaced.
    let page = unsafe {
        match source {
            Some((file, offset)) => mmap(anywhere, PAGE, access, MapFlags::SHARED, file, offset),
            None => mmap_anonymous(anywhere, PAGE, access, MapFlags::PRIVATE),
        }
    };
    let page = page.context("mmap")?;
    // SAFETY: the page is aligned and stays mapped during the call, and any bits are a valid value.
    let visited = visit(unsafe { AtomicU64::from_ptr(page.cast()) });
    // SAFETY: this is the mapping made above, and the reference to it has ended.
    unsafe { munmap(page, PAGE) }.context("munmap")?;
    visited
}
