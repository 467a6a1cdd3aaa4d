// SPDX-License-Identifier: MIT
//! `locktune top`. This file has the loop and the terminal; [`screen`] has all that is remembered,
//! and [`views`] draws it without any I/O.

mod baseline;
mod chart;
mod chrome;
mod dialog;
mod feed;
mod input;
mod list;
mod screen;
mod table;
#[cfg(test)]
mod tests;
mod theme;
mod views;

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::execute;

use self::feed::Feed;
pub use self::feed::{Replay, Watch};
pub use self::screen::SPEEDS;
use self::screen::{Request, Screen};
use self::theme::Theme;
use crate::daemon;

/// How soon a signal is noticed.
const MAX_WAIT: Duration = Duration::from_millis(250);
/// A flood of keys must not keep the screen from being drawn.
const MAX_EVENTS_PER_FRAME: usize = 256;

pub fn check_terminal() -> Result<()> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal; for scripts there is locktune stat");
    Ok(())
}

/// Gives the terminal back when dropped. After a panic ratatui's hook has done its part already,
/// so that the message stays visible.
struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), DisableMouseCapture);
        if !std::thread::panicking() {
            let _ = ratatui::try_restore();
        }
    }
}

pub fn run(mut feed: impl Feed) -> Result<()> {
    let stop = daemon::catch_signals()?;
    let mut screen = feed.open(Theme::from_environment())?;
    let lease = Lease;
    let shown = ratatui::try_init().map_err(Into::into).and_then(|mut terminal| {
        execute!(io::stdout(), EnableMouseCapture)?;
        show(&mut terminal, &mut screen, &mut feed, &stop)
    });
    drop(lease);
    shown.and(feed.close())
}

fn show(
    terminal: &mut DefaultTerminal,
    screen: &mut Screen,
    feed: &mut impl Feed,
    stop: &AtomicBool,
) -> Result<()> {
    let mut is_stale = true;
    while !stop.load(Relaxed) {
        if feed.advance(screen)? | is_stale {
            terminal.draw(|frame| chrome::draw(frame, screen))?;
        }
        is_stale = false;
        let mut wait = feed.time_left(screen).min(MAX_WAIT);
        for _ in 0..MAX_EVENTS_PER_FRAME {
            if !event::poll(wait)? {
                break;
            }
            // A wait of zero would skip the reading of the terminal.
            wait = Duration::from_micros(100);
            let Some(action) = input::action(&event::read()?, screen) else { continue };
            is_stale = true;
            match screen.act(action) {
                Some(Request::Quit) => return Ok(()),
                Some(request) => feed.serve(request, screen)?,
                None => {}
            }
        }
    }
    Ok(())
}
