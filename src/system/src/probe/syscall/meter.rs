// SPDX-License-Identifier: MIT
//! Two ways to count the cycles that some code takes.

use std::ffi::CStr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use locktune_core::cpu::{self, CpuId};
use perf_event::{Builder, Counter};

use super::{blocks, pfm};
use crate::machine::Sysroot;
use crate::machine::pacer::Pacer;

/// The cost of running some code. `instructions` is `None` if the meter does not count them.
#[derive(Clone, Copy)]
pub struct Reading {
    pub cycles: f64,
    pub instructions: Option<f64>,
}

/// A way to measure the cost of running some code.
pub trait Meter {
    fn measure(&mut self, work: &mut dyn FnMut()) -> Result<Reading>;
}

/// A meter that converts elapsed time to cycles, at the speed that the core was seen to run at.
pub struct Clock {
    pub cycles_per_ns: f64,
}

impl Clock {
    pub fn calibrate(pacer: &mut Pacer) -> Result<Self> {
        const HUNDREDS: u64 = 2000;
        let speed = || {
            let started = Instant::now();
            blocks::spend_cycles(HUNDREDS);
            (100 * HUNDREDS) as f64 / started.elapsed().as_nanos().max(1) as f64
        };
        // Keep the fastest try, since interruptions only ever make the core look slower.
        let fastest = (0..200).try_fold(0.0, |best, _| pacer.run(speed).map(|one| one.max(best)));
        Ok(Self { cycles_per_ns: fastest? })
    }
}

impl Meter for Clock {
    fn measure(&mut self, work: &mut dyn FnMut()) -> Result<Reading> {
        let started = Instant::now();
        work();
        let cycles = started.elapsed().as_nanos() as f64 * self.cycles_per_ns;
        Ok(Reading { cycles, instructions: None })
    }
}

/// A meter that counts the calling thread's user-mode cycles and instructions with perf events.
pub struct Counters {
    cycles: Counter,
    instructions: Counter,
}

impl Counters {
    /// Opens the hardware counters for the calling thread, which must be pinned to `cpu`.
    pub fn hardware(root: &Sysroot, cpu: CpuId) -> Result<Self> {
        let names = [c"perf::PERF_COUNT_HW_CPU_CYCLES", c"perf::PERF_COUNT_HW_INSTRUCTIONS"];
        Self::open(names, hybrid_pmu(root, cpu))
    }

    pub(super) fn open(names: [&CStr; 2], pmu: Option<u64>) -> Result<Self> {
        let [cycles, instructions] = names.map(|name| {
            let mut event = pfm::resolve(name)?;
            event.config |= pmu.unwrap_or(0) << 32;
            // Pinned counters are never multiplexed, which would lose part of the count.
            let counter = Builder::new(event).pinned(true).enabled(true).build();
            counter.map_err(|error| match error.kind() {
                std::io::ErrorKind::NotFound => {
                    anyhow::anyhow!("this machine exposes no hardware counters")
                }
                _ => anyhow::Error::new(error).context("cannot open a hardware counter"),
            })
        });
        let mut counters = Self { cycles: cycles?, instructions: instructions? };
        let trial = counters.measure(&mut || blocks::spend_cycles(100))?;
        ensure!(
            trial.cycles > 0.0 && trial.instructions > Some(0.0),
            "the hardware counters read zero"
        );
        Ok(counters)
    }

    fn read(&mut self) -> Result<[u64; 2]> {
        let both = self.cycles.read().and_then(|cycles| Ok([cycles, self.instructions.read()?]));
        both.context("cannot read a hardware counter")
    }
}

impl Meter for Counters {
    fn measure(&mut self, work: &mut dyn FnMut()) -> Result<Reading> {
        let before = self.read()?;
        work();
        let after = self.read()?;
        let [cycles, instructions] = [0, 1].map(|i| after[i].saturating_sub(before[i]) as f64);
        Ok(Reading { cycles, instructions: Some(instructions) })
    }
}

/// Returns the type of the PMU that serves `cpu` on a hybrid processor. Each core type has its own
/// PMU, and the counters of another type stay at zero.
fn hybrid_pmu(root: &Sysroot, cpu: CpuId) -> Option<u64> {
    let devices = "sys/bus/event_source/devices";
    root.list(devices).iter().filter(|pmu| pmu.starts_with("cpu_")).find_map(|pmu| {
        let cpus = cpu::parse_list(&root.read(format!("{devices}/{pmu}/cpus")).ok()?).ok()?;
        cpus.contains(&cpu)
            .then(|| root.read(format!("{devices}/{pmu}/type")).ok()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_core_type_gets_its_own_pmu() {
        let (_dir, root) = crate::testing::fake(&[
            ("sys/bus/event_source/devices/cpu_core/cpus", "0-11"),
            ("sys/bus/event_source/devices/cpu_core/type", "4"),
            ("sys/bus/event_source/devices/cpu_atom/cpus", "12-19"),
            ("sys/bus/event_source/devices/cpu_atom/type", "10"),
        ]);
        assert_eq!([3, 12, 20].map(|id| hybrid_pmu(&root, CpuId(id))), [Some(4), Some(10), None]);
    }

    #[test]
    fn libpfm_names_the_hardware_events() {
        let event = pfm::resolve(c"perf::PERF_COUNT_HW_INSTRUCTIONS").unwrap();
        assert_eq!(event, pfm::Encoding { kind: 0, config: 1 });
        assert!(pfm::resolve(c"NO_SUCH_EVENT").is_err());
    }

    #[test]
    fn counters_that_stay_at_zero_are_refused() {
        let error =
            Counters::open([c"perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ"; 2], None).err().unwrap();
        assert_eq!(error.to_string(), "the hardware counters read zero");
    }
}
