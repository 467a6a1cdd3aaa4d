// SPDX-License-Identifier: MIT
//! Adds up the bursts by executable and site.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use locktune_core::cgroup;
use locktune_core::model::bypass::{LEARNING_TIME, Model};
use locktune_core::profile::{Executable, HotSyscalls, SyscallSite};
use locktune_core::statistics::{median, rounded};
use syscalls::x86_64::Sysno;

use crate::machine::users::user_of;
use crate::trace::syscalls::{FileId, NATIVE_CAUSES, Sample};

const EXECUTABLES_KEPT: usize = 64;
const SITES_KEPT: usize = 16;

/// An executable's path, and the reason why a plan cannot use it, if there is one.
pub type Named = (String, Option<String>);

/// The sums over all bursts. The counts are weighted, so they estimate the whole time that the
/// workload was watched.
#[derive(Default)]
pub struct Tally {
    traced: Duration,
    weighted_s: f64,
    empty_paths_ns: Vec<f64>,
    programs: BTreeMap<FileId, Program>,
}

#[derive(Default)]
struct Program {
    processes: BTreeSet<u32>,
    threads: BTreeSet<u32>,
    uids: BTreeSet<u32>,
    /// The deepest cgroup that contains all the program's processes whose cgroup is known.
    cgroup: Option<String>,
    native: [f64; NATIVE_CAUSES.len()],
    /// The counts of each site, keyed by the site's name and the system call's number.
    sites: BTreeMap<(String, u32), Counts>,
}

#[derive(Default)]
struct Counts {
    calls: f64,
    slept: f64,
    young: f64,
    bypassable: f64,
    short_paths: f64,
    short_path_ns: f64,
}

impl Tally {
    /// Adds one burst, with its counts multiplied by `weight`. `cgroup_of` returns the cgroup of a
    /// process, if that is wanted and can still be found.
    pub fn add(&mut self, sample: Sample, weight: f64, cgroup_of: impl Fn(u32) -> Option<String>) {
        let mut cgroups = BTreeMap::new();
        self.traced += sample.length;
        self.weighted_s += weight * sample.length.as_secs_f64();
        self.empty_paths_ns.push(sample.empty_path_ns);
        let weighted = |count: u64| weight * count as f64;
        for record in sample.records.into_iter().filter(|record| record.calls > 0) {
            let (calls, short_paths) = (weighted(record.calls), weighted(record.short_paths));
            let counts = Counts {
                calls,
                slept: weighted(record.calls.saturating_sub(record.awake)),
                young: if record.process_age < LEARNING_TIME { calls } else { 0.0 },
                bypassable: weighted(record.bypassable),
                short_paths,
                short_path_ns: weighted(record.short_path_ns) - short_paths * sample.empty_path_ns,
            };
            self.programs.entry(record.executable).or_default().absorb(Program {
                processes: [record.process].into(),
                threads: [record.thread].into(),
                uids: record.uids.into(),
                cgroup: cgroups
                    .entry(record.visible_process)
                    .or_insert_with_key(|&pid| cgroup_of(pid))
                    .clone(),
                native: record.native.map(weighted),
                sites: [((record.site, record.syscall), counts)].into(),
            });
        }
    }

    /// Turns the sums into the profile's rates and shares. `name` finds each executable's path.
    pub fn report(self, name: impl Fn(FileId) -> Result<Named>) -> Result<HotSyscalls> {
        // A file that left the inode cache between two runs has two ids.
        let mut programs = BTreeMap::<Named, Program>::new();
        for (file, program) in self.programs {
            programs.entry(name(file)?).or_default().absorb(program);
        }
        let calls = programs.values().fold(0.0, |sum, program| sum + program.calls());
        let report = |(named, program): (_, Program)| program.report(named, self.weighted_s);
        Ok(HotSyscalls {
            bursts: self.empty_paths_ns.len() as u64,
            traced_s: self.traced.as_secs_f64(),
            empty_path_ns: median(&self.empty_paths_ns).context("there was no burst")?,
            calls_per_s: rounded(calls / self.weighted_s),
            executables: programs.into_iter().map(report).collect(),
            ..HotSyscalls::default()
        })
    }
}

fn share(part: f64, calls: f64) -> f64 {
    (1e4 * part / calls).round() / 1e4
}

impl Program {
    fn calls(&self) -> f64 {
        self.sites.values().map(|counts| counts.calls).sum()
    }

    fn absorb(&mut self, other: Self) {
        self.processes.extend(other.processes);
        self.threads.extend(other.threads);
        self.uids.extend(other.uids);
        let known = self.cgroup.take().into_iter().chain(other.cgroup);
        self.cgroup = known.reduce(|ours, theirs| cgroup::common_ancestor(&ours, &theirs));
        self.native.iter_mut().zip(other.native).for_each(|(sum, calls)| *sum += calls);
        for (site, counts) in other.sites {
            let sum = self.sites.entry(site).or_default();
            sum.calls += counts.calls;
            sum.slept += counts.slept;
            sum.young += counts.young;
            sum.bypassable += counts.bypassable;
            sum.short_paths += counts.short_paths;
            sum.short_path_ns += counts.short_path_ns;
        }
    }

