// SPDX-License-Identifier: MIT
//! Formats the output of `status`: what is loaded in the kernel, and which programs are running.

pub(super) mod abis;
mod bypass;

use std::collections::BTreeSet;

use locktune_core::cpu;
use locktune_core::format::{duration, or_dash, printable, table};
use locktune_core::statistics::rounded;
use locktune_system::components::locks::counters::LockCounters;
use locktune_system::components::pthread::programs::Program;
use locktune_system::status::Status;
use locktune_system::status::locks::{BatchSize, LockStatus, batch_sizes};

use self::abis::abis;
use self::bypass::bypass;

pub fn status(status: &Status) -> String {
    let kernel = status.has_lock_module().then(|| kernel(status));
    let modules = kernel.into_iter().chain(status.bypass.as_ref().map(bypass));
    let modules = modules.chain(status.tlb.as_ref().and_then(abis));
    let sections: Vec<_> = modules.chain(status.programs.iter().map(program)).collect();
    let mut persisted =
        String::from(if status.persisted { "A plan is persisted for each boot.\n" } else { "" });
    for service in &status.services {
        persisted += &(printable(&format!("{} {}.", service.unit, service.state)) + "\n");
    }
    if sections.is_empty() {
        return format!("Nothing is loaded: every lock is stock.\n{persisted}");
    }
    sections.join("\n") + &persisted
}

fn kernel(status: &Status) -> String {
    let locks = status.locks.iter().filter_map(|lock| match lock {
        LockStatus::Kernel(lock) => Some(lock),
        LockStatus::User(_) => None,
    });
    let locks: Vec<_> = locks.collect();
    if locks.is_empty() {
        return "The module is loaded with no plan: every kernel lock is stock.\n".into();
    }
    let rows = locks.iter().map(|lock| {
        [
            lock.name.clone(),
            lock.policy_in_force().to_string(),
            lock.queue.handovers.to_string(),
            lock.queue.ordered.to_string(),
            lock.queue.combined.to_string(),
            lock.queue.local.to_string(),
            lock.queue.parks.to_string(),
            or_dash(lock.queue.timed.mean_ns(), duration),
        ]
    });
    let header = [
        "LOCK",
        "POLICY",
        ">HANDOVERS",
        ">IN RING ORDER",
        ">COMBINED",
        ">LOCAL",
        ">PARKS",
        ">COST",
    ];
    let policies: BTreeSet<_> = locks.iter().map(|lock| lock.policy_in_force()).collect();
    format!(
        "Loaded: {}\nHooks: {}\nRing: {}\n{}{}",
        policies.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
        status.hooks.join(", "),
        cpu::format_ring(&status.order),
        table(header, rows),
        locks.into_iter().map(details).collect::<String>()
    )
}

/// Formats a lock's batches and fallbacks, if it has had any.
fn details(lock: &LockCounters) -> String {
    let (name, mut text) = (printable(&lock.name), String::new());
    if let Some(mean) = lock.queue.mean_batch().map(rounded) {
        let sizes = batch_sizes(&lock.queue).into_iter().filter(|size| size.count > 0).map(
            |size| match size {
                BatchSize { min, max, count } if min == max => format!("{count} of {min}"),
                BatchSize { min, max, count } => format!("{count} of {min}-{max}"),
            },
        );
        let (sizes, home) = (sizes.collect::<Vec<_>>().join(", "), lock.queue.sent_home);
        text += &format!("  {name} batches: {sizes}; mean {mean:.1}; sent home: {home}\n");
    }
    let causes =
        lock.queue.fallbacks.occurred().into_iter().map(|(cause, n)| format!("{cause} {n}"));
    let causes: Vec<_> = causes.collect();
    if !causes.is_empty() {
        text += &format!("  {name} fallbacks: {}\n", causes.join(", "));
    }
    text
}

fn program(program: &Program) -> String {
    let state = if program.attached == 0 {
        "has not loaded the library, so its locks are stock".into()
    } else if program.measuring {
        "probe is measuring it with stock locks".into()
    } else {
        format!("default policy {}", program.policy)
    };
    let mut text = format!("Program {} ({:.60}): {state}\n", program.pid, program.command);
    if program.locks.is_empty() {
        return text
            + if program.attached > 0 {
                "  No pthread lock has been contended yet. Locks of other kinds are not seen.\n"
            } else {
                ""
            };
    }
    let rows = program.locks.iter().map(|lock| {
        [
            lock.name.clone(),
            lock.kind.to_string(),
            lock.policy.to_string(),
            lock.contended.to_string(),
            lock.queue.handovers.to_string(),
            lock.queue.combined.to_string(),
            lock.queue.batch_count().to_string(),
            lock.queue.parks.to_string(),
            or_dash(lock.queue.timed.mean_ns(), duration),
        ]
    });
    let header = [
        "LOCK",
        "KIND",
        "POLICY",
        ">CONTENDED",
        ">HANDOVERS",
        ">COMBINED",
        ">BATCHES",
        ">PARKS",
        ">COST",
    ];
    text += &table(header, rows);
    for lock in &program.locks {
        if let Some(reason) = &lock.fallback_reason {
            text += &format!("  {} fell back from {}: {reason}\n", lock.name, lock.planned_policy);
        }
        if let Some(adaptation) = &lock.adaptation {
            text += &format!("  {} is in mode {adaptation}\n", lock.name);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use locktune_system::components::locks::counters::Counters;

    use super::*;
    use crate::monitor::examples::lock_counters;

    #[test]
    fn the_modules_counters_are_shown() {
        insta::assert_snapshot!(status(&Status::of_module(lock_counters())));
        assert!(status(&Status::of_module(Counters::default())).contains("no plan"));
    }
}
