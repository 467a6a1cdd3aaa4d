// SPDX-License-Identifier: MIT
//! What `top`, `stat` and `report` show. The running totals of a [`Sampler`](sampler::Sampler)
//! become a [`Period`] for each interval, and a replay yields the same.

pub mod backdrop;
pub mod bypass;
pub mod compare;
#[cfg(test)]
pub(crate) mod examples;
pub mod figures;
pub mod handovers;
mod kernel_locks;
pub mod live;
pub mod lock;
mod marks;
mod merge;
pub mod period;
pub mod recording;
mod sampler;
pub mod timeline;
mod total;
mod user_locks;

pub use self::backdrop::Backdrop;
pub use self::lock::{Lock, LockId};
pub use self::period::{Period, Source, Tuning};
pub use self::total::Total;

/// A figure, or why there is none.
pub type Available<T> = Result<T, String>;
