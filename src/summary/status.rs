// SPDX-License-Identifier: MIT
//! What is loaded in the kernel, and which programs are running.

use crate::apply::status::{LockStatus, Status};
use crate::lock::Policy;
use crate::machine::cpu;
use crate::preload::status::Program;
use crate::text::{duration, or_dash, table};

pub fn status(status: &Status) -> String {
    let kernel = status.has_module().then(|| kernel(status));
    let sections: Vec<_> = kernel.into_iter().chain(status.programs.iter().map(program)).collect();
    if sections.is_empty() {
        return "Nothing is loaded: every lock is stock.\n".into();
    }
    sections.join("\n")
}

fn kernel(status: &Status) -> String {
    let rows = status.locks.iter().filter_map(|lock| {
        let LockStatus::Kernel(lock) = lock else { return None };
        let [handovers, ordered, collisions] =
            [lock.handovers, lock.ordered, lock.collisions].map(|n| n.to_string());
        Some([
            lock.name.clone(),
            lock.policy.to_string(),
            handovers,
            ordered,
            collisions,
            or_dash(lock.mean_handover_ns, duration),
        ])
    });
    let locks =
        table(["LOCK", "POLICY", ">HANDOVERS", ">IN RING ORDER", ">COLLISIONS", ">COST"], rows);
    format!("Loaded: {}\nRing: {}\n{locks}", Policy::Ron, cpu::format_ring(&status.order))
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
            + if program.attached > 0 { "  No lock has been contended yet.\n" } else { "" };
    }
    let rows = program.locks.iter().map(|lock| {
        [
            lock.name.clone(),
            lock.kind.to_string(),
            lock.policy.to_string(),
            lock.contended.to_string(),
            lock.handovers.to_string(),
            lock.combined.to_string(),
            lock.batches.to_string(),
            lock.parks.to_string(),
        ]
    });
    text += &table(
        ["LOCK", "KIND", "POLICY", ">CONTENDED", ">HANDOVERS", ">COMBINED", ">BATCHES", ">PARKS"],
        rows,
    );
    for lock in &program.locks {
        if let Some(reason) = &lock.fallback_reason {
            text += &format!("  {} fell back from {}: {reason}\n", lock.name, lock.planned_policy);
        }
    }
    text
}
