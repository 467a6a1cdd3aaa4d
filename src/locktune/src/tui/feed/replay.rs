// SPDX-License-Identifier: MIT
//! Replays a recording, at any speed and from any position. Periods are read as they are needed,
//! and the recording is never held in memory whole.

use std::time::{Duration, Instant};

use anyhow::Result;
use locktune_core::sample::Period;

use super::Feed;
use crate::monitor::recording::Recording;
use crate::tui::screen::{Playback, RECENT, Request, Screen};
use crate::tui::theme::Theme;

/// The shortest time between frames. At high speed, several periods share a frame.
const FRAME: Duration = Duration::from_millis(30);
/// The approximate limit on the rows of locks that a seek reads to refill the charts.
const SEEK_ROWS: usize = 100_000;

pub struct Replay {
    recording: Recording,
    speed: f64,
    /// The period that has been read and not yet shown.
    next: Option<Period>,
    /// The recorded seconds of `next` that had been played at the instant `clock`.
    into_next_s: f64,
    clock: Instant,
}

impl Replay {
    pub fn new(recording: Recording, speed: f64) -> Self {
        Self { recording, speed, next: None, into_next_s: 0.0, clock: Instant::now() }
    }

    /// Shows the next period. Returns false at the end of the recording.
    fn step(&mut self, screen: &mut Screen) -> Result<bool> {
        let Some(period) = std::mem::replace(&mut self.next, self.recording.read()?) else {
            return Ok(false);
        };
        screen.replayed(period);
        Ok(true)
    }

    fn seek(&mut self, index: usize, screen: &mut Screen) -> Result<()> {
        let position = screen.playback.map_or(0, |playback| playback.shown);
        if !(position..position + RECENT).contains(&index) || self.next.is_none() {
            let rows = screen.period.as_ref().map_or(0, |period| period.locks.len());
            let lead = (SEEK_ROWS / rows.max(1)).min(RECENT);
            screen.restart_at(self.recording.rewind_near(index.saturating_sub(lead))?);
            self.next = self.recording.read()?;
        }
        while screen.playback.is_some_and(|playback| playback.shown <= index)
            && self.step(screen)?
        {}
        (self.into_next_s, self.clock) = (0.0, Instant::now());
        Ok(())
    }
}

impl Feed for Replay {
    fn open(&mut self, theme: Theme) -> Result<Screen> {
        let mut screen = Screen::new(self.recording.metadata.clone(), theme);
        self.recording.read_all(|period| {
            screen.timeline.push(&period);
            Ok(())
        })?;
        screen.notice = self.recording.warning();
        screen.playback = Some(Playback { shown: 0, speed: self.speed });
        self.seek(0, &mut screen).map(|()| screen)
    }

    fn time_left(&self, screen: &Screen) -> Duration {
        match self.next.as_ref().zip(screen.playback).filter(|_| !screen.is_paused) {
            Some((next, playback)) => {
                let left_s = (next.seconds - self.into_next_s).max(0.0) / playback.speed;
                Duration::from_secs_f64(left_s).max(FRAME)
            }
            None => Duration::MAX,
        }
    }

    fn advance(&mut self, screen: &mut Screen) -> Result<bool> {
        let elapsed = std::mem::replace(&mut self.clock, Instant::now()).elapsed();
        let Some(playback) = screen.playback.filter(|_| !screen.is_paused) else {
            return Ok(false);
        };
        self.into_next_s += elapsed.as_secs_f64() * playback.speed;
        while let Some(next) = self.next.as_ref().filter(|next| next.seconds <= self.into_next_s) {
            self.into_next_s -= next.seconds;
            self.step(screen)?;
            // If reading cannot keep up, the replay slows down and the keys still work.
            if self.clock.elapsed() > 4 * FRAME {
                self.into_next_s = 0.0;
            }
        }
        Ok(screen.playback != Some(playback))
    }

    fn serve(&mut self, request: Request, screen: &mut Screen) -> Result<()> {
        match request {
            Request::Seek(index) => self.seek(index, screen),
            _ => Ok(()),
        }
    }

    fn close(self) -> Result<()> {
        Ok(())
    }
}
