// SPDX-License-Identifier: MIT
//! Makes a machine's kernel match a plan, and puts it back.
//!
//! Everything that can be checked is checked before anything changes, and the undo is on disk
//! before each step. The kernel, not the journal, is the truth about what is loaded.

pub mod amend;
mod apply;
mod checkpoint;
pub mod experiment;
pub mod guard;
pub mod journal;
mod revert;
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
