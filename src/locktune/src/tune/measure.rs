// SPDX-License-Identifier: MIT
//! Runs the load once, and scores it.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use locktune_system::components::pthread::{self, Preload};

use super::Load;
use super::ab_test::Outcome;
use super::job::Runner;
use crate::score::{self, Pattern};

/// The options that say how a trial is scored. With neither a pattern nor a metric, the score comes
/// from the command's run time.
#[derive(Clone, Debug, Default)]
pub struct Scoring {
    /// The pattern that finds the score in the output.
    pub pattern: Option<Pattern>,
    /// A shell command that is run after each trial. The patterns then search its output.
    pub metric: Option<String>,
    /// Whether the metric is a running total, so that the score is its rate of increase.
    pub counter: bool,
    pub lower_is_better: bool,
    /// The pattern that finds a tail latency in the same output.
    pub tail: Option<Pattern>,
}

impl Scoring {
    fn is_time(&self) -> bool {
        self.pattern.is_none() && self.metric.is_none()
    }

    /// Names the quantity that gains are measured in, for messages.
    pub fn describe(&self) -> &'static str {
        match self {
            _ if self.is_time() => "the command's speed",
            Self { lower_is_better: true, .. } => "the score's reciprocal",
            Self { counter: true, .. } => "the metric's rate",
            _ => "the score",
        }
    }

    fn read(&self, output: &str) -> Result<f64> {
        score::of_metric(self.pattern.as_ref(), output)
    }

    /// Runs the load once, and returns a score for which more is better. Each command that it runs
    /// must finish within `limit`.
    pub fn measure(
        &self,
        runner: &Runner,
        load: &Load,
        preload: Option<&Preload>,
        limit: Duration,
    ) -> Result<Outcome> {
        let ask = |metric: &String| {
            let mut shell = Command::new("/bin/sh");
            shell.args(["-c", metric]);
            let answer = runner.start(shell)?.finish(limit).context("--metric")?;
            anyhow::Ok((answer.stdout, Instant::now()))
        };
        let before = self.metric.as_ref().filter(|_| self.counter).map(ask).transpose()?;
        let (elapsed, printed) = if load.command.is_empty() {
            runner.sleep(load.trial_time).map(|()| (load.trial_time, String::new()))?
        } else {
            let ran = runner.start(pthread::command(&load.command, preload)?)?.finish(limit)?;
            (ran.elapsed, format!("{}\n{}", ran.stderr, ran.stdout))
        };
        let (output, now) = self.metric.as_ref().map_or(Ok((printed, Instant::now())), ask)?;

        let value = match before {
            _ if self.is_time() => elapsed.as_secs_f64(),
            Some((earlier, then)) => {
                (self.read(&output)? - self.read(&earlier)?) / (now - then).as_secs_f64()
            }
            None => self.read(&output)?,
        };
        ensure!(
            value > 0.0 && value.is_normal(),
            "its score was {value}, and a ratio needs a positive one"
        );
        let tail =
            self.tail.as_ref().map(|tail| tail.find(&output).context("--tail")).transpose()?;
        let score = if self.lower_is_better || self.is_time() { value.recip() } else { value };
        Ok(Outcome::Scored { score, tail })
    }
}
