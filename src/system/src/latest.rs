// SPDX-License-Identifier: MIT
//! This machine's latest profile, which `probe` remembers so that other commands need no file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use locktune_core::profile::Profile;
use rustix::process::geteuid;

use crate::machine::Machine;
use crate::{files, trust};

const NAME: &str = "profile.json";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// The age beyond which a profile says too little of today's load.
const MAX_AGE_DAYS: u64 = 7;

/// The remembered profile.
pub struct Latest {
    pub profile: Profile,
    pub path: PathBuf,
    pub age: Duration,
}

/// Remembers `profile`, and returns where, unless remembering is switched off. A profile without a
/// latency matrix gets that of the one it replaces, as long as that holds for this machine.
pub fn remember(machine: &Machine, profile: &mut Profile) -> Result<Option<PathBuf>> {
    let Some(folder) = &machine.state else { return Ok(None) };
    if profile.latency.is_none()
        && let Ok(Some(earlier)) = Latest::read(machine)
    {
        profile.adopt_latency(earlier.profile);
    }
    let path = trust::folder(folder)?.join(NAME);
    // It names processes, their commands and their functions.
    files::write_private(&path, profile.to_json()?.as_bytes()).map(|()| Some(path))
}

impl Latest {
    /// Reads the profile, if there is one. Fails if it no longer describes this machine.
    pub fn read(machine: &Machine) -> Result<Option<Self>> {
        let path = machine.state.as_ref().map(|folder| folder.join(NAME));
        let Some(path) = path.filter(|path| path.exists()) else { return Ok(None) };
        let read = || {
            let profile = files::read_profile(&trust::resolve(&path)?)?;
            let age = path.metadata()?.modified()?.elapsed().unwrap_or_default();
            anyhow::Ok(Self { profile, path: path.clone(), age })
        };
        let latest =
            read().context("the latest profile cannot be used; run locktune probe again")?;
        latest.check(machine).context("the latest profile is stale; run locktune probe again")?;
        Ok(Some(latest))
    }

    /// Does the same, but also fails if there is none.
    pub fn require(machine: &Machine) -> Result<Self> {
        let whose = if geteuid().is_root() { "root has" } else { "you have" };
        Self::read(machine)?.with_context(|| {
            format!("{whose} no profile of this machine yet; run locktune probe first")
        })
    }

    fn check(&self, machine: &Machine) -> Result<()> {
        let then = self.profile.machine.as_ref().context("it names no machine")?;
        let (topology, kernel) = (machine.topology()?, machine.kernel());
        ensure!(
            then.topology == topology.fingerprint(),
            "the topology has changed from {} to {}",
            then.description,
            topology.describe()
        );
        ensure!(
            then.kernel == kernel.release,
            "the kernel has changed from {} to {}",
            then.kernel,
            kernel.release
        );
        let days = self.age.as_secs() / DAY.as_secs();
        ensure!(days < MAX_AGE_DAYS, "it is {days} days old");
        Ok(())
    }

    /// Says what was watched and when, as in "of the whole machine, from 5m ago".
    pub fn describe(&self) -> String {
        let watched =
            self.profile.workload.as_ref().map(|it| format!("of {:.80}, ", it.description));
        let unit = if self.age.as_secs() < 60 { 1 } else { 60 };
        let age = Duration::from_secs(self.age.as_secs() / unit * unit);
        format!("{}from {} ago", watched.unwrap_or_default(), humantime::format_duration(age))
    }
}
