// SPDX-License-Identifier: MIT
//! Userspace Bypass: a program's short paths between syscalls, run from a cache in the kernel.

pub mod counters;

/// How many executables the module can match.
pub const MAX_EXECUTABLES: usize = 32;
