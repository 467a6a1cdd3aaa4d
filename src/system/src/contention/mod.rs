// SPDX-License-Identifier: MIT
//! Finds out who waits for which lock in running processes, and who holds it.
//!
//! A [`Watcher`]'s thread reads the wait probe. Its `collector` unwinds the stacks, tells contention
//! from idleness, and sums the time in a [`Tally`]. An [`Interpreter`] turns a tally into named locks,
//! on the caller's thread, because reading debug files would keep the probe's buffers waiting.

mod collector;
mod instances;
mod interpreter;
mod kernel_locks;
mod processes;
mod spinning;
mod stacks;
mod tally;
mod thinning;
mod user_locks;
mod watcher;

pub use self::interpreter::{Interpreter, Observations};
pub use self::kernel_locks::KernelLock;
pub use self::tally::Tally;
pub use self::user_locks::UserLock;
pub use self::watcher::Watcher;
