// SPDX-License-Identifier: MIT
//! Passes the disposition of SIGPIPE on to a command as locktune inherited it. Rust ignores the
//! signal before `main` and resets it before `exec`, which would kill a server that counts on
//! systemd having ignored it.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr};

static WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills it in.
    let handler = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        action.sa_sigaction
    };
    WAS_IGNORED.store(handler == libc::SIG_IGN, Relaxed);
}

/// Makes `command` ignore SIGPIPE if the signal was ignored when locktune started.
pub fn pass_on(command: &mut Command) {
    if WAS_IGNORED.load(Relaxed) {
        // SAFETY: `signal` is async-signal-safe, and SIG_IGN runs no code.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            })
        };
    }
}
