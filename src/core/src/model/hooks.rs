// SPDX-License-Identifier: MIT
//! Estimates what the lock module's hooks cost the whole machine. `docs/figures.md` has the counts
//! of instructions that this rests on.

use crate::lock::{Kind, Scope};
use crate::policy::Policy;
use crate::profile::{Lock, Profile};

/// The time that a hook adds to a contended wait.
const WAIT_HOOK_NS: f64 = 50.0;
const UNLOCK_HOOK_INSTRUCTIONS: f64 = 44.0;

/// Returns the fewest instructions that the kernel was seen to run for each unlock that delegation
/// hooks. A mutex's hook sees only the unlocks that have a sleeper to wake.
fn instructions_per_unlock(kind: Kind) -> f64 {
    match kind {
        Kind::Spinlock => 1400.0,
        Kind::Rwsem => 3500.0,
        _ => f64::INFINITY,
    }
}

/// The shares of the machine's run time that the hooks for one kind of lock would add.
#[derive(Clone, Copy, Debug, Default)]
pub struct HookCost {
    /// On the waits for all locks of that kind.
    waits: f64,
    /// On every unlock of that kind.
    unlocks: f64,
}

impl HookCost {
    /// Estimates the cost of tuning `lock`. `tasks` is the mean number that were running.
    pub fn of(lock: &Lock, profile: &Profile, duration_ns: f64, tasks: f64) -> Self {
        if lock.scope != Scope::Kernel {
            return Self::default();
        }
        let total = |kind, figure: fn(&Lock) -> u64| -> f64 {
            let locks = profile.locks.iter().flatten();
            let hooked = locks.filter(|other| other.scope == Scope::Kernel && other.kind == kind);
            hooked.map(|other| figure(other) as f64 / duration_ns).sum()
        };
        // The lock's own waits are left out: its waiters have that time to spare.
        let waits = total(lock.kind, |other| other.contended) - lock.contended as f64 / duration_ns;
        // If the time in the kernel is not known, all of it may have been there.
        let in_kernel = profile.workload.as_ref().and_then(|run| run.kernel_cpus).unwrap_or(tasks);
        let working = in_kernel - total(Kind::Spinlock, |other| other.wait_ns);
        Self {
            waits: waits.max(0.0) * WAIT_HOOK_NS / tasks,
            unlocks: (working / tasks).clamp(0.0, 1.0) * UNLOCK_HOOK_INSTRUCTIONS
                / instructions_per_unlock(lock.kind),
        }
    }

    /// Returns the share of the run time that the hooks for `policy` add.
    pub fn share(self, policy: Policy) -> f64 {
        match policy {
            Policy::Stock => 0.0,
            _ if policy.delegates() => self.waits + self.unlocks,
            _ => self.waits,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Workload;

    /// Returns the percentages that RON and TCLocks cost 10 CPUs, of which 2 spin for the lock.
    fn percentages(kernel_cpus: Option<f64>, other_waits: u64) -> [f64; 2] {
        let lock = |contended, wait_ns| Lock {
            kind: Kind::Spinlock,
            contended,
            wait_ns,
            ..Lock::default()
        };
        let tuned = lock(1_000_000, 2_000_000_000);
        let profile = Profile {
            workload: Some(Workload { kernel_cpus, ..Workload::default() }),
            locks: Some(vec![tuned.clone(), lock(other_waits, 0)]),
            ..Profile::default()
        };
        let cost = HookCost::of(&tuned, &profile, 1e9, 10.0);
        assert_eq!(cost.share(Policy::Stock), 0.0);
        [Policy::Ron, Policy::Tclock].map(|policy| (cost.share(policy) * 1000.0).round() / 10.0)
    }

    #[test]
    fn delegation_taxes_the_kernels_work_and_any_policy_the_other_waits() {
        assert_eq!(percentages(Some(2.0), 0), [0.0, 0.0]);
        assert_eq!(percentages(Some(7.0), 0), [0.0, 1.6]);
        assert_eq!(percentages(None, 0), [0.0, 2.5]);
        assert_eq!(percentages(Some(2.0), 2_000_000), [1.0, 1.0]);
    }
}
