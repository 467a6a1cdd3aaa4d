// SPDX-License-Identifier: MIT
//! Watches a machine for `top` and `stat`, and derives the figures that they and `report` show.
//!
//! The sampler reads every running total. [`live`] turns each two successive samples into a
//! [`Period`](locktune_core::sample::Period), and a [`recording`] stores and replays periods.

mod bypass;
pub mod compare;
#[cfg(test)]
pub(crate) mod examples;
pub mod figures;
mod handovers;
mod kernel_locks;
pub mod live;
mod marks;
pub mod metric;
mod observed;
pub mod recording;
mod sampler;
pub mod timeline;
mod user_locks;

/// A source's data, or a message for the user that says why there is none.
pub type Available<T> = Result<T, String>;
