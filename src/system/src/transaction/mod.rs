// SPDX-License-Identifier: MIT
//! Makes a machine's kernel match a plan, and puts it back.
//!
//! Everything that can be checked is checked before anything changes, and the way to undo each step
//! is on disk before the step is taken. What is loaded is always read from the kernel, and not from
//! the journal.

pub mod amend;
mod apply;
mod checkpoint;
pub mod experiment;
pub mod guard;
pub mod journal;
mod revert;
pub mod selftest_record;
mod steps;
pub(crate) mod store;
pub mod temporary;
#[cfg(test)]
mod tests;
mod undo;
mod wanted;

pub use self::apply::{Outcome, apply, apply_under};
pub use self::revert::{Reverted, revert};
pub use self::wanted::Wanted;

/// The context of an error that left the machine as it was.
pub const UNCHANGED: &str = "nothing was changed";
