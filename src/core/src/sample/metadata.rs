// SPDX-License-Identifier: MIT
//! The facts that stay the same while a machine is watched: which machine it is, and what a profile
//! says of it.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::cpu::CpuId;
use crate::order::heat::HeatMap;
use crate::profile::{IpcPoint, Origin, Profile};

/// The most rows and columns in the heat map. It is more than any screen shows, and small enough
/// for a recording's first line.
const MAX_MAP_SIDE: usize = 128;
/// The end of the year 9999, after which a time has no standard form.
const LAST_SECOND: f64 = 253_402_300_799.0;

/// The facts that all the periods of one watch share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub machine: String,
    pub kernel: String,
    /// The origin of every time that was taken while watching.
    pub origin: Origin,
    pub started_unix_s: f64,
    /// The process whose family alone was watched, if the watch was limited to one.
    pub pid: Option<u32>,
    /// The processes and cgroups that were watched, if the watch was limited in any other way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selected: Option<String>,
    pub latency: Option<Latency>,
    pub decay: Option<Decay>,
}

/// A profile's latency matrix and ring, reduced for display.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub origin: Origin,
    pub stable: bool,
    /// The latencies in the order of the CPUs' ids, so that a ring can be drawn over them.
    pub map: HeatMap,
    /// The ring from the profile, or an empty list if it has none.
    pub ring: Vec<CpuId>,
}

/// A profile's curves of instructions per cycle (IPC) after a system call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decay {
    pub origin: Origin,
    pub points: Vec<IpcPoint>,
}

impl Decay {
    /// Returns the label and the points of each curve. A point is the base-2 logarithm of the
    /// number of instructions, and the IPC there.
    pub fn curves(&self) -> [(&'static str, Vec<(f64, f64)>); 3] {
        let curve = |ipc: fn(&IpcPoint) -> Option<f64>| {
            let point = |at: &IpcPoint| Some(((at.instructions.max(1) as f64).log2(), ipc(at)?));
            self.points.iter().filter_map(point).collect()
        };
        [
            ("no call", curve(|point| point.undisturbed)),
            ("null call", curve(|point| point.after_null)),
            ("pwrite", curve(|point| point.after_pwrite)),
        ]
    }
}

impl Metadata {
    pub fn of_profile(profile: &Profile) -> Result<Self> {
        let mut metadata = Self::default();
        if let Some(machine) = &profile.machine {
            (metadata.machine, metadata.kernel) =
                (machine.description.clone(), machine.kernel.clone());
        }
        if let Some(latency) = profile.latency.as_ref().filter(|found| found.cpus.len() > 1) {
            let matrix = latency.matrix()?;
            let mut by_id: Vec<_> = (0..matrix.size()).collect();
            by_id.sort_by_key(|&index| matrix.cpus()[index]);
            metadata.latency = Some(Latency {
                origin: latency.origin,
                stable: latency.stable,
                map: HeatMap::new(&matrix, &by_id, MAX_MAP_SIDE),
                ring: profile.order.as_ref().map(|order| order.cpus.clone()).unwrap_or_default(),
            });
        }
        let syscall = profile.syscall.as_ref().filter(|found| !found.ipc_decay.is_empty());
        metadata.decay = syscall
            .map(|found| Decay { origin: found.ipc_origin, points: found.ipc_decay.clone() });
        Ok(metadata)
    }

    /// Says what the watch was limited to, unless it was of the whole machine.
    pub fn watched(&self) -> Option<String> {
        let family = self.pid.map(|pid| format!("process {pid} and its descendants"));
        family.or_else(|| self.selected.clone())
    }

    /// Returns the time `seconds` after the start of watching, in UTC and in RFC 3339 format.
    pub fn time_at(&self, seconds: f64) -> String {
        let unix_s = (self.started_unix_s + seconds).clamp(0.0, LAST_SECOND);
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs_f64(unix_s);
        humantime::format_rfc3339_millis(time).to_string()
    }
}
