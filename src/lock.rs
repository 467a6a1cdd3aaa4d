// SPDX-License-Identifier: MIT
//! The words that every stage uses for a lock.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Locks that are recognised by comparing with the running task's own, which needs no symbols.
pub const TASK_LOCKS: [&str; 4] = [
    "files_struct.file_lock",
    "sighand_struct.siglock",
    "mm_struct.page_table_lock",
    "mm_struct.mmap_lock",
];

/// Stands for locks that could not be named. No plan can select it.
pub const UNNAMED: &str = "(unnamed)";

/// An enum that documents and messages spell the same way.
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

vocabulary! {
    /// Whose lock it is. In a plan, the default is kernel.
    Scope {
        #[default]
        Kernel = "kernel",
        User = "user",
    }
}

vocabulary! {
    /// The primitive behind a lock.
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
    /// How a lock chooses its next holder. The default is stock.
    #[derive(clap::ValueEnum)]
    Policy {
        #[default]
        Stock = "stock",
        Ron = "ron",
        RonTicket = "ron-ticket",
        RonPlock = "ron-plock",
        Tclock = "tclock",
        Cst = "cst",
    }
}

impl Policy {
    /// What the module offers, with each one's name in prose.
    pub const IN_KERNEL: [(Self, &str); 3] =
        [(Self::Ron, "RON"), (Self::Tclock, "TCLocks"), (Self::Cst, "CST")];
}
