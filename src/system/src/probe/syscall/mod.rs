// SPDX-License-Identifier: MIT
//! What a system call costs, directly and through the slower user code that follows it.
//!
//! The decay curve gives the instructions per cycle (IPC) of user code after a call, and comes from
//! differences. A loop of "call, then N instructions" is measured for several N; what the longer
//! run adds is the cost of its extra instructions alone. No counter has to be read between the call
//! and the code, which would disturb both.

mod blocks;
pub mod bursts;
pub mod hot;
mod meter;
mod pfm;

use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use locktune_core::cpu::CpuId;
use locktune_core::profile::{IpcPoint, Origin, Syscall};
use locktune_core::statistics::{median, rounded};

use self::blocks::{STEP, Workspace};
use self::meter::{Clock, Counters, Meter, Reading};
use crate::machine::pacer::Pacer;
use crate::machine::pinned::{self, PinnedThread};
use crate::machine::{Machine, Sysroot, kernel};

/// The numbers of instructions after the call at which the curve has points. The first is only the
/// baseline for the second.
const CHECKPOINTS: [u64; 9] = [STEP, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768];
const CALLS_PER_BATCH: u32 = 40;
const CURVE_TIME: Duration = Duration::from_millis(400);
const MIN_SWEEPS: usize = 5;
/// An IPC beyond that of any real core. A higher figure is discarded as noise.
const MAX_IPC: f64 = 12.0;

/// The results of [`measure`].
pub struct Measured {
    pub syscall: Syscall,
    /// The reason why hardware counters could not be used, in which case the curve is only an
    /// estimate.
    pub no_counters: Option<anyhow::Error>,
}

/// Measures the cost of system calls, and the decay curve, on the CPU of `thread`.
pub fn measure(machine: &Machine, thread: &PinnedThread, mut pacer: Pacer) -> Result<Measured> {
    let (machine, cpu) = (machine.clone(), thread.cpu());
    thread.run(move || measure_here(&machine, cpu, &mut pacer))?
}

/// Does the work of [`measure`] on the calling thread, which must be pinned to `cpu`.
fn measure_here(machine: &Machine, cpu: CpuId, pacer: &mut Pacer) -> Result<Measured> {
    let root = &machine.root;
    let file = tempfile::tempfile().context("cannot create a file to write to")?;
    let page = [0u8; 4096];
    file.write_all_at(&page, 0).context("cannot write to a temporary file")?;
    let pwrite = || drop(black_box(file.write_at(&page, 0)));
    let null = || _ = black_box(rustix::process::getppid());

    let clock = Clock::calibrate(pacer)?;
    let cycles_per_ns = Some(rounded(clock.cycles_per_ns));
    let (mut meter, no_counters): (Box<dyn Meter>, _) = match Counters::hardware(root, cpu) {
        Ok(counters) => (Box::new(counters), None),
        Err(error) => (Box::new(clock), Some(error)),
    };
    let after_null = decay(&mut *meter, pacer, &null)?;
    let after_pwrite = decay(&mut *meter, pacer, &pwrite)?;
    let undisturbed = decay(&mut *meter, pacer, &blocks::drain_pipeline)?;
    let point = |(i, &instructions)| IpcPoint {
        instructions,
        after_null: after_null[i],
        after_pwrite: after_pwrite[i],
        undisturbed: undisturbed[i],
    };
    let syscall = Syscall {
        origin: machine.clock_origin,
        cost_ns: cost_ns(pacer, &null)?,
        pwrite_cost_ns: cost_ns(pacer, &pwrite)?,
        ipc_decay: CHECKPOINTS[1..].iter().enumerate().map(point).collect(),
        ipc_origin: if no_counters.is_some() { Origin::Estimated } else { Origin::Measured },
        mitigations: kernel::mitigations(root),
        cycles_per_ns,
        hot: None,
    };
    Ok(Measured { syscall, no_counters })
}

