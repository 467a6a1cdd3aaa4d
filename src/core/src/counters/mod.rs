// SPDX-License-Identifier: MIT
//! The counters that the components keep, and their addition.

pub mod causes;
pub mod merge;
pub mod queue;
