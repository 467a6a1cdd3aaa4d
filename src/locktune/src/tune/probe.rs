// SPDX-License-Identifier: MIT
//! Probes the load before the trials.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use locktune_core::profile::Profile;
use locktune_system::components::pthread;
use locktune_system::machine::selection::Selection;
use locktune_system::probe::latency;
use locktune_system::{cache, daemon, files};

use super::job::Runner;
use super::{FIRST_TRIAL_FAILED, Load};

const LIVE_WATCH: Duration = Duration::from_secs(5);
/// The latency matrix and the watch of a live load each get at most the budget divided by this.
const SHARE: u32 = 20;

/// Probes everything that a plan needs.
pub fn whole(runner: &Runner, load: &Load) -> Result<Profile> {
    // Measuring latency keeps every CPU spinning, which a server that is in use cannot afford.
    probe(
        runner,
        load,
        if load.is_live() { "syscall,tlb,locks" } else { "latency,syscall,tlb,locks" },
    )
}

/// Whether `profile` has all that [`whole`] would find out about this very load.
pub fn is_of(profile: &Profile, load: &Load) -> bool {
    let watched = profile.workload.as_ref().filter(|watched| watched.failure.is_none());
    let is_this_load = |description: &str| match (&load.unit, load.pid) {
        (Some(unit), _) => description
            .strip_prefix("cgroup /")
            .is_some_and(|path| !path.contains(',') && Path::new(path).ends_with(unit)),
        (_, Some(pid)) => description == Selection::of_process(pid).to_string(),
        _ => !load.command.is_empty() && description == pthread::describe(&load.command),
    };
    let is_whole = profile.locks.is_some() && profile.syscall.is_some() && profile.tlb.is_some();
    is_whole && watched.is_some_and(|watched| is_this_load(&watched.description))
}

/// Probes only the locks, which also shows whether the command's sections can be delegated.
pub fn locks(runner: &Runner, load: &Load) -> Result<Profile> {
    probe(runner, load, "locks")
}

/// Runs `locktune probe --only PARTS` on the load. It is a separate process, because `probe`
/// handles signals in its own way.
fn probe(runner: &Runner, load: &Load, parts: &str) -> Result<Profile> {
    let file = tempfile::NamedTempFile::new()?;
    let within = |most: Duration| (runner.budget / SHARE).clamp(Duration::from_millis(100), most);
    let seconds = |time: Duration| time.as_secs_f64().to_string();
    let mut probe = daemon::command("probe");
    // This is no probe of the user's, so it must not replace the latest profile.
    probe.env(cache::STATE_VARIABLE, "");
    probe.arg("--output").arg(file.path()).args(["--only", parts]);
    probe.args(["--latency-budget", &seconds(within(latency::DEFAULT_BUDGET))]);
    if load.is_live() {
        probe.args(["--duration", &seconds(within(LIVE_WATCH))]);
        probe.args(load.pid.iter().flat_map(|pid| ["--pid".into(), pid.to_string()]));
    } else {
        probe.arg("--").args(&load.command);
    }

    let (started, probe) = (Instant::now(), runner.start(probe)?);
    // The extra second is for the probe's tracers to load.
    let watch = within(LIVE_WATCH) + Duration::from_secs(1);
    while load.is_live() && !load.command.is_empty() && started.elapsed() < watch {
        let job = runner.start(pthread::command(&load.command, None)?)?;
        job.finish(Duration::MAX).context(FIRST_TRIAL_FAILED)?;
    }
    probe.finish(Duration::MAX).context("probing the load")?;
    let profile = files::read_profile(file.path())?;
    if let Some(how) = profile.workload.as_ref().and_then(|workload| workload.failure.as_ref()) {
        bail!("{FIRST_TRIAL_FAILED}: it ended with {how}");
    }
    Ok(profile)
}
