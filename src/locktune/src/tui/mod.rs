// SPDX-License-Identifier: MIT
//! `locktune top`. This file has the event loop, [`screen`] holds everything that is kept between
//! frames, and [`views`] draws that without any I/O.

mod action;
mod baseline;
mod chart;
mod chrome;
mod dialog;
mod feed;
mod input;
mod list;
mod screen;
mod table;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod views;

use std::io::{self, IsTerminal};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use locktune_system::daemon;
use ratatui::crossterm::event;

use self::feed::Feed;
pub use self::feed::{Replay, Watch};
pub use self::screen::SPEEDS;
use self::screen::{Request, Screen};
use self::terminal::{Terminal, TerminalGuard};
use self::theme::Theme;

/// The longest wait for input, which bounds how late a signal is noticed.
const MAX_WAIT: Duration = Duration::from_millis(250);
/// The most input events to handle between frames, so that a flood of keys cannot stop the drawing.
const MAX_EVENTS_PER_FRAME: usize = 256;

pub fn check_terminal() -> Result<()> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal; for scripts there is locktune stat");
    Ok(())
}

/// Runs `top` until the user quits or a signal arrives. If the terminal hangs up, it ends as it
/// does on `q`.
pub fn run(mut feed: impl Feed) -> Result<()> {
    let stop = daemon::catch_signals()?;
    let mut screen = feed.open(Theme::from_environment())?;
    let terminal_guard = TerminalGuard::new();
    let must_end = || stop.load(Relaxed) || terminal_guard.has_hung_up();
    let shown = (terminal_guard.open().map_err(Into::into))
        .and_then(|mut terminal| show(&mut terminal, &mut screen, &mut feed, must_end));
    let shown = if terminal_guard.has_hung_up() { Ok(()) } else { shown };
    drop(terminal_guard);
    shown.and(feed.close())
}

fn show(
    terminal: &mut Terminal,
    screen: &mut Screen,
    feed: &mut impl Feed,
    must_end: impl Fn() -> bool,
) -> Result<()> {
    let mut is_stale = true;
    while !must_end() {
        if feed.advance(screen)? | is_stale {
            terminal.draw(|frame| chrome::draw(frame, screen))?;
        }
        is_stale = false;
        let mut wait = feed.time_left(screen).min(MAX_WAIT);
        for _ in 0..MAX_EVENTS_PER_FRAME {
            if !event::poll(wait)? {
                break;
            }
            // With a timeout of zero, `poll` would not read the terminal at all.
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
