// SPDX-License-Identifier: MIT
//! Estimates the CPU time that Userspace Bypass would save, from a machine's measurements.
//!
//! A path is the user code between two system calls. It is a hit if it runs in the kernel as far as
//! the next call, which saves one crossing between user and kernel mode.

use std::time::Duration;

use crate::profile::{Executable, Syscall, SyscallSite};

/// The longest path that is worth translating, according to the Userspace Bypass paper.
pub const SHORT_PATH_NS: f64 = 4000.0;
/// The same limit as [`SHORT_PATH_NS`], in instructions.
const SHORT_PATH_INSTRUCTIONS: u64 = 1024;
/// The run time of translated code divided by that of native code, from the servers' paths in
/// `locktune bench --translation`.
const TRANSLATED_SLOWDOWN: f64 = 1.5;
/// The cost of entering and leaving translated code.
const CHAINED_CALL_NS: f64 = 60.0;
/// The time that the module's hook adds to every real system call on the machine.
pub const HOOK_NS: f64 = 25.0;
/// The time that a new process takes to have its paths translated. The service has to notice
/// it, and to make its first image.
pub const LEARNING_TIME: Duration = Duration::from_millis(50);
/// The hit rate below which the runtime retires a site.
pub const MIN_HIT_RATE: f64 = 0.5;

/// A mitigation that bypass repeats around each path, so that a hit does not save its time.
struct Barrier {
    /// Whether a line of the kernel's list of vulnerabilities says that it is in use.
    is_named_by: fn(&str) -> bool,
    /// Its assumed cost.
    ns: f64,
}

/// These are the barriers of `kernel/bypass/run.S`.
const BARRIERS: [Barrier; 5] = [
    Barrier { is_named_by: |state| state.starts_with("Mitigation: Clear "), ns: 200.0 },
    Barrier { is_named_by: |state| state.contains("BHI: SW loop"), ns: 70.0 },
    Barrier { is_named_by: |state| state.starts_with("Mitigation: IBRS"), ns: 400.0 },
    Barrier {
        is_named_by: |state| state.contains("untrained return") || state.contains("Safe RET"),
        ns: 10.0,
    },
    // This one takes microseconds, and so leaves nothing of a crossing to be saved.
    Barrier {
        is_named_by: |state| state.split(';').next() == Some("Mitigation: IBPB"),
        ns: f64::INFINITY,
    },
];

/// The costs of a system call on one machine, from which savings are estimated.
pub struct Model {
    pub crossing_ns: f64,
    /// The part of a crossing that goes to [`BARRIERS`].
    pub barriers_ns: f64,
    /// The time that each successive stretch of a path takes: after a null call, and with no call
    /// before it.
    stretches_ns: Vec<(f64, f64)>,
}

impl Model {
    /// Builds the model, or returns `None` if the cost of a system call was not measured. The IPC
    /// curve is used up to its first gap, so a gap only leaves out a part of the gain.
    pub fn of(measured: &Syscall) -> Option<Self> {
        let mut done = 0;
        let curve = measured.ipc_decay.iter();
        let stretches_ns = curve
            .take_while(|point| point.instructions <= SHORT_PATH_INSTRUCTIONS)
            .map_while(|point| {
                let length = point.instructions.checked_sub(done)? as f64;
                done = point.instructions;
                let time = |ipc: Option<f64>| Some(length / ipc? / measured.cycles_per_ns?);
                // A real call's own work disturbs the caches even when it is chained.
                time(point.after_null).zip(time(point.undisturbed))
            })
            .collect();
        let is_in_use =
            |it: &&Barrier| measured.mitigations.values().any(|state| (it.is_named_by)(state));
        let barriers_ns = BARRIERS.iter().filter(is_in_use).fold(0.0, |sum, it| sum + it.ns);
        let crossing_ns = measured.cost_ns?;
        Some(Self { crossing_ns, barriers_ns: barriers_ns.min(crossing_ns), stretches_ns })
    }

    /// Returns how long a path of `path_ns` would take if no crossing came before it.
    fn undisturbed_ns(&self, path_ns: f64) -> f64 {
        let (mut left, mut undisturbed) = (path_ns, 0.0);
        for &(after_call, alone) in &self.stretches_ns {
            let spent = left.min(after_call);
            undisturbed += spent * (alone / after_call).min(1.0);
            left -= spent;
        }
        undisturbed + left
    }

    /// Returns what a hit on a path of `path_ns` saves against a machine without bypass. It is
    /// negative if the hit is slower.
    pub fn hit_ns(&self, path_ns: f64) -> f64 {
        let translated_ns = TRANSLATED_SLOWDOWN * self.undisturbed_ns(path_ns);
        self.crossing_ns - self.barriers_ns + path_ns - translated_ns - CHAINED_CALL_NS
    }

