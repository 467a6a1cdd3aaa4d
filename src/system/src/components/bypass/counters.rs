// SPDX-License-Identifier: MIT
//! Parses the bypass module's `stats` file. `docs/status.md` says what each figure counts.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result};
use locktune_core::counters::causes::Causes;
use locktune_core::sample::bypass::{Site, Tally};
use locktune_core::statistics::mean;

use super::coverage::{Coverage, Planned};
use crate::machine::{Sysroot, unescape};
use crate::modules::module::Module;
use crate::modules::record::{self, Record};

fn parse_tally(record: &Record) -> Result<Tally> {
    Ok(Tally {
        hits: record.get("hits")?,
        misses: record.get("misses")?,
        chains: record.get("chains")?,
        exits: record.causes("exits")?,
    })
}

/// The counters of one process that the module tracks.
#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    /// The module's id for the process. Unlike the pid, it changes at an exec and is not reused
    /// while the module is loaded.
    pub id: u64,
    /// The pid, or `None` if the process is outside our pid namespace.
    pub pid: Option<u32>,
    pub exe: Option<PathBuf>,
    pub exited: bool,
    /// The reason why the process's latest syscall was not bypassed, if there was one. [`explain`]
    /// puts it in plain words.
    pub native: Option<String>,
    /// The size of the process's translated code.
    pub cache_bytes: u64,
    /// The number of its translations that were dropped because their code was unmapped or changed.
    pub drops: u64,
    pub sites: Vec<Site>,
}

impl Process {
    fn add(&mut self, site: Site) {
        // A library that is mapped twice gives two sites one name.
        match self.sites.iter_mut().find(|known| known.name == site.name) {
            Some(known) => {
                known.tally = known.tally.zip_with(&site.tally, u64::saturating_add);
                known.retired &= site.retired;
            }
            None => self.sites.push(site),
        }
    }
}

/// Explains a reason from [`Process::native`] in plain words.
pub fn explain(reason: &str) -> &str {
    match reason {
        "seccomp" => "it is under seccomp, and its table lacks seccomp = true",
        "audit" => "audit must see each of its syscalls",
        "ptrace" => "a debugger or strace is attached to it",
        "tracing" => "syscall tracepoints are in use, as by probe or perf",
        "dispatch" => "it intercepts its own syscalls with syscall user dispatch",
        "debug" => "it has hardware breakpoints, or is being single-stepped",
        "shadow_stack" => "it has a shadow stack, which translated calls would not keep",
        "rseq_fence" => "it relies on membarrier to restart its rseq sections",
        "tsc" => "it has switched off the time-stamp counter",
        "state" => "its direction flag, alignment check or FS base is unusual",
        "full" => "the module tracks as many processes as it can",
        "uncovered" => "the plan does not cover its user or its cgroup",
        unknown => unknown,
    }
}

/// An executable whose processes the module bypasses.
#[derive(Clone, Debug, PartialEq)]
pub struct Hooked {
    pub path: PathBuf,
    /// Whether the file has been replaced or removed, so that the module holds one that is no
    /// longer at `path`.
    pub replaced: bool,
    pub coverage: Coverage,
}

impl Hooked {
    fn parse(record: &Record) -> Result<Self> {
        let escaped = record.text("path")?;
        let current = escaped.strip_suffix(r"\040(deleted)");
        let users = if record.text("users").is_ok() { record.list("users")? } else { Vec::new() };
        let cgroup = record.text("cgroup").ok().map(unescape);
        Ok(Self {
            path: unescape(current.unwrap_or(escaped)),
            replaced: current.is_some(),
            coverage: Coverage {
                users: users.into_iter().collect(),
                cgroup: cgroup.map(|path| path.to_string_lossy().into_owned()),
                seccomp: record.text("seccomp").is_ok(),
            },
        })
    }

    /// Whether the executable is bypassed for every user in every cgroup. That happens only if the
    /// module of an earlier locktune is still loaded after an upgrade.
    pub fn covers_everyone(&self) -> bool {
        self.coverage.users.is_empty() && self.coverage.cgroup.is_none()
    }

    pub fn planned(&self) -> Planned {
        Planned { path: self.path.clone(), coverage: self.coverage.clone() }
    }
}

