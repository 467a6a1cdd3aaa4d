// SPDX-License-Identifier: MIT
//! How busy the machine was in a period, and with what.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::attribution::Throttling;
use crate::counters::merge::{Merge, sum};
use crate::statistics::mean;

/// The most processes that a period lists.
pub const MAX_PROCESSES: usize = 8;

/// The times are in microseconds, and those of CPUs are summed over the whole machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// The time that the other fields cover.
    pub span_us: u64,
    /// The number of online CPUs.
    pub cpus: u32,
    pub user_us: u64,
    pub kernel_us: u64,
    /// The time for which a host kept this guest's CPUs waiting.
    pub stolen_us: u64,
    /// The number of tasks that were running or ready to, at the period's end, times its length.
    pub runnable_us: u64,
    pub context_switches: u64,
    /// The most throttled cgroup among those of `processes`, if any of them has a CPU quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttling: Option<Throttling>,
    /// The watched processes that used most CPU time, busiest first.
    pub processes: Vec<BusyProcess>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BusyProcess {
    pub pid: u32,
    pub name: String,
    pub threads: u32,
    pub cpu_us: u64,
}

impl Activity {
    /// Converts a total time to the mean number of CPUs or tasks that it stands for.
    pub fn on_average(&self, total_us: u64) -> Option<f64> {
        mean(total_us, self.span_us)
    }

    /// Returns a CPU time as a share of what the machine had.
    pub fn share(&self, cpu_us: u64) -> Option<f64> {
        mean(cpu_us, self.span_us.saturating_mul(self.cpus.into())).map(|share| share.min(1.0))
    }

    pub fn busy_share(&self) -> Option<f64> {
        self.share(sum([self.user_us, self.kernel_us]))
    }

    /// Returns the share of a quota's periods in which its cgroup was stopped.
    pub fn throttled_share(&self) -> Option<f64> {
        self.throttling.map(|it| mean(it.throttled, it.periods).unwrap_or(0.0).min(1.0))
    }

    pub fn rank_processes(&mut self) {
        self.processes.sort_by_key(|process| (Reverse(process.cpu_us), process.pid));
        self.processes.truncate(MAX_PROCESSES);
    }
}

impl Merge for Activity {
    fn merge(&mut self, later: &Self) {
        self.cpus = later.cpus;
        self.span_us.merge(&later.span_us);
        self.user_us.merge(&later.user_us);
        self.kernel_us.merge(&later.kernel_us);
        self.stolen_us.merge(&later.stolen_us);
        self.runnable_us.merge(&later.runnable_us);
        self.context_switches.merge(&later.context_switches);
        self.throttling.merge(&later.throttling);
        for process in later.processes.iter().take(MAX_PROCESSES) {
            match self
                .processes
                .iter_mut()
                .find(|it| (it.pid, &it.name) == (process.pid, &process.name))
            {
                Some(known) => known.cpu_us.merge(&process.cpu_us),
                None => self.processes.push(process.clone()),
            }
        }
        self.rank_processes();
    }
}
