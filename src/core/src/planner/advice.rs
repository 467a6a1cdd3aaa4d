// SPDX-License-Identifier: MIT
//! Says what would have to be different for a plan to change the kernel.

use super::kernel_locks::{MIN_BATCH_WAITERS, MIN_TASKS_WAITING, MIN_WAITERS};
use super::ring::MIN_CPUS;
use crate::lock::Scope;
use crate::plan::Plan;
use crate::profile::Profile;

/// A machine is idle if less than this share of its CPUs is busy, and less than one whole CPU.
const IDLE_SHARE: f64 = 0.25;
const LOCKS_EXPLAINED: usize = 2;

/// Whether the probe watched the machine at a time when it had next to nothing to do.
pub fn was_idle(profile: &Profile) -> bool {
    let busy = profile.workload.as_ref().filter(|it| !it.is_exercise).and_then(|it| it.busy_cpus);
    let limit = (profile.cpus().unwrap_or(1) as f64 * IDLE_SHARE).min(1.0);
    busy.is_some_and(|busy| busy < limit) && profile.findings.as_ref().is_none_or(Vec::is_empty)
}

/// Returns sentences on why `plan`, which was made from `profile`, leaves the kernel alone, and on
/// what would change that.
pub fn what_would_help(profile: &Profile, plan: &Plan) -> Vec<String> {
    if profile.locks_of(Scope::Kernel).is_none() {
        let why = profile.gap("locks").map(|why| format!(" ({why})")).unwrap_or_default();
        return vec![format!(
            "The kernel's locks were not traced{why}. Run locktune probe as root, under the server's load."
        )];
    }
    if was_idle(profile) {
        return vec![
            "The machine was idle. Probe again under its load, or run locktune probe --exercise to \
             see which kernel locks would gain on this hardware."
                .into(),
        ];
    }
    let busiest =
        plan.locks.iter().filter(|lock| lock.scope == Scope::Kernel).take(LOCKS_EXPLAINED);
    let mut sentences =
        Vec::from_iter(busiest.filter_map(|lock| {
            Some(format!("{} stays stock: {}.", lock.name, lock.reason.as_ref()?))
        }));
    sentences.push(format!(
        "A kernel lock can gain once it keeps {MIN_TASKS_WAITING} tasks waiting, in queues of \
         {MIN_WAITERS} or more. That takes {MIN_BATCH_WAITERS} CPUs, or {MIN_CPUS} for RON, and stable \
         latencies, which a guest has only if its vCPUs are pinned."
    ));
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Workload;

    #[test]
    fn the_advice_follows_what_the_probe_saw() {
        let advice = |busy_cpus, is_exercise, is_traced: bool| {
            let workload =
                Workload { duration_s: 5.0, busy_cpus, is_exercise, ..Workload::default() };
            let profile = Profile {
                workload: Some(workload),
                locks: is_traced.then(Vec::new),
                ..Profile::default()
            };
            what_would_help(&profile, &Plan::default()).concat()
        };
        assert!(advice(Some(0.1), false, false).contains("as root"));
        assert!(advice(Some(0.1), false, true).contains("--exercise"));
        for text in [
            advice(Some(2.0), false, true),
            advice(Some(0.1), true, true),
            advice(None, false, true),
        ] {
            assert!(text.contains("queues of 3 or more") && !text.contains("idle"), "{text}");
        }
    }
}
