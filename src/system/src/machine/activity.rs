// SPDX-License-Identifier: MIT
//! Measures how busy the machine is, and which processes keep it so.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use locktune_core::attribution::Throttling;
use locktune_core::sample::activity::{Activity, BusyProcess, MAX_PROCESSES};
use procfs_core::process::Stat;
use rustix::param::clock_ticks_per_second;

use super::Sysroot;
use super::interrupts::{BusySeconds, kernel_stats};
use super::quota::{CpuGroup, Quota};
use super::selection::Selection;

/// Reading every process may take one part in this many of a CPU. On a machine with very many, the
/// busiest are therefore found less often than once a sample.
const CENSUS_SPACING: u32 = 100;

/// The machine's running totals at one moment.
struct Reading {
    time: Duration,
    busy: BusySeconds,
    context_switches: u64,
}

/// The CPU time of every process at one moment.
struct Census {
    time: Duration,
    /// The time before which no other is taken.
    next: Duration,
    /// The clock ticks that each process has used, by its pid and start time.
    ticks: HashMap<(u32, u64), u64>,
    /// The busiest processes, each with the mean number of CPUs that it has used since the census before.
    busiest: Vec<(BusyProcess, f64)>,
}

/// Turns the machine's running totals into the [`Activity`] from each call to the next.
#[derive(Default)]
pub struct ActivityMeter {
    last: Option<Reading>,
    census: Option<Census>,
    /// The running totals of the quotas on each of the busiest processes' cgroups.
    quotas: HashMap<CpuGroup, Vec<Throttling>>,
}

fn micros(seconds: f64) -> u64 {
    (seconds * 1e6).round() as u64
}

impl Census {
    fn take(
        root: &Sysroot,
        selection: Option<&Selection>,
        time: Duration,
        last: Option<&Self>,
    ) -> Self {
        let (began, mut ticks, mut busiest) = (Instant::now(), HashMap::new(), Vec::new());
        for pid in root.numbered("proc", "") {
            let Ok(stat) = root.parse::<Stat>(format!("proc/{pid}/stat")) else { continue };
            let (process, used) = ((pid, stat.starttime), stat.utime + stat.stime);
            ticks.insert(process, used);
            let Some(last) = last else { continue };
            let grown = used.saturating_sub(last.ticks.get(&process).copied().unwrap_or(0));
            let cpus =
                grown as f64 / clock_ticks_per_second() as f64 / (time - last.time).as_secs_f64();
            let threads = stat.num_threads as u32;
            busiest.extend(
                (grown > 0)
                    .then_some((BusyProcess { pid, name: stat.comm, threads, cpu_us: 0 }, cpus)),
            );
        }
        busiest.sort_by(|a, b| b.1.total_cmp(&a.1));
        let is_selected = selection.map(|selection| selection.membership(root));
        let watched =
            busiest.into_iter().filter(|(it, _)| is_selected.as_ref().is_none_or(|is| is(it.pid)));
        let busiest = watched.take(MAX_PROCESSES).collect();
        // The first census shows nothing, so the second does not wait.
        let pause = last.map_or(Duration::ZERO, |_| began.elapsed() * CENSUS_SPACING);
        Self { time, next: time + pause, ticks, busiest }
    }
}

impl ActivityMeter {
    /// Returns the activity since the last call, or an empty one at the first. `time` must grow from
    /// call to call. A `selection` limits only the processes, and so the cgroups.
    pub fn take(
        &mut self,
        root: &Sysroot,
        selection: Option<&Selection>,
        time: Duration,
    ) -> Result<Activity> {
        let stats = kernel_stats(root)?;
        let busy = BusySeconds::of(&stats).context("/proc/stat lacks some of the CPU times")?;
        if self.census.as_ref().is_none_or(|census| time > census.next) {
            self.census = Some(Census::take(root, selection, time, self.census.as_ref()));
        }
        let now = Reading { time, busy, context_switches: stats.ctxt };
        let Some(then) = self.last.replace(now) else { return Ok(Activity::default()) };

        let seconds = (time - then.time).as_secs_f64();
        let busiest = self.census.iter().flat_map(|census| &census.busiest);
        let in_period = |(process, cpus): &(BusyProcess, f64)| BusyProcess {
            cpu_us: micros(cpus * seconds),
            ..process.clone()
        };
        let processes = Vec::from_iter(busiest.map(in_period));
        let in_kernel = busy.in_kernel - then.busy.in_kernel;
        // The thread that reads the file is one of those that run.
        let runnable = stats.procs_running.unwrap_or(0).saturating_sub(1);
        Ok(Activity {
            span_us: micros(seconds),
            cpus: stats.cpu_time.len() as u32,
            user_us: micros(busy.all - then.busy.all - in_kernel),
            kernel_us: micros(in_kernel),
            stolen_us: micros(busy.stolen - then.busy.stolen),
            runnable_us: micros(f64::from(runnable) * seconds),
            context_switches: stats.ctxt.saturating_sub(then.context_switches),
            throttling: self.throttling(root, &processes, stats.cpu_time.len()),
            processes,
        })
    }

