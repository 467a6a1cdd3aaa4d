// SPDX-License-Identifier: MIT
//! What `apply` did, or would do.

use crate::apply::Outcome;
use crate::lock::Policy;
use crate::machine::cpu;

pub fn applied(outcome: &Outcome, dry_run: bool) -> String {
    let verb = |done: &'static str, planned: &'static str| if dry_run { planned } else { done };
    let (lead, target) = match outcome {
        Outcome::NothingToDo => {
            return "The plan tunes no kernel lock; nothing to change.\n".into();
        }
        Outcome::Unloaded => {
            let unloaded = verb("Unloaded", "Would unload");
            return format!("The plan tunes no kernel lock. {unloaded} the module.\n");
        }
        Outcome::AlreadyApplied(target) => ("Already applied:", target),
        Outcome::Loaded(target) => (verb("Loaded", "Would load"), target),
        Outcome::Reconfigured(target) => (verb("Reconfigured", "Would reconfigure"), target),
    };
    let policies = Policy::IN_KERNEL.into_iter().filter_map(|(policy, title)| {
        let locks = target.locks.iter().filter(|lock| lock.policy == policy);
        let names: Vec<_> = locks.map(|lock| &*lock.name).collect();
        (!names.is_empty()).then(|| format!("{title} for {}", names.join(", ")))
    });
    let mut text = format!("{lead} {}\n", policies.collect::<Vec<_>>().join("; "));
    for lock in &target.locks {
        let Some(sections) = &lock.sections else { continue };
        let found: Vec<_> = sections.found.iter().map(|function| &*function.name).collect();
        text += &format!("  {}: delegates in {}\n", lock.name, found.join(", "));
        if !sections.skipped.is_empty() {
            text += &format!("  {}: skipped {}\n", lock.name, sections.skipped.join(", "));
        }
    }
    text + &format!("Ring: {}\n", cpu::format_ring(&target.order))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apply::resolve::tests::mixed_target;

    #[test]
    fn each_policy_is_named_with_its_locks_and_functions() {
        insta::assert_snapshot!(applied(&Outcome::Loaded(mixed_target()), true), @r"
        Would load RON for rename_lock; TCLocks for t.field; CST for futex_wake, mm_struct.mmap_lock
          t.field: delegates in get_partial
          t.field: skipped inlined (not in this build)
        Ring: 0 1 2
        ");
    }
}
