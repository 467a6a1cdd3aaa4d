// SPDX-License-Identifier: MIT
//! What systemd says of a service, and what follows from that for the library.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use locktune_core::cpu;
use locktune_core::plan::service::unit_name;

use crate::components::pthread::service_environment as environment;
use crate::components::pthread::service_segment::Traits;
use crate::components::pthread::{executable, library};
use crate::files;
use crate::machine::selection::{Cgroup, Selection};
use crate::machine::{Machine, Sysroot, processes};
use crate::persist::unit::has_systemd;

/// The system calls that the library makes before it knows what a filter allows, apart from those
/// that the dynamic linker needs too.
pub const STARTUP_CALLS: [&str; 7] =
    ["clone", "flock", "futex", "gettid", "madvise", "readlink", "wait4"];
const PROPERTIES: &str = "Id,LoadState,DefaultDependencies,MainPID,User,DynamicUser,RootDirectory,\
                          RootImage,ExecStart,Environment,EnvironmentFiles,SystemCallFilter,\
                          CPUAffinity,AllowedCPUs,CPUQuotaPerSecUSec,Result,ExecMainStatus";
const MAX_ENVIRONMENT_MIB: u64 = 4;

/// A service that systemd knows.
pub struct Unit {
    /// Its real name, which an alias leads to.
    pub name: String,
    /// The output of `systemctl show`.
    properties: String,
}

impl Unit {
    pub fn find(machine: &Machine, typed: &str) -> Result<Self> {
        ensure!(has_systemd(&machine.root), "systemd is not running");
        let name = unit_name(typed)?;
        let properties = machine.control.systemctl(&["show", "--property", PROPERTIES, &name])?;
        let unit = Self { name, properties };
        match unit.value("LoadState") {
            "loaded" => Ok(Self { name: unit_name(unit.value("Id"))?, ..unit }),
            "not-found" => bail!("systemd has no unit of that name"),
            state => bail!("systemd has not loaded it: it is {state}"),
        }
    }

    fn values(&self, property: &'static str) -> impl Iterator<Item = &str> {
        self.properties
            .lines()
            .filter_map(move |line| line.strip_prefix(property)?.strip_prefix('='))
    }

    fn value(&self, property: &'static str) -> &str {
        self.values(property).next().unwrap_or_default()
    }

    /// Returns the service's main process, if it is running.
    pub fn main_process(&self, root: &Sysroot) -> Option<u32> {
        let known = self.value("MainPID").parse().ok().filter(|&pid| pid != 0);
        known.or_else(|| Cgroup::of_unit(root, &self.name).ok()?.oldest_member(root))
    }

    fn command(&self) -> Option<&Path> {
        Some(self.value("ExecStart").strip_prefix("{ path=")?.split_once(" ; ")?.0.as_ref())
    }

    /// Returns the executables that have the service's threads, since its command may be only a
    /// wrapper. If none is running, it returns that command.
    pub(super) fn programs(&self, root: &Sysroot) -> Vec<PathBuf> {
        let cgroups = Vec::from_iter(Cgroup::of_unit(root, &self.name));
        let threaded = (Selection { pids: Vec::new(), cgroups }.in_cgroups(root).into_iter())
            .filter(|pid| processes::status(root, pid).is_some_and(|status| status.threads > 1));
        let program = |pid| {
            let path = fs::read_link(root.path(format!("proc/{pid}/exe"))).ok()?;
            Some(PathBuf::from(path.to_str()?.trim_end_matches(" (deleted)")))
        };
        match BTreeSet::from_iter(threaded.filter_map(program)) {
            running if running.is_empty() => self.command().into_iter().map(Into::into).collect(),
            running => running.into_iter().collect(),
        }
    }

    /// Fails if the library could not be loaded into the service, or could get it killed.
    pub(super) fn check_library_can_load(&self, root: &Sysroot) -> Result<()> {
        ensure!(
            self.value("DefaultDependencies") != "no",
            "it has DefaultDependencies=no, so it may start before locktune's files are there"
        );
        ensure!(
            self.value("RootDirectory").is_empty() && self.value("RootImage").is_empty(),
            "it has a root folder of its own (fix: have it start with locktune run, as in a container)"
        );
        let forbidden = self.forbidden_calls().join(" ");
        ensure!(
            forbidden.is_empty(),
            "its filter forbids calls that the library needs (fix: add SystemCallFilter={forbidden})"
        );
        let obstacle = self.command().and_then(|command| executable::obstacle(command.as_ref()));
        if let Some(obstacle) = obstacle.filter(|obstacle| !obstacle.children_can_preload()) {
            bail!("{obstacle}");
        }
        self.own_preloads(root).map(drop)
    }