    fn site_ns_per_s(&self, site: &SyscallSite) -> f64 {
        let hits = site.bypassable_share;
        let Some(path_ns) = site.path_ns.filter(|_| hits >= MIN_HIT_RATE) else { return 0.0 };
        // The executable is charged for the hook on all its calls, and a hit does not pass it.
        let hit_ns = self.hit_ns(path_ns) + HOOK_NS;
        // At worst, translated code runs for as long as a short path before it gives up.
        let miss_ns =
            CHAINED_CALL_NS + self.barriers_ns + (TRANSLATED_SLOWDOWN - 1.0) * SHORT_PATH_NS;
        let misses = (1.0 - hits - site.slept_share).max(0.0);
        site.calls_per_s * (1.0 - site.young_share) * (hits * hit_ns - misses * miss_ns)
    }

    /// Fills in the savings of an executable and of each of its sites. The executable's total is
    /// net of the hook's cost to its own calls.
    pub fn estimate(&self, executable: &mut Executable) {
        let mut total = -HOOK_NS * executable.calls_per_s;
        for site in &mut executable.sites {
            let saved = self.site_ns_per_s(site);
            site.saved_ns_per_s = Some(saved.round());
            total += saved;
        }
        executable.saved_ns_per_s = Some(total.round());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::IpcPoint;

    /// Returns the measurements of a machine on which the first 256 instructions take 128 ns after
    /// a call, and 32 ns otherwise.
    fn machine(cost_ns: f64) -> Syscall {
        let point = |instructions, after_null| IpcPoint {
            instructions,
            after_null,
            after_pwrite: None,
            undisturbed: Some(4.0),
        };
        Syscall {
            cost_ns: Some(cost_ns),
            cycles_per_ns: Some(2.0),
            ipc_decay: vec![point(256, Some(1.0)), point(512, None), point(1024, Some(1.0))],
            ..Syscall::default()
        }
    }

    /// Returns the nanoseconds saved by a program that makes one call a second.
    fn saved(cost_ns: f64, path_ns: f64, hits: f64, slept_share: f64, young_share: f64) -> f64 {
        let site = SyscallSite {
            calls_per_s: 1.0,
            path_ns: Some(path_ns),
            bypassable_share: hits,
            slept_share,
            young_share,
            ..SyscallSite::default()
        };
        let mut program = Executable { calls_per_s: 1.0, sites: vec![site], ..Default::default() };
        Model::of(&machine(cost_ns)).unwrap().estimate(&mut program);
        program.saved_ns_per_s.unwrap()
    }

    #[test]
    fn the_decay_is_won_back_only_as_far_as_the_curve_is_known() {
        let model = Model::of(&machine(600.0)).unwrap();
        assert_eq!([64.0, 128.0, 1128.0].map(|ns| model.undisturbed_ns(ns)), [16.0, 32.0, 1032.0]);
        assert!(Model::of(&Syscall::default()).is_none());
    }

    #[test]
    fn the_barriers_that_a_path_repeats_are_not_saved() {
        let saved = |states: &[&str]| {
            let mitigations =
                (0..).zip(states).map(|(flaw, &state): (u8, _)| (flaw.to_string(), state.into()));
            let measured = Syscall { mitigations: mitigations.collect(), ..machine(600.0) };
            Model::of(&measured).unwrap().hit_ns(0.0) + CHAINED_CALL_NS
        };
        let clearing =
            ["Mitigation: Clear CPU buffers; SMT vulnerable", "Mitigation: Clear Register File"];
        for (states, wanted) in [
            (
                &["Mitigation: PTI", "Vulnerable: Clear CPU buffers attempted, no microcode"][..],
                600.0,
            ),
            (
                &["Mitigation: IBPB before exit to userspace", "Mitigation: IBPB on VMEXIT only"],
                600.0,
            ),
            (&["Mitigation: Enhanced / Automatic IBRS; IBPB: conditional; BHI: BHI_DIS_S"], 600.0),
            (&["Mitigation: Enhanced / Automatic IBRS; BHI: SW loop, KVM: SW loop"], 530.0),
            (&clearing, 400.0),
            (&["Mitigation: IBPB; SMT enabled with STIBP protection"], 0.0),
        ] {
            assert_eq!(saved(states), wanted, "{states:?}");
        }
    }

    #[test]
    fn a_saving_needs_costly_crossings_short_paths_and_hits() {
        assert_eq!(saved(600.0, 0.0, 1.0, 0.0, 0.0), 600.0 - CHAINED_CALL_NS);
        assert!(saved(600.0, 128.0, 1.0, 0.0, 0.0) > saved(600.0, 0.0, 1.0, 0.0, 0.0));
        assert!(saved(50.0, 0.0, 1.0, 0.0, 0.0) < 0.0 && saved(600.0, 3900.0, 1.0, 0.0, 0.0) < 0.0);
        // A call that slept costs no translated code, unlike one whose path turns out long.
        assert!(saved(600.0, 0.0, 0.6, 0.4, 0.0) > saved(600.0, 0.0, 0.6, 0.0, 0.0));
        assert_eq!(saved(600.0, 0.0, 0.4, 0.6, 0.0), -HOOK_NS);
        assert_eq!(saved(600.0, 0.0, 1.0, 0.0, 1.0), -HOOK_NS);
    }
}
