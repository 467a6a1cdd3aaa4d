// SPDX-License-Identifier: MIT
//! Finds the changes of tuning between two samples, whether a command, `top` or a fallback made
//! them.

use std::collections::{BTreeMap, BTreeSet};

use locktune_core::catalogue;
use locktune_core::policy::Policy;
use locktune_core::sample::LockId;

use super::sampler::Sample;
use super::user_locks;

const MAX_MARKS: usize = 4;

fn kernel_policies(sample: &Sample) -> BTreeMap<&str, Policy> {
    let locks = sample.module.iter().flat_map(|module| &module.locks);
    locks.map(|lock| (catalogue::canonical(&lock.name), lock.policy_in_force())).collect()
}

fn user_policies(sample: &Sample) -> BTreeMap<LockId, Policy> {
    let locks = sample.programs.iter().flat_map(|program| &program.locks);
    locks.map(|lock| (user_locks::id(lock), lock.policy)).collect()
}

/// Describes each change of a policy or a component, as a mark for the time line.
pub fn between(before: &Sample, after: &Sample) -> Vec<String> {
    let mut marks = Vec::new();
    for (component, was_on, is_on) in [
        ("bypass", before.bypass.is_ok(), after.bypass.is_ok()),
        ("ABIS", before.abis.is_ok(), after.abis.is_ok()),
    ] {
        if was_on != is_on {
            marks.push(format!("{component} {}", if is_on { "on" } else { "off" }));
        }
    }

    let mut compare = |name: &dyn std::fmt::Display, old: Policy, new: Policy| {
        marks.extend((old != new).then(|| format!("{name}: {old} → {new}")));
    };
    let kernel = [before, after].map(kernel_policies);
    for name in kernel.iter().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>() {
        let [old, new] = kernel.each_ref().map(|of| of.get(name).copied().unwrap_or_default());
        compare(name, old, new);
    }
    // A program that starts or ends is no change of policy.
    let earlier = user_policies(before);
    for (lock, new) in user_policies(after) {
        compare(&lock, earlier.get(&lock).copied().unwrap_or(new), new);
    }

    if marks.len() > MAX_MARKS {
        let rest = marks.split_off(MAX_MARKS - 1);
        marks.push(format!("and {} more", rest.len()));
    }
    marks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::examples::{bare_sample, sample};

    #[test]
    fn each_change_is_marked_and_a_steady_state_is_not() {
        assert_eq!(between(&sample(1), &sample(2)), [""; 0]);
        let mut switched = sample(2);
        switched.programs[0].locks[0].policy = Policy::Cst;
        switched.module.as_mut().unwrap().locks[0].stopped = 2;
        assert_eq!(
            between(&sample(1), &switched),
            ["files_struct.file_lock: ron → stock", "hot_lock (4321): tclock → cst"]
        );
        assert_eq!(
            between(&bare_sample(1), &sample(2)),
            [
                "bypass on",
                "ABIS on",
                "files_struct.file_lock: stock → ron",
                "uts_sem: stock → tclock"
            ]
        );
    }
}
