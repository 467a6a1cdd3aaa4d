// SPDX-License-Identifier: MIT
//! The scopes, kinds and names by which every stage of locktune describes a lock.

use std::fmt;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::c_constants::{LT_MAX_NAME, NAME_BYTES};

/// The kernel locks that belong to a task. They are recognised by comparing an address with that of
/// the running task's own lock, which needs no symbols.
pub const TASK_LOCKS: [&str; 4] = [
    "files_struct.file_lock",
    "sighand_struct.siglock",
    "mm_struct.page_table_lock",
    "mm_struct.mmap_lock",
];

/// The placeholder name for locks that could not be named. No plan can select it.
pub const UNNAMED: &str = "(unnamed)";

/// Declares an enum whose variants are spelt the same way in documents and in messages.
macro_rules! vocabulary {
    ($(#[$meta:meta])* $name:ident { $($(#[$attr:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        pub enum $name {
            $($(#[$attr])* #[serde(rename = $word)] $variant,)+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word,)+ })
            }
        }
    };
}
pub(crate) use vocabulary;

vocabulary! {
    /// Where a lock lives: in the kernel, or in a program's memory. In a plan, the default is
    /// kernel.
    Scope {
        #[default]
        Kernel = "kernel",
        User = "user",
    }
}

vocabulary! {
    /// The type of locking primitive that a lock is.
    Kind {
        Spinlock = "spinlock",
        Rwlock = "rwlock",
        Mutex = "mutex",
        Rwsem = "rwsem",
        PercpuRwsem = "percpu-rwsem",
        RtMutex = "rt-mutex",
        Semaphore = "semaphore",
        #[default]
        Unknown = "unknown",
    }
}

vocabulary! {
    /// How a lock's waits were observed. This is separate from its scope, which says where it
    /// lives.
    Observer {
        /// The kernel's lock contention tracepoints, or kprobes on its slow paths in their place.
        #[default]
        Tracepoints = "tracepoints",
        /// locktune's pthread library, preloaded into the program.
        Preload = "preload",
        /// The scheduler's tracepoints, which show the threads that sleep on a futex, and samples
        /// of the running threads.
        Futexes = "futexes",
    }
}

impl Observer {
    /// Returns the observer to assume for a lock of this scope when its document names none.
    pub fn implied_by(scope: Scope) -> Self {
        match scope {
            Scope::Kernel => Self::Tracepoints,
            Scope::User => Self::Preload,
        }
    }
}

/// Fails unless the lock module's configuration can hold this name.
pub fn check_kernel_name(name: &str) -> Result<()> {
    ensure!(
        name.len() <= LT_MAX_NAME as usize && name.bytes().all(|byte| byte.is_ascii_graphic()),
        "{name:.140?} is not a kernel name: those have no spaces and at most {LT_MAX_NAME} ASCII characters"
    );
    Ok(())
}

/// Fails unless a rule for the pthread library can have this name.
pub fn check_user_name(name: &str) -> Result<()> {
    ensure!(name != UNNAMED, "{UNNAMED} stands for locks without a name, so no rule can select it");
    ensure!(!name.is_empty() && !name.contains('\0'), "{name:?} is not a lock's name");
    ensure!(
        name.len() < NAME_BYTES as usize,
        "the name {name:.60}... has {} bytes, and the limit is {}",
        name.len(),
        NAME_BYTES - 1
    );
    Ok(())
}

/// What comes between the place that made a user lock and the call that led there, in the name of
/// one of several locks that a wrapper makes.
pub const FROM: &str = " from ";

/// Returns the names by which a rule can select a user lock, in order of precedence. They are the
/// full name, and then the name up to each `+offset` and up to its [`FROM`].
pub fn names_for(lock: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(lock), |name| {
        Some(&name[..name.rfind("+0x").max(name.rfind(FROM))?])
    })
}
