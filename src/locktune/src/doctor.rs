// SPDX-License-Identifier: MIT
//! `locktune doctor`: what a machine permits, and the fix for each gap.

use anyhow::Result;
use locktune_core::cpu;
use locktune_system::check::Check;
use locktune_system::components::{abis, bypass, locks};
use locktune_system::contention::Watcher;
use locktune_system::machine::interrupts::Shootdowns;
use locktune_system::machine::{Machine, affinity, glibc, real_time};
use locktune_system::modules::module::Module;
use locktune_system::modules::requirements::{loading, module_file};
use locktune_system::ortools;
use locktune_system::probe::syscall;
use locktune_system::trace::kernel_map::KernelMap;
use locktune_system::trace::locks::LockTracer;
use locktune_system::trace::requirements::tracing;
use locktune_system::trace::{Filter, Route};

/// Checks whether the preload library could delegate critical sections here. The library makes its
/// own checks at run time, and falls back if they fail.
fn delegation(release: &str, glibc: [u32; 2], has_fsgsbase: bool) -> Check {
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    Check::new("delegation", "tclock in programs")
        .fails_if(
            glibc < [2, 35],
            "this glibc does not register restartable sequences",
            "run the program with glibc 2.35 or later; the other policies need only 2.28",
        )
        .fails_if(
            version < vec![5, 11],
            "the kernel cannot trap a delegated section's system calls",
            "boot Linux 5.11 or later",
        )
        .fails_if(
            !has_fsgsbase,
            "a program cannot switch its thread pointer",
            "use a CPU with FSGSBASE, and boot without nofsgsbase",
        )
}

/// Runs every check. Some have to try the feature itself, such as loading the lock tracer.
pub fn examine(machine: &Machine) -> Result<Vec<Check>> {
    let (root, kernel) = (&machine.root, &machine.kernel());
    let allowed = affinity::allowed()?;
    let excluded = &machine.topology()?.online() - &allowed;
    let counters = allowed.last().map_or(Ok(()), |&cpu| syscall::check_counters(root, cpu));

    let mut checks = vec![
        Check::new("all CPUs", "a full latency matrix").fails_if(
            !excluded.is_empty(),
            format!("this process may not use CPUs {}", cpu::format_list(excluded)),
            "run outside the cpuset, or under taskset with every CPU",
        ),
        Check::new("OR-Tools", "a second search for the core order")
            .tries(ortools::check(), ortools::INSTALL_HINT),
        Check::new("hardware counters", "measured, not estimated, IPC").tries(
            counters,
            "install libpfm4 and run as root; in a guest, have the host pass its PMU through",
        ),
        Check::new("shootdown counts", "the TLB shootdown rate")
            .tries(Shootdowns::read(root), "none on this architecture"),
    ];
    checks.extend(tracing(kernel, Route::Auto));
    checks.push(real_time::requirement(machine));
    if let Ok(route) = Route::Auto.check(machine) {
        let tracer =
            LockTracer::start(machine, route, &Filter::OwnChildren, &KernelMap::read(root));
        checks.push(
            Check::new("lock tracepoints", "lock tracing").tries(
                tracer,
                "boot Linux 5.19, or 5.10 with kprobes and BTF; LOCKTUNE_DEBUG=1 shows the verifier's log",
            ),
        );
        let watcher = Watcher::start(machine, route, &Filter::OwnChildren, Default::default());
        let fix = "boot Linux 5.19 or later with BTF, on x86-64";
        checks.push(
            Check::new("wait tracing", "running programs' locks, and all stacks")
                .tries(watcher, fix),
        );
    }
    checks.push(locks::requirements::addresses(kernel));
    checks.extend(loading(kernel));
    checks.extend([
        locks::requirements::queued_spinlocks(kernel),
        locks::requirements::cst_and_tclocks(machine),
        locks::Resolver::new(machine).check_delegation(),
        bypass::requirements::bypass(machine),
        abis::requirement(root),
    ]);
    checks.extend(module_file(machine, Module::Locks));
    let hwcap2_fsgsbase = 1 << 1;
    let has_fsgsbase = rustix::param::linux_hwcap().1 & hwcap2_fsgsbase != 0;
    checks.push(delegation(&kernel.release, glibc::version(), has_fsgsbase));
    Ok(checks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delegation_needs_the_kernel_and_the_cpu() {
        let releases = ["5.4.0-216-generic", "5.10.0", "5.11", "6.1.0-37-amd64"];
        assert_eq!(
            releases.map(|release| delegation(release, [2, 35], true).ok),
            [false, false, true, true]
        );
        assert!(!delegation("6.12.1", [2, 36], false).ok);
        assert!(!delegation("6.12.1", [2, 28], true).ok);
    }
}
