// SPDX-License-Identifier: MIT
//! The limit on open files. Tracing takes two descriptors for each CPU, which the usual soft limit
//! of 1,024 does not allow on a large machine.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static INHERITED: OnceLock<Rlimit> = OnceLock::new();

/// Raises this process's soft limit to its hard limit.
pub fn raise_limit() {
    let inherited = INHERITED.get_or_init(|| getrlimit(Resource::Nofile));
    // If this fails, the call that runs out of descriptors reports it.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: inherited.maximum, ..*inherited });
}

/// Gives `command` the limit that locktune itself was started with.
pub fn restore_limit_in(command: &mut Command) {
    if let Some(&inherited) = INHERITED.get() {
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, inherited)?)) };
    }
}
