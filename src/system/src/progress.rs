// SPDX-License-Identifier: MIT
//! How long work tells of its progress.

pub trait Progress {
    /// `has_end` says whether [`Self::advance`] will tell how much of the step is done.
    fn begin(&mut self, step: &str, has_end: bool);
    fn advance(&mut self, share: f64);
}
