// SPDX-License-Identifier: MIT
//! Probes the load and plans from that, for a `tune` that was given no plan.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::Load;
use super::job::Runner;
use crate::plan::{Plan, planner};
use crate::probe::latency;
use crate::profile::Profile;
use crate::{daemon, preload};

const LIVE_WATCH: Duration = Duration::from_secs(5);
/// The most of the budget that goes to the matrix, and to watching a live load.
const SHARE: u32 = 20;

/// The probe is a process of its own, since it has its own ways with signals.
pub fn survey(runner: &Runner, load: &Load) -> Result<Plan> {
    let file = tempfile::NamedTempFile::new()?;
    let within = |most: Duration| (runner.budget / SHARE).clamp(Duration::from_millis(100), most);
    let seconds = |time: Duration| time.as_secs_f64().to_string();
    let mut probe = daemon::command("probe");
    probe.arg("--output").arg(file.path());
    probe.args(["--latency-budget", &seconds(within(latency::DEFAULT_BUDGET))]);
    if load.is_live() {
        probe.args(["--duration", &seconds(within(LIVE_WATCH))]);
        probe.args(load.pid.iter().flat_map(|pid| ["--pid".into(), pid.to_string()]));
    } else {
        probe.arg("--").args(&load.command);
    }

    let (started, probe) = (Instant::now(), runner.start(probe)?);
    // The second is for its tracers to load.
    let watch = within(LIVE_WATCH) + Duration::from_secs(1);
    while load.is_live() && !load.command.is_empty() && started.elapsed() < watch {
        runner.start(preload::command(&load.command, None)?)?.finish(Duration::MAX)?;
    }
    probe.finish(Duration::MAX).context("probing the load")?;
    planner::plan(&Profile::load(file.path())?)
}
