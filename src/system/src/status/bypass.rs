// SPDX-License-Identifier: MIT
//! The `bypass` part of `locktune status`.

use locktune_core::counters::causes::Causes;
use locktune_core::sample::bypass::{Site, Tally};
use locktune_core::statistics::rounded;
use serde::Serialize;

use crate::components::bypass::counters::{Clients, Counters, Hooked, Process};
use crate::components::bypass::coverage::Coverage;
use crate::components::bypass::service;
use crate::machine::Sysroot;

/// The bypass module's totals, service and processes. `docs/status.md` describes its JSON.
#[derive(Debug, Serialize)]
pub struct BypassStatus {
    #[serde(flatten)]
    pub figures: Figures,
    /// The share of the planned programs' chainable syscalls that were made without crossing from
    /// user mode into the kernel.
    pub crossings_avoided: Option<f64>,
    pub cache_bytes: u64,
    pub cache_limit_bytes: u64,
    pub loads: u64,
    pub drops: u64,
    pub native: Causes,
    pub service: ServiceStatus,
    pub executables: Vec<String>,
    /// The coverage of each of `executables`, in the same order.
    pub coverage: Vec<CoverageStatus>,
    pub processes: Vec<ProcessStatus>,
    /// Whether the reader lacks the privilege to see the processes.
    #[serde(skip)]
    pub hides_processes: bool,
}

#[derive(Debug, Serialize)]
pub struct CoverageStatus {
    pub exe: String,
    #[serde(flatten)]
    pub coverage: Coverage,
}

/// The hits and misses of the whole module, of one process or of one site.
#[derive(Debug, Serialize)]
pub struct Figures {
    pub hits: u64,
    pub misses: u64,
    pub hit_rate: Option<f64>,
    pub chain_length: Option<f64>,
    pub exits: Causes,
}