    /// Returns the growth of the most throttled quota that applies to one of `processes`.
    fn throttling(
        &mut self,
        root: &Sysroot,
        processes: &[BusyProcess],
        cpus: usize,
    ) -> Option<Throttling> {
        let earlier = std::mem::take(&mut self.quotas);
        for group in processes.iter().filter_map(|process| CpuGroup::of(root, process.pid)) {
            let totals =
                |group: &_| Quota::of_group(root, group, cpus).map(|quota| quota.periods());
            self.quotas.entry(group).or_insert_with_key(|group| totals(group).unwrap_or_default());
        }
        let pairs = self
            .quotas
            .iter()
            .flat_map(|(group, now)| now.iter().zip(earlier.get(group).into_iter().flatten()));
        let grown = pairs.map(|(now, then)| Throttling {
            periods: now.periods.saturating_sub(then.periods),
            throttled: now.throttled.saturating_sub(then.throttled),
        });
        grown.max_by_key(|it| (it.throttled, it.periods))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::fake;

    /// Returns the activity in the last of three seconds of a machine with two CPUs. Process 7 uses
    /// half of one under a quota, and process 8 a whole one.
    fn last_second(selection: Option<&Selection>) -> Activity {
        let mut meter = ActivityMeter::default();
        let activities = (1..=3).map(|second: u64| {
            let cpu = format!("{} 0 {} 0 0 0 0 {} 0 0", 100 * second, 50 * second, 10 * second);
            let stat = |pid, ticks| format!("{pid} (p{pid}) R 1{} {ticks} 0 0 0 20 0 3{}", " 0".repeat(9), " 0".repeat(32));
            let (_dir, root) = fake(&[
                ("proc/stat", &*format!("cpu {cpu}\ncpu0 {cpu}\ncpu1 {cpu}\nctxt {}\nbtime 0\nprocesses 9\nprocs_running 4\n", 900 * second)),
                ("proc/7/stat", &stat(7, 50 * second)),
                ("proc/8/stat", &stat(8, 100 * second)),
                ("proc/9/stat", &stat(9, 5)),
                ("proc/7/cgroup", "0::/a\n"),
                ("proc/self/mountinfo", "1 0 0:1 / /cg rw - cgroup2 none rw\n"),
                ("cg/a/cpu.max", "50000 100000\n"),
                ("cg/a/cpu.stat", &format!("nr_periods {}\nnr_throttled {}\n", 10 * second, 4 * second)),
            ]);
            meter.take(&root, selection, Duration::from_secs(second)).unwrap()
        });
        activities.last().unwrap()
    }

    #[test]
    fn totals_become_shares_and_the_busiest_come_first() {
        let all = last_second(None);
        let shares = [
            all.busy_share(),
            all.share(all.kernel_us),
            all.share(all.stolen_us),
            all.throttled_share(),
        ];
        assert_eq!(shares, [0.75, 0.25, 0.05, 0.4].map(Some));
        assert_eq!((all.on_average(all.runnable_us), all.context_switches), (Some(3.0), 900));
        let processes = all.processes.iter().map(|it| (&*it.name, it.threads, it.cpu_us));
        assert_eq!(Vec::from_iter(processes), [("p8", 3, 1_000_000), ("p7", 3, 500_000)]);

        let one = last_second(Some(&Selection::of_process(8)));
        assert_eq!((one.processes.len(), one.throttling, one.busy_share()), (1, None, Some(0.75)));
    }
}
