// SPDX-License-Identifier: MIT
//! `locktune top`: the terminal and its keys. What is drawn is in [`screen`], one file to a panel.

mod bypass;
mod handovers;
mod locks;
mod screen;
mod shootdowns;
mod table;
mod tuned_locks;
mod user_locks;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use self::screen::{Action, Screen};
use crate::monitor::{Rates, Sampler};
use crate::trace::Filter;

/// How soon a signal is noticed.
const MAX_WAIT: Duration = Duration::from_millis(200);

pub fn run(filter: Filter, interval: Duration) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; for scripts there is locktune status --json"
    );
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    let sampler = Sampler::start(filter);
    // This also restores the terminal on a panic.
    let result = ratatui::try_init()
        .map_err(Into::into)
        .and_then(|mut terminal| watch(&mut terminal, sampler, interval, &stop));
    let _ = ratatui::try_restore();
    result
}

fn watch(
    terminal: &mut DefaultTerminal,
    mut sampler: Sampler,
    interval: Duration,
    stop: &AtomicBool,
) -> Result<()> {
    let mut screen = Screen::default();
    let mut previous = sampler.sample();
    let mut due = Instant::now() + interval;
    let mut changed = true;
    while !stop.load(Relaxed) {
        if Instant::now() >= due {
            let sample = sampler.sample();
            screen.update(Rates::between(&previous, &sample));
            (previous, due, changed) = (sample, Instant::now() + interval, true);
        }
        if changed {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        changed = event::poll(due.saturating_duration_since(Instant::now()).min(MAX_WAIT))?;
        if changed {
            match event::read()?.as_key_press_event().and_then(action) {
                Some(Action::Quit) => break,
                Some(action) => screen.act(action),
                None => {}
            }
        }
    }
    Ok(())
}

fn action(key: KeyEvent) -> Option<Action> {
    Some(match key.code {
        KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => Action::Quit,
        KeyCode::Char('q') | KeyCode::Esc => Action::Quit,
        KeyCode::Char('j') | KeyCode::Down => Action::ScrollDown,
        KeyCode::Char('k') | KeyCode::Up => Action::ScrollUp,
        KeyCode::Char('p' | ' ') => Action::Pause,
        _ => return None,
    })
}
