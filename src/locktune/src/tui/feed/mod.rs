// SPDX-License-Identifier: MIT
//! The sources of `top`'s periods: the running machine, which it can also change, or a recording.

mod replay;
mod watch;

use std::time::Duration;

use anyhow::Result;

pub use self::replay::Replay;
pub use self::watch::Watch;
use super::screen::{Request, Screen};
use super::theme::Theme;

/// A source of periods for the screen, which also carries out the screen's requests.
pub trait Feed {
    fn open(&mut self, theme: Theme) -> Result<Screen>;
    /// Returns the time until [`Self::advance`] next has something to do.
    fn time_left(&self, screen: &Screen) -> Duration;
    /// Gives the screen whatever has become due, and returns whether the screen has changed.
    fn advance(&mut self, screen: &mut Screen) -> Result<bool>;
    fn serve(&mut self, request: Request, screen: &mut Screen) -> Result<()>;
    /// Finishes any outstanding work. It is called after the terminal has been restored.
    fn close(self) -> Result<()>;
}
