// SPDX-License-Identifier: MIT
//! Takes the terminal over and gives it back. The terminal can go away at any time, as when a
//! window is closed or an SSH connection drops, and nothing here may panic when it has.
//!
//! ratatui's own set-up is not used, because it reports a failure to restore the terminal with
//! `eprintln!`, which panics when stderr is that same terminal.

use std::io::{self, IsTerminal, Write};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::cursor::Show;
use ratatui::crossterm::event::{DisableMouseCapture, EnableMouseCapture};
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Stdout, without its errors: ratatui's `Terminal` also calls `eprintln!` if a write fails while
/// it is dropped. [`TerminalGuard::has_hung_up`] tells when there is no point in drawing any more.
pub struct Output;

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = io::stdout().write_all(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let _ = io::stdout().flush();
        Ok(())
    }
}

pub type Terminal = ratatui::Terminal<CrosstermBackend<Output>>;

fn restore() {
    let _ = disable_raw_mode();
    let _ = execute!(Output, DisableMouseCapture, LeaveAlternateScreen, Show);
}

/// A guard that restores the terminal when it is dropped, or when a thread panics.
pub struct TerminalGuard {
    /// Whether keys are read from stdin. Otherwise they come from the controlling terminal, whose
    /// hang-up sends a SIGHUP.
    reads_stdin: bool,
}

impl TerminalGuard {
    pub fn new() -> Self {
        // A panic's message stays visible only if the terminal is restored before it is printed.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        Self { reads_stdin: io::stdin().is_terminal() }
    }

    /// Switches to raw mode and the alternate screen, and captures the mouse.
    pub fn open(&self) -> io::Result<Terminal> {
        enable_raw_mode()?;
        execute!(Output, EnterAlternateScreen, EnableMouseCapture)?;
        Terminal::new(CrosstermBackend::new(Output))
    }

    /// Whether the terminal has gone. This has to be polled, because a hang-up signals only the
    /// foreground of the terminal's own session.
    pub fn has_hung_up(&self) -> bool {
        let (stdout, stdin) = (io::stdout(), io::stdin());
        let mut ends =
            [PollFd::new(&stdout, PollFlags::empty()), PollFd::new(&stdin, PollFlags::empty())];
        let ends = &mut ends[..1 + usize::from(self.reads_stdin)];
        poll(ends, Some(&Timespec::default())).is_ok()
            && ends.iter().any(|end| end.revents().contains(PollFlags::HUP))
    }
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            restore();
        }
    }
}
