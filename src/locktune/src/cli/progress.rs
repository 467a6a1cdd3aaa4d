// SPDX-License-Identifier: MIT
//! Progress on stderr: a bar on a terminal, a line for each step in a log.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressStyle};
use locktune_system::progress::Progress;

use super::output::note;

const STEPS: u64 = 1000;

/// Shows a command's progress on stderr.
#[derive(Default)]
pub struct Reporter(Option<ProgressBar>);

impl Progress for Reporter {
    fn begin(&mut self, step: &str, has_end: bool) {
        self.0 = None;
        if !io::stderr().is_terminal() {
            return note(&format!("{step}..."));
        }
        let template = if has_end { "{msg} [{bar:30}] {percent}% ETA {eta}" } else { "{msg}..." };
        let style = ProgressStyle::with_template(template).expect("the templates are valid");
        // The bar is drawn only on updates, because a ticking thread would disturb the
        // measurements.
        let bar = ProgressBar::new(STEPS)
            .with_style(style.progress_chars("=> "))
            .with_message(step.to_owned());
        bar.tick();
        self.0 = Some(bar);
    }

    fn advance(&mut self, share: f64) {
        if let Some(bar) = &self.0 {
            bar.set_position((share * STEPS as f64) as u64);
        }
    }
}