    fn report(self, (path, path_problem): Named, seconds: f64) -> Executable {
        let calls = self.calls();
        let site = |((name, number), counts): ((String, u32), Counts)| {
            let known = Sysno::new(number as usize);
            SyscallSite {
                name,
                syscall: known.map_or_else(|| format!("{number:#x}"), |call| call.name().into()),
                chainable: known.is_some_and(|call| CHAINABLE.contains(&call)),
                calls_per_s: rounded(counts.calls / seconds),
                short_share: share(counts.short_paths, counts.calls),
                // Noise can put the mean of very short paths below that of an empty one.
                path_ns: (counts.short_paths > 0.0)
                    .then(|| (counts.short_path_ns / counts.short_paths).max(0.0).round()),
                slept_share: share(counts.slept, counts.calls),
                bypassable_share: share(counts.bypassable, counts.calls),
                young_share: share(counts.young, counts.calls),
                saved_ns_per_s: None,
            }
        };
        let native = NATIVE_CAUSES.iter().zip(self.native).filter(|&(_, count)| count > 0.0);
        Executable {
            path,
            path_problem,
            users: self.uids.into_iter().map(user_of).collect(),
            cgroup: self.cgroup,
            processes: self.processes.len() as u64,
            threads: self.threads.len() as u64,
            calls_per_s: rounded(calls / seconds),
            native: native.map(|(&cause, count)| (cause.into(), share(count, calls))).collect(),
            saved_ns_per_s: None,
            sites: self.sites.into_iter().map(site).collect(),
        }
    }
}

/// Adds the modelled savings, if there is a model. It then sorts the executables by savings and
/// their sites by call rate, and keeps only the first of each list.
pub fn rank(hot: &mut HotSyscalls, model: Option<&Model>) {
    for executable in &mut hot.executables {
        if let Some(model) = model {
            model.estimate(executable);
        }
        executable.sites.sort_by(|a, b| b.calls_per_s.total_cmp(&a.calls_per_s));
        executable.sites.truncate(SITES_KEPT);
    }
    let gain = |executable: &Executable| executable.saved_ns_per_s.unwrap_or(0.0).max(0.0);
    hot.executables
        .sort_by(|a, b| gain(b).total_cmp(&gain(a)).then(b.calls_per_s.total_cmp(&a.calls_per_s)));
    hot.executables.truncate(EXECUTABLES_KEPT);
}

/// The system calls that the bypass module can make without returning to user mode.
#[rustfmt::skip]
pub const CHAINABLE: &[Sysno] = {
    use Sysno::*;
    &[
        read, readv, pread64, preadv, preadv2, write, writev, pwrite64, pwritev, pwritev2,
        sendto, sendmsg, sendmmsg, recvfrom, recvmsg, recvmmsg, sendfile, getdents64, getrandom,
        epoll_wait, epoll_pwait, epoll_ctl, poll, ppoll, accept, accept4,
        open, openat, close, stat, lstat, fstat, newfstatat, statx, lseek,
        getsockopt, setsockopt, shutdown,
        getpid, getppid, gettid, getuid, geteuid, getgid, getegid, clock_gettime, gettimeofday,
    ]
};

#[cfg(test)]
mod tests {
    use locktune_core::users::User;

    use super::*;
    use crate::trace::syscalls::Record;

    #[test]
    fn processes_and_bursts_add_up_by_path_and_the_tracers_cost_comes_off() {
        let record = |address, process, age_s| Record {
            executable: FileId { address, inode: 7 },
            process,
            thread: process,
            visible_process: process,
            uids: [0, 3_999_900 + process, 0, 0],
            process_age: Duration::from_secs(age_s),
            site: "libc.so.6+0x10".into(),
            syscall: Sysno::pread64.id() as u32,
            calls: 100,
            awake: 90,
            short_paths: 80,
            short_path_ns: 80 * 700,
            bypassable: 60,
            native: [0, 0, 10, 0, 0],
        };
        let foreign = Record { syscall: 0x4000_0003, ..record(1, 10, 9) };
        let mut tally = Tally::default();
        let sample = |empty_path_ns, records| Sample {
            length: Duration::from_millis(25),
            empty_path_ns,
            records,
        };
        tally.add(sample(650.0, vec![record(1, 10, 9), record(1, 11, 0)]), 1.0, |pid| {
            Some(format!("/a/{pid}"))
        });
        tally.add(sample(400.0, vec![record(2, 10, 9), foreign]), 3.0, |_| None);
        let mut hot = tally.report(|_| Ok(("/bin/a".into(), None))).unwrap();
        rank(&mut hot, None);

        let [program] = &hot.executables[..] else { panic!("{hot:?}") };
        assert_eq!((hot.bursts, hot.calls_per_s, program.processes), (2, 8000.0, 2));
        assert_eq!((program.sites[0].young_share, program.saved_ns_per_s), (0.2, None));
        let users = [User::Name("root".into()), User::Id(3_999_910), User::Id(3_999_911)];
        assert_eq!((&program.users[..], program.cgroup.as_deref()), (&users[..], Some("/a")));
        assert_eq!(program.native, [("ptrace".into(), 0.1)].into());
        let [pread, foreign] = &program.sites[..] else { panic!("{hot:?}") };
        assert_eq!((&*pread.syscall, pread.calls_per_s), ("pread64", 5000.0));
        assert_eq!([pread.short_share, pread.slept_share, pread.bypassable_share], [0.8, 0.1, 0.6]);
        assert_eq!((pread.path_ns, pread.chainable), (Some(200.0), true));
        assert_eq!((&*foreign.syscall, foreign.chainable), ("0x40000003", false));
    }
}
