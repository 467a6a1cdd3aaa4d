// SPDX-License-Identifier: MIT
//! The running programs and their locks, as `status` and `top` show them. All text is escaped.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::PathBuf;

use locktune_core::counters::queue::QueueCounters;
use locktune_core::format::{self, printable};
use locktune_core::lock::Kind;
use locktune_core::policy::Policy;
use locktune_core::policy::mode::Adaptation;
use serde::Serialize;

use super::class::Class;
use super::coverage::Coverage;
use super::layout::Counter;
use super::registry::Registry;
use super::segment::{Segment, Snapshot};
use super::switch::unmatched;
use crate::machine::selection::Selection;
use crate::machine::{Machine, Sysroot, processes};

/// A running program that was started with the preload library.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Program {
    /// The pid of the program's first process. The figures include all its descendants.
    pub pid: u32,
    pub uid: u32,
    pub command: String,
    /// The systemd service that the program is, if it got the library from its drop-in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The path of the program's segment, or of a service's folder. Unlike the pid, it is unique.
    pub segment: String,
    /// The policy for locks that no rule names.
    pub policy: Policy,
    /// Whether `probe` is measuring the program, in which case every lock is stock.
    pub measuring: bool,
    /// The number of times that the program's processes have loaded the library. While it is 0,
    /// every lock is stock.
    pub attached: u32,
    /// The reasons why some locks may be stock or unseen, although a policy was asked for.
    #[serde(skip)]
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub segment_path: PathBuf,
    /// The program's locks, most contended first.
    #[serde(skip)]
    pub locks: Vec<UserLock>,
}

/// All of a program's locks of one name and kind, with their totals since the program started.
#[derive(Clone, Debug, Default)]
pub struct UserLock {
    pub name: String,
    pub pid: u32,
    /// The kind of lock, which is unknown until the lock is first contended.
    pub kind: Kind,
    /// The policy that is in effect now.
    pub policy: Policy,
    /// The policy that the rules ask for.
    pub planned_policy: Policy,
    pub fallback_reason: Option<String>,
    pub adaptation: Option<Adaptation>,
    /// The number of acquisitions that had to wait, under any policy.
    pub contended: u64,
    /// The total time that the contended acquisitions waited, in nanoseconds.
    pub wait_ns: u64,
    /// The histogram of wait times. Entry `i` counts the waits from 2^i ns up to twice that.
    pub waits: Vec<u64>,
    pub queue: QueueCounters,
    /// The addresses of some of these locks that were waited for.
    pub addresses: Vec<u64>,
}

fn unseen_warning(why: &str) -> String {
    printable(&format!("some locks are stock and unseen: {why}"))
}

impl Program {
    fn of(root: &Sysroot, segment: &Segment, snapshot: Snapshot) -> Self {
        let Snapshot { settings, rules, classes, unseen, .. } = snapshot;
        let (pid, measuring) = (segment.pid, settings.measuring != 0);
        let is_tuned = settings.attached > 0 && !measuring;
        let lock = |class: &Class| {
            let planned_policy = rules.policy_of(class.selected_by());
            let applies = is_tuned && class.fallback_reason.is_none();
            UserLock {
                name: printable(&class.name),
                pid,
                kind: class.kind,
                policy: if applies { planned_policy } else { Policy::Stock },
                planned_policy,
                fallback_reason: class.fallback_reason.as_deref().map(printable),
                adaptation: (applies && planned_policy != Policy::Stock)
                    .then(|| class.adaptation(planned_policy.adapts()))
                    .flatten(),
                contended: class.total(Counter::Contended),
                wait_ns: class.total(Counter::WaitNs),
                waits: class.waits.clone(),
                queue: class.queue(),
                addresses: class.addresses.clone(),
            }
        };
        let seen: BTreeSet<_> = classes.iter().flat_map(Class::selected_by).collect();
        let quiet = (rules.named().filter(|(name, ..)| !seen.contains(name)))
            .map(|(name, ..)| lock(&Class::uncontended(name)));
        let mut locks: Vec<_> = classes.iter().map(lock).chain(quiet).collect();
        locks.sort_by_key(|lock| Reverse(lock.contended));
        // Warn of rules that match no lock only once some lock has been contended.
        let tuned =
            rules.named().filter(|(_, rule)| rule.policy != Policy::Stock && !classes.is_empty());
        let unmatched = tuned.filter_map(|(name, _)| unmatched(name, &classes));
        // A service's segment is not its user's, and the name of the file is a secret.
        let (uid, shown_path) = match (&segment.unit, segment.path.parent()) {
            (Some(_), Some(folder)) => {
                (processes::user(root, pid).unwrap_or(segment.owner), folder)
            }
            _ => (segment.owner, &*segment.path),
        };
        Self {
            warnings: unmatched.chain(unseen.as_deref().map(unseen_warning)).collect(),
            segment_path: segment.path.clone(),
            pid,
            uid,
            unit: segment.unit.clone(),
            command: printable(&format::from_field(&settings.command)),
            segment: printable(&shown_path.to_string_lossy()),
            policy: rules.default,
            measuring,
            attached: settings.attached,
            locks,
        }
    }

    /// Returns a warning if one of the program's processes has threads but not the library. This
    /// reads all of `/proc`.
    pub fn check_coverage(&self, root: &Sysroot) -> Option<String> {
        let mut coverage = Coverage::default();
        coverage.inspect(root, self.pid, &self.segment_path, self.uid);
        coverage.unseen().as_deref().map(unseen_warning)
    }

    /// Returns the policies, other than stock, that some lock has or would get when contended.
    pub fn policies_in_use(&self) -> impl Iterator<Item = Policy> {
        let default = (self.attached > 0 && !self.measuring).then_some(self.policy);
        let all = self.locks.iter().map(|lock| lock.policy).chain(default);
        all.filter(|&policy| policy != Policy::Stock)
    }
}

/// Returns the running programs, and the reasons why any were left out. With `of`, it returns only
/// the programs that are selected, and those that a selected process belongs to.
pub fn running(machine: &Machine, of: Option<&Selection>) -> (Vec<Program>, Vec<String>) {
    let (root, mut registry) = (&machine.root, Registry::scan(machine));
    let of = of.filter(|_| !registry.live.is_empty());
    let pids = of.iter().flat_map(|selection| &selection.pids);
    let above: Vec<_> =
        pids.filter_map(|&pid| Some(registry.governing(root, pid)?.path.clone())).collect();
    let is_selected = of.map(|selection| selection.membership(root));
    let mut programs = Vec::new();
    for segment in std::mem::take(&mut registry.live) {
        if !above.contains(&segment.path) && is_selected.as_ref().is_some_and(|is| !is(segment.pid))
        {
            continue;
        }
        match segment.read() {
            Ok(snapshot) => programs.push(Program::of(root, &segment, snapshot)),
            Err(error) => registry.skip(&segment.path, &error),
        }
    }
    (programs, registry.problems)
}
