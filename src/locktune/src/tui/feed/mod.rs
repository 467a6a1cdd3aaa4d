// SPDX-License-Identifier: MIT
//! Where the screen's periods come from: the machine, which it can also change, or a recording.

mod replay;
mod watch;

use std::time::Duration;

use anyhow::Result;

pub use self::replay::Replay;
pub use self::watch::Watch;
use super::screen::{Request, Screen};
use super::theme::Theme;

pub trait Feed {
    fn open(&mut self, theme: Theme) -> Result<Screen>;
    /// Until [`Self::advance`] next has something to do.
    fn time_left(&self, screen: &Screen) -> Duration;
    /// Returns whether the screen has changed.
    fn advance(&mut self, screen: &mut Screen) -> Result<bool>;
    fn serve(&mut self, request: Request, screen: &mut Screen) -> Result<()>;
    /// Follows the return of the terminal.
    fn close(self) -> Result<()>;
}
