// SPDX-License-Identifier: MIT
//! Watches a machine for `top` and `stat`, and derives the figures that they and `report` show.
//!
//! The sampler reads every running total. [`live`] turns each two readings into a
//! [`Period`](locktune_core::sample::Period), and a [`recording`] yields the same periods again.

mod bypass;
pub mod compare;
#[cfg(test)]
pub(crate) mod examples;
pub mod figures;
mod handovers;
mod kernel_locks;
pub mod live;
mod marks;
pub mod recording;
mod sampler;
pub mod timeline;
mod user_locks;

/// A figure, or why there is none.
pub type Available<T> = Result<T, String>;
