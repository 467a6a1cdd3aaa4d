// SPDX-License-Identifier: MIT
//! The samples that `top`, `stat` and `report` show, and that a recording stores.
//!
//! A [`Period`] holds everything that was counted in one span of time. [`Metadata`] holds what is
//! the same for all the periods of one watch.

pub mod activity;
pub mod bypass;
pub mod handovers;
pub mod lock;
pub mod metadata;
pub mod period;
mod total;

pub use self::lock::{Lock, LockId};
pub use self::metadata::Metadata;
pub use self::period::{Period, Source, Tuning};
pub use self::total::Total;
