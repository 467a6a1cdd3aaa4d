// SPDX-License-Identifier: MIT
//! The counts that components keep, and adding them up.

pub mod causes;
pub mod merge;
pub mod queue;
