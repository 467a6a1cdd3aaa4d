// SPDX-License-Identifier: MIT
//! Finds a CPU that a real-time task keeps from the kernel's own workers.
//!
//! To remove a tracer or a hook, the kernel waits for a worker on every CPU. That wait cannot be
//! interrupted, and behind such a task it never ends.

use locktune_core::cpu::CpuId;

use super::Machine;
use super::pinned::{PinnedThread, Starved};
use crate::check::Check;

fn monopolised_cpu(machine: &Machine) -> Option<CpuId> {
    // With any other limit, the workers get a part of each second.
    machine.root.read("proc/sys/kernel/sched_rt_runtime_us").ok().filter(|limit| limit == "-1")?;
    let online = machine.topology().ok()?.online();
    let mut threads = online.iter().zip(PinnedThread::start_on(&online));
    let starved = threads.find(|(_, started)| started.as_ref().is_err_and(|it| it.is::<Starved>()));
    starved.map(|(&cpu, _)| cpu)
}

/// Checks that an ordinary thread can run on each CPU of this process's cpuset.
pub fn requirement(machine: &Machine) -> Check {
    let check = Check::new("kernel workers", "tracing and apply");
    let Some(cpu) = monopolised_cpu(machine) else { return check };
    check.fails_if(
        true,
        format!("a real-time task holds CPU {cpu} without limit, and the kernel would wait for it"),
        "sysctl kernel.sched_rt_runtime_us=950000, which pauses that task for 50 ms a second",
    )
}
