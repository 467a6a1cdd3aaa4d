// SPDX-License-Identifier: MIT
//! The interface through which long-running work reports its progress.

/// A receiver of progress reports.
pub trait Progress {
    /// Starts a step with the description `step`. `has_end` says whether [`Self::advance`] will
    /// report how much of the step is done.
    fn begin(&mut self, step: &str, has_end: bool);
    /// Reports the share of the current step that is done, from 0 to 1.
    fn advance(&mut self, share: f64);
}
