// SPDX-License-Identifier: MIT
//! Runs the command of `--metric` once for each sample. A slow one does not hold the samples up.

use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::score::{self, Pattern};

/// How long a sample waits for the answer. A later one goes into the next sample.
const PATIENCE: Duration = Duration::from_millis(150);
const TIME_LIMIT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(2);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
const PENDING: &str = "it has not answered yet";

/// The options that say how the load's own figure is read.
#[derive(Clone)]
pub struct Metric {
    /// A shell command that prints the figure.
    pub command: String,
    pub pattern: Option<Pattern>,
    /// Whether the figure is a running total, so that its rate is shown.
    pub is_counter: bool,
}

/// One run of the command. Dropping it ends all of its processes.
struct Run {
    shell: Child,
    outputs: [std::fs::File; 2],
    started: Instant,
}

impl Run {
    fn start(command: &str) -> Result<Self> {
        let outputs = [tempfile::tempfile()?, tempfile::tempfile()?];
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", command]).process_group(0).stdin(Stdio::null());
        shell.stdout(outputs[0].try_clone()?).stderr(outputs[1].try_clone()?);
        Ok(Self { shell: shell.spawn()?, outputs, started: Instant::now() })
    }

    /// Returns what the command printed, or `None` while it is still running.
    fn output(&mut self) -> Result<Option<String>> {
        let Some(status) = self.shell.try_wait()? else {
            ensure!(self.started.elapsed() < TIME_LIMIT, "it gave no answer in {TIME_LIMIT:?}");
            return Ok(None);
        };
        let [printed, errors] = self.outputs.each_ref().map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind()?;
            file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
            io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
        });
        if !status.success() {
            bail!(
                "it ended with {status}. {:.200}",
                errors?.lines().next_back().unwrap_or_default()
            );
        }
        Ok(Some(printed?))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // Once the shell has been waited for, its id may be another's.
        if matches!(self.shell.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.shell), Signal::KILL);
            let _ = self.shell.wait();
        }
    }
}

pub struct MetricReader {
    metric: Metric,
    run: Option<Run>,
    /// A counter's last total, and when it was asked for.
    last: Option<(f64, Instant)>,
}

impl MetricReader {
    pub fn new(metric: Metric) -> Self {
        Self { metric, run: None, last: None }
    }

    /// Returns the figure for this sample, or why there is none.
    pub fn take(&mut self) -> Result<f64> {
        let (value, asked) = self.answer().context("--metric")?;
        if !self.metric.is_counter {
            return Ok(value);
        }
        let (earlier, then) =
            self.last.replace((value, asked)).context("a rate needs a second reading")?;
        ensure!(value >= earlier, "the counter has gone back, as it does when a server restarts");
        Ok((value - earlier) / (asked - then).as_secs_f64())
    }

    /// Returns the newest answer, and when it was asked for. That is the last sample's if the command
    /// is slow.
    fn answer(&mut self) -> Result<(f64, Instant)> {
        let mut newest = None;
        if let Some(mut run) = self.run.take() {
            let Some(output) = run.output()? else {
                self.run = Some(run);
                bail!(PENDING);
            };
            newest = Some((output, run.started));
        }
        let mut run = Run::start(&self.metric.command)?;
        loop {
            if let Some(output) = run.output()? {
                newest = Some((output, run.started));
                break;
            }
            if run.started.elapsed() >= PATIENCE {
                self.run = Some(run);
                break;
            }
            thread::sleep(POLL);
        }
        let (output, asked) = newest.context(PENDING)?;
        Ok((score::of_metric(self.metric.pattern.as_ref(), &output)?, asked))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(command: &str, is_counter: bool) -> MetricReader {
        MetricReader::new(Metric { command: command.into(), pattern: None, is_counter })
    }

    /// Takes samples until the command has answered.
    fn answer(reader: &mut MetricReader) -> Result<f64, String> {
        let mut samples =
            std::iter::repeat_with(|| reader.take().map_err(|why| format!("{why:#}")));
        samples.find(|it| !it.as_ref().is_err_and(|why| why.contains(PENDING))).unwrap()
    }

    #[test]
    fn a_counter_gives_its_rate_and_a_restart_no_figure() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut reader = reader(&format!("cat {}", file.path().display()), true);
        let [first, grown, level, restarted] = ["100", "300", "300", "5"].map(|total| {
            std::fs::write(&file, total).unwrap();
            // An answer that a busy machine has delayed would be of the total before.
            reader.run = None;
            answer(&mut reader)
        });
        assert!(first.unwrap_err().contains("second reading") && grown.unwrap() > 0.0);
        assert_eq!(level, Ok(0.0));
        assert!(restarted.unwrap_err().contains("gone back"));
    }

    #[test]
    fn a_slow_command_answers_in_a_later_sample_and_a_failure_is_named() {
        let mut slow = reader("sleep 1; echo 2.5", false);
        assert!(slow.take().is_err());
        assert_eq!(answer(&mut slow), Ok(2.5));
        assert!(slow.run.is_some(), "the next sample must have an answer too");
        assert!(
            answer(&mut reader("echo refused >&2; exit 3", false))
                .unwrap_err()
                .ends_with("3. refused")
        );
        assert!(
            answer(&mut reader("echo 1 2", false)).unwrap_err().contains("must print one number")
        );
    }
}