/// The service, executables and tasks that use the module. They are parsed separately from the
/// counts, so that `revert` works even if the counts cannot be parsed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Clients {
    /// The pid of the translator service, or `None` if there is no service. The pid is 0 if the
    /// service is outside our pid namespace.
    pub service: Option<u32>,
    /// The hooked executables, keyed by their index in the module.
    pub executables: BTreeMap<u32, Hooked>,
    /// The number of tasks that are running or asleep in the module.
    pub inside: u64,
}

impl Clients {
    /// Reads the module's clients. The result is empty if the module is not loaded.
    pub fn read(root: &Sysroot) -> Result<Self> {
        Self::parse(&read_stats(root)?.unwrap_or_default())
    }

    fn parse(text: &str) -> Result<Self> {
        let mut clients = Self::default();
        for (kind, record) in record::lines(text) {
            match kind {
                "service" => clients.service = Some(record.get("pid")?),
                "inside" => clients.inside = record.get("tasks")?,
                "executable" => {
                    let file = Hooked::parse(&record)?;
                    clients.executables.insert(record.get("index")?, file);
                }
                _ => {}
            }
        }
        Ok(clients)
    }
}

/// Reads the `stats` file as text, or returns `None` if the module is not loaded. A path in the
/// file need not be UTF-8, so invalid bytes get the same octal escapes that the kernel uses.
fn read_stats(root: &Sysroot) -> Result<Option<String>> {
    let Some(bytes) = Module::Bypass.read(root, "stats")? else { return Ok(None) };
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|byte| format!("\\{byte:03o}")));
    }
    Ok(Some(text))
}

/// The bypass module's totals since it was loaded.
#[derive(Clone, Debug, PartialEq)]
pub struct Counters {
    pub clients: Clients,
    pub total: Tally,
    /// The number of chainable syscalls that the planned programs entered from user mode.
    pub calls: u64,
    /// The number of syscalls that were not bypassed because their task had to stay native, by
    /// reason.
    pub native: Causes,
    pub cache_bytes: u64,
    pub cache_limit_bytes: u64,
    /// The number of translations that were loaded.
    pub loads: u64,
    pub drops: u64,
    /// The counters of each tracked process. The list is empty for a reader without
    /// `CAP_SYS_ADMIN`.
    pub processes: Vec<Process>,
}

impl Counters {
    /// Reads the counters. Returns `None` if the module is not loaded.
    pub fn read(root: &Sysroot) -> Result<Option<Self>> {
        read_stats(root)?.as_deref().map(Self::parse).transpose()
    }

    /// Parses the text of the `stats` file.
    pub fn parse(text: &str) -> Result<Self> {
        let clients = Clients::parse(text)?;
        let (mut total, mut cache, mut processes) = (None, None, BTreeMap::new());
        for (kind, record) in record::lines(text) {
            match kind {
                "total" => total = Some(record),
                "cache" => cache = Some(record),
                "process" => {
                    let file = clients.executables.get(&record.get("executable")?);
                    let process = Process {
                        id: record.get("id")?,
                        pid: Some(record.get("pid")?).filter(|&pid| pid != 0),
                        exe: file.map(|file| file.path.clone()),
                        exited: record.flag("exited")?,
                        native: Some(record.get("native")?).filter(|reason| reason != "none"),
                        cache_bytes: record.get("cache_bytes")?,
                        drops: record.get("drops")?,
                        sites: Vec::new(),
                    };
                    processes.insert(process.id, process);
                }
                "site" => {
                    let Some(process) = processes.get_mut(&record.get("process")?) else {
                        continue;
                    };
                    process.add(Site {
                        name: record.get("name")?,
                        retired: record.text("state")? == "retired",
                        tally: parse_tally(&record)?,
                    });
                }
                _ => {}
            }
        }
        let total = total.context("the module reports no total")?;
        let cache = cache.context("the module reports no cache")?;
        Ok(Self {
            clients,
            total: parse_tally(&total)?,
            calls: total.get("calls")?,
            native: total.causes("native")?,
            cache_bytes: cache.get("used")?,
            cache_limit_bytes: cache.get("size")?,
            loads: cache.get("loads")?,
            drops: cache.get("drops")?,
            processes: processes.into_values().collect(),
        })
    }

    /// Returns the share of the chainable syscalls that were made without crossing from user mode
    /// into the kernel.
    pub fn crossings_avoided(&self) -> Option<f64> {
        mean(self.total.hits, self.total.hits.saturating_add(self.calls))
    }