impl From<&Tally> for Figures {
    fn from(tally: &Tally) -> Self {
        Self {
            hits: tally.hits,
            misses: tally.misses,
            hit_rate: tally.hit_rate(),
            chain_length: tally.chain_length().map(rounded),
            exits: tally.exits.clone(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct ServiceStatus {
    pub running: bool,
    /// The service's pid, or `None` if it is not running or is outside our pid namespace.
    pub pid: Option<u32>,
}

#[derive(Debug, Serialize)]
pub struct ProcessStatus {
    pub pid: Option<u32>,
    pub exe: Option<String>,
    pub exited: bool,
    pub native: Option<String>,
    pub cache_bytes: u64,
    pub drops: u64,
    #[serde(flatten)]
    pub figures: Figures,
    pub sites: Vec<SiteStatus>,
}

#[derive(Debug, Serialize)]
pub struct SiteStatus {
    pub name: String,
    pub state: &'static str,
    #[serde(flatten)]
    pub figures: Figures,
}

impl BypassStatus {
    pub fn new(counters: &Counters, hides_processes: bool) -> Self {
        let site = |site: &Site| SiteStatus {
            name: site.name.clone(),
            state: if site.retired { "retired" } else { "active" },
            figures: (&site.tally).into(),
        };
        let process = |process: &Process| ProcessStatus {
            pid: process.pid,
            exe: process.exe.as_ref().map(|path| path.display().to_string()),
            exited: process.exited,
            native: process.native.clone(),
            cache_bytes: process.cache_bytes,
            drops: process.drops,
            figures: (&counters.tally_of(process)).into(),
            sites: process.sites.iter().map(site).collect(),
        };
        let coverage = |file: &Hooked| CoverageStatus {
            exe: file.path.display().to_string(),
            coverage: file.coverage.clone(),
        };
        let Clients { service, executables, .. } = &counters.clients;
        Self {
            figures: (&counters.total).into(),
            crossings_avoided: counters.crossings_avoided(),
            cache_bytes: counters.cache_bytes,
            cache_limit_bytes: counters.cache_limit_bytes,
            loads: counters.loads,
            drops: counters.drops,
            native: counters.native.clone(),
            service: ServiceStatus {
                running: service.is_some(),
                pid: service.filter(|&pid| pid != 0),
            },
            executables: executables.values().map(|file| file.path.display().to_string()).collect(),
            coverage: executables.values().map(coverage).collect(),
            processes: counters.processes.iter().map(process).collect(),
            hides_processes,
        }
    }
}

/// Returns warnings about anything that keeps the bypass plan from being in force. `planned` is
/// false if the current plan has no use for the module, which is then only waiting to be unloaded.
pub fn warnings(root: &Sysroot, clients: &Clients, planned: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    match clients.service {
        None if planned => warnings.push(format!(
            "the translator service has died, so every program runs natively; apply again to \
             restart it, or revert; {} may say why",
            service::log(root).display()
        )),
        None => warnings.push("the bypass module is idle; apply again to unload it".into()),
        Some(pid) if service::is_stopped(root, pid) => warnings.push(format!(
            "the translator service (pid {pid}) is stopped, so nothing new is translated; apply \
             again to restart it"
        )),
        Some(_) => {}
    }
    if clients.service.is_none() && clients.inside > 0 {
        warnings.push(format!(
            "tasks are still blocked in calls that the bypass module made ({} now); it can be \
             unloaded once they return",
            clients.inside
        ));
    }
    for file in clients.executables.values().filter(|file| file.replaced) {
        warnings.push(format!(
            "{} has been replaced or removed, so its new processes run natively; apply again",
            file.path.display()
        ));
    }
    if clients.executables.values().any(Hooked::covers_everyone) {
        warnings.push(
            "an earlier locktune loaded the bypass module, which runs the code of every user in \
             the kernel; run locktune revert, and apply the plan again"
                .into(),
        );
    }
    warnings.extend(clients.executables.values().flat_map(|file| file.planned().warnings(root)));
    warnings
}

#[cfg(test)]
mod tests {
    use locktune_fixtures::process_status;
    use serde_json::json;

    use super::*;
    use crate::testing::fake;

    fn counters(seconds: u64) -> Counters {
        Counters::parse(&locktune_fixtures::bypass_counters(seconds)).unwrap()
    }

    #[test]
    fn the_json_has_the_figures_at_each_level() {
        let status = serde_json::to_value(BypassStatus::new(&counters(1), false)).unwrap();
        let [native, busy] = [0, 1].map(|index| &status["processes"][index]);
        for level in [&status, busy] {
            assert_eq!([&level["hits"], &level["misses"]], [96_000, 4000]);
            assert_eq!([&level["hit_rate"], &level["chain_length"]], [0.96, 33.0]);
            assert_eq!(level["exits"], json!({ "fault": 0, "instruction": 1000, "pending": 3000 }));
        }
        assert_eq!(status["service"], json!({ "running": true, "pid": 77 }));
        assert_eq!([&status["executables"][0], &busy["exe"]], ["/usr/bin/redis-server"; 2]);
        assert_eq!([&native["native"], &busy["sites"][0]["state"]], ["seccomp", "retired"]);
        assert!(native["hit_rate"].is_null() && busy["native"].is_null());
        assert_eq!(native["exits"]["fault"], 0);
        assert_eq!(
            status["coverage"][0],
            json!({ "exe": "/usr/bin/redis-server", "users": [0, 3_999_999], "cgroup": "/a b" })
        );
    }

    #[test]
    fn a_service_that_does_not_serve_the_plan_is_reported() {
        let (_dir, root) = fake(&[("proc/77/status", &process_status(77, "State:\tT (stopped)"))]);
        let [stopped, replaced, cgroup] = &warnings(&root, &counters(1).clients, true)[..] else {
            panic!()
        };
        assert!(stopped.contains("is stopped") && replaced.starts_with("/opt/my app/"));
        assert!(cgroup.contains("only in the cgroup /a b"));
        let mut earlier = counters(1).clients;
        earlier.executables.get_mut(&1).unwrap().coverage.users.clear();
        assert!(warnings(&root, &earlier, true)[2].starts_with("an earlier locktune"));
        assert!(warnings(&root, &Clients::default(), true)[0].contains("has died"));
        let [idle, held] =
            &warnings(&root, &Clients { inside: 1, ..Clients::default() }, false)[..]
        else {
            panic!()
        };
        assert!(idle.contains("is idle") && held.contains("still blocked"));
    }
}