/// Fails unless hardware counters work on `cpu`, so that the curve can be measured and not
/// estimated.
pub fn check_counters(root: &Sysroot, cpu: CpuId) -> Result<()> {
    let root = root.clone();
    pinned::run_on(cpu, move || Counters::hardware(&root, cpu).map(drop))
}

fn cost_ns(pacer: &mut Pacer, call: &dyn Fn()) -> Result<Option<f64>> {
    const CALLS: u32 = 200;
    let batch = || {
        let started = Instant::now();
        (0..CALLS).for_each(|_| call());
        started.elapsed().as_nanos() as f64 / f64::from(CALLS)
    };
    let batches = (0..101).map(|_| pacer.run(batch)).collect::<Result<Vec<_>>>()?;
    Ok(median(&batches).map(rounded))
}

/// Measures the instructions per cycle between each checkpoint after `call` and the next.
fn decay(meter: &mut dyn Meter, pacer: &mut Pacer, call: &dyn Fn()) -> Result<Vec<Option<f64>>> {
    let workspace = Workspace::new();
    let mut sweeps: Vec<Vec<Reading>> = Vec::new();
    let started = Instant::now();
    while sweeps.len() < MIN_SWEEPS || started.elapsed() < CURVE_TIME {
        let mut reading = |instructions: &u64| {
            let once = || {
                call();
                workspace.run(instructions / STEP);
                blocks::drain_pipeline();
            };
            once();
            meter.measure(&mut || (0..CALLS_PER_BATCH).for_each(|_| once()))
        };
        sweeps.push(pacer.run(|| CHECKPOINTS.iter().map(&mut reading).collect::<Result<_>>())??);
    }
    Ok((1..CHECKPOINTS.len()).map(|point| window_ipc(&sweeps, point)).collect())
}

/// Returns the IPC between checkpoint `point` and the one before. Differences are taken within a
/// sweep, so that drift between sweeps cancels.
fn window_ipc(sweeps: &[Vec<Reading>], point: usize) -> Option<f64> {
    let added = |figure: fn(Reading) -> Option<f64>| {
        let difference =
            |sweep: &Vec<Reading>| Some(figure(sweep[point])? - figure(sweep[point - 1])?);
        median(&sweeps.iter().filter_map(difference).collect::<Vec<_>>())
    };
    let known = (CHECKPOINTS[point] - CHECKPOINTS[point - 1]) as f64 * f64::from(CALLS_PER_BATCH);
    let ipc = added(|reading| reading.instructions).unwrap_or(known)
        / added(|reading| Some(reading.cycles))?;
    (ipc > 0.0 && ipc <= MAX_IPC).then(|| rounded(ipc).max(0.01))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_own_cost_and_an_interrupted_sweep_drop_out() {
        // 900 cycles for the call, then 0.5 IPC up to 256 instructions and 2 IPC after.
        let sweep = |noise: f64| -> Vec<_> {
            let cycles =
                |n: f64| 900.0 + n.min(256.0) * 2.0 + (n - 256.0).max(0.0) / 2.0 + noise * n;
            let reading = |n| Reading {
                cycles: cycles(n as f64) * f64::from(CALLS_PER_BATCH),
                instructions: None,
            };
            CHECKPOINTS.map(reading).to_vec()
        };
        let sweeps = [sweep(0.0), sweep(7.0), sweep(0.0)];
        assert_eq!(
            [1, 2, 8].map(|point| window_ipc(&sweeps, point)),
            [Some(0.5), Some(2.0), Some(2.0)]
        );
    }

    /// Few test machines have a PMU, so both counters count time here, and their ratio is 1.
    #[test]
    fn the_counter_path_runs_on_software_events() {
        let mut counters = Counters::open([c"perf::PERF_COUNT_SW_TASK_CLOCK"; 2], None).unwrap();
        let curve = decay(&mut counters, &mut Pacer::new(None), &|| ()).unwrap();
        assert!((curve.last().unwrap().unwrap() - 1.0).abs() < 0.1, "{curve:?}");
    }
}
