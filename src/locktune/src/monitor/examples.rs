// SPDX-License-Identifier: MIT
//! Made-up machines for tests: a busy one with every component at work, and a bare one.

use std::time::Duration;

use locktune_core::attribution::Throttling;
use locktune_core::counters::merge::Merge;
use locktune_core::counters::queue::{Cost, QueueCounters};
use locktune_core::cpu::CpuId;
use locktune_core::lock::{Kind, Scope};
use locktune_core::order::Matrix;
use locktune_core::plan::Choice;
use locktune_core::policy::Policy;
use locktune_core::profile::{IpcPoint, Latency, Profile, Syscall, TlbSender};
use locktune_core::sample::activity::{Activity, BusyProcess};
use locktune_core::sample::{Metadata, Period};
use locktune_system::components::abis::counters::Counters as AbisCounters;
use locktune_system::components::bypass::counters::Counters as BypassCounters;
use locktune_system::components::locks::counters::{Counters, LockCounters, PairCounters};
use locktune_system::components::pthread::programs::{Program, UserLock};
use locktune_system::machine::Sysroot;
use locktune_system::machine::interrupts::Shootdowns;
use locktune_system::trace::locks::Waits;
use locktune_system::trace::naming::Group;

use super::live::PeriodBuilder;
use super::sampler::{Contention, NO_RON, Sample};

const HOT: &str = "files_struct.file_lock";
/// A name that would take effect in a terminal, a web page, a spreadsheet or a metric's label if it
/// were not escaped.
pub const EVIL: &str = "=evil\x1b[2J<b>\"\\\n";

/// Makes the lock tracer's totals after `seconds`. Each lock is given as its name, kind, waits per
/// second, nanoseconds per wait and queue depth.
pub(super) fn contention<const N: usize>(
    seconds: u64,
    locks: [(&str, Kind, u64, u64, u64); N],
) -> Contention {
    let group = |(name, kind, per_s, ns, depth): (&str, _, u64, u64, u64)| {
        let waits = |count: u64| {
            let (wait_ns, depth_sum) = (count * ns, count * depth);
            let mut waits = Waits { count, wait_ns, depth_sum, ..Waits::default() };
            waits.histogram[ns.ilog2() as usize - 2] = count / 5;
            waits.histogram[ns.ilog2() as usize] = count - count / 5;
            waits
        };
        let count = per_s * seconds;
        let callers = [("alloc_fd".into(), waits(count / 4 * 3)), (EVIL.into(), waits(count / 4))];
        (
            (name.into(), kind),
            Group { total: waits(count), write_wait_ns: 0, callers: callers.into() },
        )
    };
    Contention { locks: locks.map(group).into(), lost: 3 * seconds }
}

pub(super) fn program(seconds: u64) -> Program {
    let delegated = UserLock {
        name: "hot_lock".into(),
        pid: 4321,
        kind: Kind::Mutex,
        policy: Policy::Tclock,
        planned_policy: Policy::Tclock,
        contended: 900_000 * seconds,
        wait_ns: 1_800_000_000 * seconds,
        waits: [vec![0; 10], vec![900_000 * seconds]].concat(),
        queue: QueueCounters {
            handovers: 800_000 * seconds,
            combined: 600_000 * seconds,
            batches: [0, 0, 5000, 10_000, 30_000, 5000, 0].map(|count| count * seconds),
            parks: 30 * seconds,
            timed: Cost { samples: 300 * seconds, total_ns: 27_000 * seconds },
            ..QueueCounters::default()
        },
        ..UserLock::default()
    };
    let fallen = UserLock {
        name: "log_open+0x1c".into(),
        pid: 4321,
        kind: Kind::Mutex,
        planned_policy: Policy::Tclock,
        fallback_reason: Some("its sections make system calls".into()),
        contended: 700 * seconds,
        ..UserLock::default()
    };
    Program { segment: "a".into(), locks: vec![delegated, fallen], ..Program::default() }
}

/// The lock module's counters after one second.
pub fn lock_counters() -> Counters {
    Counters::parse(locktune_fixtures::LOCK_COUNTERS).unwrap()
}

pub fn bypass_counters(seconds: u64) -> BypassCounters {
    BypassCounters::parse(&locktune_fixtures::bypass_counters(seconds)).unwrap()
}

pub fn abis_counters(seconds: u64) -> AbisCounters {
    let folder = locktune_fixtures::folder_with(&locktune_fixtures::abis_files(seconds));
    AbisCounters::read(&Sysroot::new(folder.path())).unwrap().unwrap()
}

/// Makes a latency matrix for the CPUs from 0 to `size - 1`.
pub fn synthetic(size: u32, ns: impl Fn(usize, usize) -> f64) -> Matrix {
    Matrix::new((0..size).map(CpuId).collect(), |i, j| Some(ns(i, j))).unwrap()
}

