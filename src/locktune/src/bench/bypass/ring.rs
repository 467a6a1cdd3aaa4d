// SPDX-License-Identifier: MIT
//! Reads in batches through io_uring, with one system call for each batch.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use io_uring::{IoUring, opcode, types};

use super::file::{Cursor, Source};

/// An io_uring instance with its read buffers.
pub struct Ring {
    ring: IoUring,
    /// One buffer for each read of a batch.
    buffers: Vec<Vec<u8>>,
}

impl Ring {
    /// Sets up a ring for batches of `depth` reads of `size` bytes each.
    pub fn new(depth: u32, size: usize) -> Result<Self> {
        let ring = IoUring::new(depth).map_err(|error| {
            let cause = match error.raw_os_error() {
                Some(libc::EPERM) => {
                    "io_uring is forbidden, by kernel.io_uring_disabled or seccomp"
                }
                Some(libc::ENOSYS) => "io_uring is not built in, or seccomp hides it",
                _ => "cannot set up io_uring",
            };
            anyhow::Error::new(error).context(cause)
        })?;
        Ok(Self { ring, buffers: vec![vec![0; size]; depth as usize] })
    }

    /// Returns the buffer of a batch's last read.
    pub fn last(&self) -> &[u8] {
        self.buffers.last().map_or(&[], Vec::as_slice)
    }

    /// Reads the next batch of blocks, waits for all of them, and records them in `cursor`.
    pub fn read_batch(&mut self, source: &Source, cursor: &mut Cursor) -> Result<()> {
        if let Err(error) = self.submit_and_wait(source, cursor) {
            // The kernel may still be writing to the buffers, so they are leaked.
            std::mem::forget(std::mem::take(&mut self.buffers));
            return Err(error);
        }
        for done in self.ring.completion() {
            let (buffer, result) = (&self.buffers[done.user_data() as usize], done.result());
            ensure!(result >= 0, "read: {}", io::Error::from_raw_os_error(-result));
            ensure!(result as usize == buffer.len(), "a read was short");
            cursor.count(buffer);
        }
        Ok(())
    }

    fn submit_and_wait(&mut self, source: &Source, cursor: &mut Cursor) -> Result<()> {
        let (file, mut queue) = (types::Fd(source.file.as_raw_fd()), self.ring.submission());
        for (buffer, index) in self.buffers.iter_mut().zip(0..) {
            let read = opcode::Read::new(file, buffer.as_mut_ptr(), buffer.len() as u32);
            let entry = read.offset(source.advance(cursor)).build().user_data(index);
            // SAFETY: the buffer is untouched until the read has completed, or else is leaked.
            unsafe { queue.push(&entry) }.context("the ring is full")?;
        }
        drop(queue);
        while self.ring.completion().len() < self.buffers.len() {
            match self.ring.submit_and_wait(self.buffers.len()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => _ = result.context("io_uring_enter")?,
            }
        }
        Ok(())
    }
}