    fn forbidden_calls(&self) -> Vec<&'static str> {
        let filter = self.value("SystemCallFilter");
        let lists_allowed = !filter.is_empty() && !filter.starts_with('~');
        // A call that is denied may be followed by the error that it gets.
        let listed = || filter.split(['~', ' ']).map(|entry| entry.split(':').next());
        let is_forbidden = |&call: &&str| listed().any(|it| it == Some(call)) != lists_allowed;
        STARTUP_CALLS.into_iter().filter(is_forbidden).collect()
    }

    /// Returns the value that the unit itself gives `LD_PRELOAD`, which ours would replace.
    pub(super) fn own_preloads(&self, root: &Sysroot) -> Result<String> {
        let in_words = |text: &str| {
            let words = shlex::split(text).context("its quotes are not balanced")?;
            let value = |word: &String| {
                Some(word.strip_prefix(library::VARIABLE)?.strip_prefix('=')?.to_owned())
            };
            anyhow::Ok(words.iter().rev().find_map(value))
        };
        let mut preloads = in_words(self.value("Environment")).context("Environment")?;
        for entry in self.values("EnvironmentFiles") {
            let file =
                entry.rsplit_once(" (").map_or(entry, |(file, _)| file).trim_start_matches('/');
            ensure!(
                !file.contains(['*', '?', '[']),
                "its EnvironmentFile is a pattern, so what it preloads cannot be told"
            );
            if file != environment::relative_path(&self.name) && root.path(file).is_file() {
                preloads =
                    files::read(&root.path(file), MAX_ENVIRONMENT_MIB, assigned_in)?.or(preloads);
            }
        }
        Ok(preloads.unwrap_or_default())
    }

    /// Says how the service last ended, if the library may have been the cause. `was_starting` says
    /// whether it had been running for only a short time.
    pub(super) fn suspect_end(&self, was_starting: bool) -> Option<&str> {
        let was_killed = self.value("ExecMainStatus").parse() == Ok(libc::SIGKILL);
        Some(self.value("Result")).filter(|&result| match result {
            "core-dump" | "watchdog" => true,
            "signal" => !was_killed,
            "exit-code" | "timeout" | "protocol" => was_starting,
            _ => false,
        })
    }

    pub(super) fn traits(&self, online_cpus: usize) -> Traits<'_> {
        let count =
            |property| Some(cpu::parse_list(&self.value(property).replace(' ', ",")).ok()?.len());
        let limits = ["CPUAffinity", "AllowedCPUs"].into_iter().filter_map(count);
        let usable_cpus = limits.filter(|&cpus| cpus > 0).fold(online_cpus, usize::min);
        let quota = humantime::parse_duration(self.value("CPUQuotaPerSecUSec")).ok();
        Traits {
            unit: &self.name,
            starts_as_root: ["", "root", "0"].contains(&self.value("User"))
                && self.value("DynamicUser") != "yes",
            usable_cpus,
            quota_cpus: quota.map(|it| it.as_secs_f64()).filter(|&cpus| cpus < usable_cpus as f64),
        }
    }
}

/// Returns the last value that the text of an environment file gives `LD_PRELOAD`.
fn assigned_in(text: &str) -> Result<Option<String>> {
    let is_ours = |(name, _): &(&str, &str)| name.trim() == library::VARIABLE;
    let last = text.lines().rev().filter_map(|line| line.split_once('=')).find(is_ours);
    let unquoted = |(_, value): (_, &str)| shlex::split(value.trim()).map(|words| words.join(" "));
    last.map(|found| unquoted(found).context("LD_PRELOAD must be on one line")).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    fn unit(properties: &str) -> Unit {
        Unit { name: "a.service".into(), properties: properties.into() }
    }

    #[test]
    fn a_filter_must_allow_every_call_of_the_start() {
        let all = STARTUP_CALLS.join(" ");
        for (filter, forbidden) in [
            ("", ""),
            ("~", ""),
            ("~reboot clone3", ""),
            ("~reboot flock:EPERM wait4", "flock wait4"),
            (&format!("read {all}"), ""),
            (&all.replace("madvise", "process_madvise"), "madvise"),
        ] {
            assert_eq!(
                unit(&format!("SystemCallFilter={filter}")).forbidden_calls().join(" "),
                forbidden
            );
        }
    }

    #[test]
    fn the_units_own_preloads_are_found_where_systemd_finds_them() {
        let (_dir, root) = fake(&[
            ("etc/plain", "A=1\n#LD_PRELOAD=old.so\n"),
            ("etc/sets", "LD_PRELOAD=first.so\r\n LD_PRELOAD = \"/b.so /c.so\" \r\n"),
            ("etc/broken", "LD_PRELOAD=\"/b.so\n/c.so\"\n"),
            ("run/locktune/a.service.env", "LD_PRELOAD=ours.so"),
        ]);
        let with = |file: &str| {
            let files = [file, "run/locktune/a.service.env"]
                .map(|it| format!("EnvironmentFiles=/{it} (ignore_errors=yes)\n"));
            unit(&format!("Environment=\"A=b c\" LD_PRELOAD=/a.so\n{}", files.concat()))
                .own_preloads(&root)
        };
        assert_eq!(
            ["etc/plain", "etc/missing", "etc/sets"].map(|it| with(it).unwrap()),
            ["/a.so", "/a.so", "/b.so /c.so"]
        );
        assert!(with("etc/broken").is_err() && with("etc/*.env").is_err());
    }

    #[test]
    fn a_crash_is_suspect_and_so_is_a_failed_start() {
        for (result, status, suspect) in [
            ("success", 0, [false, false]),
            ("oom-kill", 9, [false, false]),
            ("signal", 9, [false, false]),
            ("signal", 31, [true, true]),
            ("exit-code", 143, [true, false]),
        ] {
            let unit = unit(&format!("Result={result}\nExecMainStatus={status}"));
            assert_eq!(
                [true, false].map(|early| unit.suspect_end(early).is_some()),
                suspect,
                "{result}"
            );
        }
    }

    #[test]
    fn the_units_limits_are_its_segments() {
        let limited = unit(
            "User=\nDynamicUser=yes\nCPUAffinity=0-3 8\nAllowedCPUs=\nCPUQuotaPerSecUSec=1.500000s",
        );
        let free = unit("User=\nCPUAffinity=\nCPUQuotaPerSecUSec=infinity");
        let traits = [&limited, &free].map(|unit| unit.traits(64));
        assert_eq!(
            traits.map(|it| (it.starts_as_root, it.usable_cpus, it.quota_cpus)),
            [(false, 5, Some(1.5)), (true, 64, None)]
        );
    }
}