    /// Sums the tallies of a process's syscall sites. The result lists every exit cause, even if
    /// the process has no sites.
    pub fn tally_of(&self, process: &Process) -> Tally {
        let nothing = self.total.zip_with(&self.total, |_, _| 0);
        process.sites.iter().fold(nothing, |sum, at| sum.zip_with(&at.tally, u64::saturating_add))
    }

    /// Returns these counters with only the calls that were counted after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        let mut grown = self.clone();
        // A count can fall only if the module was reloaded, and then it started again from zero.
        if !self.total.continues(&earlier.total) || self.calls < earlier.calls {
            return grown;
        }
        grown.total = self.total.zip_with(&earlier.total, u64::saturating_sub);
        grown.calls -= earlier.calls;
        grown.native = self.native.zip_with(&earlier.native, u64::saturating_sub);

        let mut known = HashMap::new();
        for Process { id, pid, sites, .. } in &earlier.processes {
            known.extend(sites.iter().map(|site| ((*id, *pid, &*site.name), &site.tally)));
        }
        for Process { id, pid, sites, .. } in &mut grown.processes {
            for Site { name, tally, .. } in sites {
                *tally = match known.get(&(*id, *pid, name.as_str())) {
                    Some(before) if tally.continues(before) => {
                        tally.zip_with(before, u64::saturating_sub)
                    }
                    // The site is new, or the earlier reading missed it. Either way, it cannot have
                    // grown by more than the total.
                    _ => tally.zip_with(&grown.total, u64::min),
                };
            }
        }
        grown
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use locktune_fixtures::bypass_counters;

    use super::*;
    use crate::testing::fake;

    fn counters(seconds: u64) -> Counters {
        Counters::parse(&bypass_counters(seconds)).unwrap()
    }

    #[test]
    fn unknown_records_are_skipped_and_a_missing_count_is_not_zero() {
        let found = counters(1);
        assert_eq!((found.total.hit_rate(), found.total.chain_length()), (Some(0.96), Some(33.0)));
        assert_eq!(found.crossings_avoided(), Some(0.8));
        assert_eq!(found.total.exits.occurred(), [("pending", 3000), ("instruction", 1000)]);
        assert_eq!(found.tally_of(&found.processes[1]), found.total);
        assert_eq!((counters(0).total.hit_rate(), counters(0).crossings_avoided()), (None, None));
        for missing in ["calls=24000", "cache ", "chains=0", "500", "exited=0"] {
            let text = bypass_counters(1).replace(missing, "");
            assert!(Counters::parse(&text).is_err(), "{missing}");
            assert_eq!(Clients::parse(&text).unwrap(), found.clients);
        }
    }

    #[test]
    fn a_path_keeps_its_bytes() {
        let (_dir, root) = fake(&[("proc/locktune_bypass/stats", "")]);
        let line = b"executable index=0 path=/a=b\\040\\134040\xff\xc3\xa9\\012\\9\\040(deleted)\n";
        std::fs::write(root.path("proc/locktune_bypass/stats"), line).unwrap();
        let file = &Clients::read(&root).unwrap().executables[&0];
        assert_eq!(file.path.as_os_str().as_bytes(), b"/a=b \\040\xff\xc3\xa9\n\\9");
        assert!(file.replaced && file.covers_everyone());
        assert_eq!(Counters::read(&fake(&[]).1).unwrap(), None);
    }

    #[test]
    fn sites_of_one_name_are_added() {
        let found = Counters::parse(&bypass_counters(1).replace("f82ec", "f8350")).unwrap();
        let [site] = &found.processes[1].sites[..] else { panic!("{found:?}") };
        assert_eq!((&site.tally, site.retired), (&found.total, false));
    }

    #[test]
    fn growth_survives_a_reload_and_processes_that_come_and_go() {
        assert_eq!(counters(5).since(&counters(3)), counters(2));
        assert_eq!(counters(1).since(&counters(9)), counters(1));

        let nobody = |seconds| Counters { processes: Vec::new(), ..counters(seconds) };
        assert_eq!(nobody(5).since(&counters(3)), nobody(2));
        let busy = &counters(500).since(&nobody(499)).processes[1].sites[1];
        assert_eq!(busy.tally.hits, 96_000);

        // A process that has called exec keeps its pid but gets a new id.
        let mut after = Counters { processes: counters(1).processes, ..counters(5) };
        after.processes[1].id += 1;
        assert_eq!(after.since(&counters(3)).processes, after.processes);
    }
}