fn module(seconds: u64) -> Counters {
    let cost = Cost { samples: 100 * seconds, total_ns: 4200 * seconds };
    let (handovers, ordered) = (500_000 * seconds, 400_000 * seconds);
    let (name, policy) = (HOT.into(), Policy::Ron);
    let queue = QueueCounters { handovers, ordered, timed: cost, ..QueueCounters::default() };
    let ron = LockCounters { name, policy, queue, ..LockCounters::default() };
    let others = lock_counters().locks.into_iter().map(|mut lock| {
        let one_second = lock.queue.clone();
        (1..seconds).for_each(|_| lock.queue.merge(&one_second));
        lock
    });
    Counters {
        order: [0, 2, 4, 6, 1, 3, 5, 7].map(CpuId).into(),
        locks: [ron].into_iter().chain(others).collect(),
        pairs: vec![PairCounters { from: CpuId(6), to: CpuId(1), cost }],
        ..Counters::default()
    }
}

fn activity() -> Activity {
    let process =
        |pid, name: &str, threads, cpu_us| BusyProcess { pid, name: name.into(), threads, cpu_us };
    Activity {
        span_us: 1_000_000,
        cpus: 8,
        user_us: 4_000_000,
        kernel_us: 3_000_000,
        stolen_us: 0,
        runnable_us: 11_000_000,
        context_switches: 41_000,
        throttling: Some(Throttling { periods: 10, throttled: 2 }),
        processes: vec![process(4321, "server", 16, 5_500_000), process(900, EVIL, 1, 750_000)],
    }
}

/// Makes the sample of a machine that has been under a steady load for `seconds`.
pub(super) fn sample(seconds: u64) -> Sample {
    let evil = format!("evil{EVIL}");
    let locks = [(HOT, Kind::Spinlock, 400_000, 9000, 7), (&*evil, Kind::Mutex, 20, 150_000, 1)];
    let sender = |pid, process: &str, cause: &str, requests| TlbSender {
        pid,
        process: process.into(),
        cause: cause.into(),
        requests,
    };
    Sample {
        time: Duration::from_secs(seconds),
        contention: Ok(contention(seconds, locks)),
        observed: Ok(Default::default()),
        module: Ok(module(seconds)),
        bypass: Ok(bypass_counters(seconds)),
        shootdowns: Ok(Shootdowns([(CpuId(0), 1500 * seconds as u32)].into())),
        senders: Ok(vec![sender(812, "java", "madvise", 700), sender(900, EVIL, "munmap", 50)]),
        abis: Ok(abis_counters(seconds)),
        activity: Ok(activity()),
        metric: Some(Ok(52_000.0)),
        programs: vec![program(seconds)],
        choices: vec![Choice {
            scope: Scope::Kernel,
            name: HOT.into(),
            policy: Policy::Ron,
            reason: Some(format!("67% of lock wait; 7 waiters on average {EVIL}")),
        }],
    }
}

pub(super) fn bare_sample(seconds: u64) -> Sample {
    Sample {
        time: Duration::from_secs(seconds),
        contention: Err("tracing needs root".into()),
        observed: Err("tracing needs root".into()),
        module: Err(NO_RON.into()),
        bypass: Err("Bypass is not loaded.".into()),
        shootdowns: Err("/proc/interrupts has no TLB row".into()),
        senders: Err("tracing needs root".into()),
        abis: Err("ABIS is off.".into()),
        activity: Err("cannot read /proc/stat".into()),
        metric: None,
        programs: Vec::new(),
        choices: Vec::new(),
    }
}

/// Makes a matrix of 8 CPUs, where the even ones are one socket and the odd ones the other.
fn matrix() -> Matrix {
    synthetic(8, |i, j| if i % 2 == j % 2 { 20.0 } else { 100.0 })
}

/// Returns a busy machine's one-second period that ends at `second`.
pub fn busy(second: u64) -> Period {
    let mut builder = PeriodBuilder::new(Some(matrix()), Default::default());
    let period = builder.between(&sample(1), &sample(2));
    Period { end_s: second as f64, ..period }
}

/// Returns a one-second period that ends at `second`, in which no source is available.
pub fn bare(second: u64) -> Period {
    PeriodBuilder::default().between(&bare_sample(second - 1), &bare_sample(second))
}

pub fn profile_of(matrix: &Matrix) -> Profile {
    let all = 0..matrix.size();
    let row = |i| all.clone().map(|j| Some(matrix.ns(i, j))).collect();
    let point = |power: u32| IpcPoint {
        instructions: 1 << power,
        after_null: Some(f64::from(power.min(10)) / 4.0),
        after_pwrite: (power != 9).then_some(f64::from(power) / 8.0),
        undisturbed: Some(3.0),
    };
    let (cpus, matrix_ns) = (matrix.cpus().to_vec(), all.clone().map(row).collect());
    Profile {
        latency: Some(Latency { cpus, matrix_ns, stable: true, ..Latency::default() }),
        syscall: Some(Syscall { ipc_decay: (6..16).map(point).collect(), ..Syscall::default() }),
        ..Profile::default()
    }
}

pub fn metadata() -> Metadata {
    Metadata {
        machine: "8 CPUs".into(),
        kernel: "6.12.0".into(),
        started_unix_s: 1.8e9,
        ..Metadata::of_profile(&profile_of(&matrix())).unwrap()
    }
}
