// SPDX-License-Identifier: MIT
//! Formats what `apply` and `revert` did, or would do.

use locktune_core::cpu;
use locktune_core::format::printable;
use locktune_core::policy::Policy;
use locktune_system::components::Change;
use locktune_system::components::bypass::coverage::Planned;
use locktune_system::components::component::Component;
use locktune_system::components::locks::resolve::Target;
use locktune_system::services;
use locktune_system::transaction::Outcome;

use super::status::abis::describe;

pub fn applied(outcome: &Outcome, dry_run: bool) -> String {
    let verb = |change| {
        let (done, planned) = match change {
            Change::None | Change::Keep => ("Already applied:", "Already applied:"),
            Change::Load => ("Loaded", "Would load"),
            Change::Reconfigure => ("Reconfigured", "Would reconfigure"),
            Change::Restart(_) => ("Restarted", "Would restart"),
            Change::Unload if !outcome.lingering.is_empty() => ("Switched off", "Would switch off"),
            Change::Unload => ("Unloaded", "Would unload"),
        };
        if dry_run { planned } else { done }
    };
    let locks = match (outcome.locks, &outcome.wanted.target) {
        (Change::None, _) => String::new(),
        (change, None) => format!("The plan tunes no kernel lock. {} the module.\n", verb(change)),
        (change, Some(target)) => locks(verb(change), target),
    };
    let names =
        outcome.wanted.executables.iter().map(|file| printable(&file.path.to_string_lossy()));
    let names = names.collect::<Vec<_>>().join(", ");
    let whom = |Planned { path, coverage }: &Planned| {
        format!("  {}\n", printable(&format!("{}: for {coverage}", path.display())))
    };
    let whom: String = outcome.wanted.executables.iter().map(whom).collect();
    let bypass = match (outcome.bypass, verb(outcome.bypass)) {
        (Change::None, _) => String::new(),
        (Change::Unload, verb) => {
            format!("The plan bypasses no program. {verb} the bypass module.\n")
        }
        (Change::Restart(why), verb) => {
            format!("{verb} Userspace Bypass for {names}: {why}\n{whom}")
        }
        (_, verb) => format!("{verb} Userspace Bypass for {names}\n{whom}"),
    };
    let switched = if dry_run { "Would switch" } else { "Switched" };
    let abis = match (outcome.abis, outcome.wanted.abis.map(describe)) {
        (Change::None, _) => String::new(),
        (_, None) => format!("The plan has no ABIS. {switched} it off.\n"),
        (Change::Keep, Some(whom)) => format!("{} ABIS for {whom}\n", verb(Change::Keep)),
        (_, Some(whom)) => format!("{switched} ABIS on for {whom}\n"),
    };
    let deadline = outcome.confirm_within.map(|limit| {
        let verb = if dry_run { "would be" } else { "is" };
        format!(
            "This {verb} undone in {} s unless you run: locktune confirm\n",
            limit.as_secs_f64()
        )
    });
    let text = locks + &bypass + &abis + &deadline.unwrap_or_default();
    if text.is_empty() {
        "The plan tunes no kernel lock; nothing to change.\n".into()
    } else {
        text
    }
}

pub fn reverted(unloaded: &[Component]) -> String {
    let line = |&component: &Component| match component {
        Component::LOCKS => "Unloaded the module: every lock is stock.\n",
        Component::BYPASS => "Unloaded the bypass module: every program runs natively.\n",
        Component::Abis => "Switched ABIS off: every TLB shootdown is sent.\n",
    };
    if unloaded.is_empty() {
        "Nothing was loaded.\n".into()
    } else {
        unloaded.iter().map(line).collect()
    }
}

pub fn services(outcomes: &[services::Outcome], dry_run: bool) -> String {
    let line = |services::Outcome { unit, is_kept, has_library, .. }: &services::Outcome| match (
        dry_run,
        is_kept,
        has_library,
    ) {
        (true, true, _) => format!("Would give {unit} its policies at each start, by a drop-in.\n"),
        (true, false, _) => format!("Would take the policies of {unit} away.\n"),
        (_, true, true) => format!("{unit} has its policies now, and at each start.\n"),
        (_, true, false) => format!(
            "{unit} gets its policies from its next start on. When it suits you: systemctl restart {unit}\n"
        ),
        (_, false, true) => {
            format!("{unit} has stock locks now, and loses the library at its next start.\n")
        }
        (_, false, false) => format!("{unit} has no drop-in any more.\n"),
    };
    outcomes.iter().map(line).collect()
}

fn locks(lead: &str, target: &Target) -> String {
    let policies = Policy::in_kernel().filter_map(|policy| {
        let title = policy.descriptor().title;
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
    use locktune_system::components::bypass::coverage::Coverage;
    use locktune_system::components::locks::resolve::{Selector, TargetLock};
    use locktune_system::components::locks::sections::{Function, Sections};
    use locktune_system::transaction::Wanted;

    use super::*;

    fn mixed_target() -> Target {
        let lock = |name: &str, policy| TargetLock {
            name: name.into(),
            policy,
            parameters: Default::default(),
            kind: Default::default(),
            selector: Selector::Callers(Vec::new()),
            sections: policy.delegates().then(|| Sections {
                shares: Vec::new(),
                found: vec![Function {
                    name: "get_partial".into(),
                    code: Vec::new(),
                    out_of_order: false,
                }],
                skipped: vec!["inlined (not in this build)".into()],
            }),
        };
        let locks = vec![
            lock("rename_lock", Policy::Ron),
            lock("t.field", Policy::Tclock),
            lock("futex_wake", Policy::Cst),
            lock("mm_struct.mmap_lock", Policy::Cst),
        ];
        Target { in_guest: false, order: [0, 1, 2].map(cpu::CpuId).into(), locks }
    }

    #[test]
    fn each_policy_is_named_with_its_locks_and_functions() {
        let wanted = Wanted { target: Some(mixed_target()), ..Wanted::default() };
        let outcome = Outcome { locks: Change::Load, wanted, ..Outcome::default() };
        insta::assert_snapshot!(applied(&outcome, true), @r"
        Would load RON for rename_lock; TCLocks for t.field; CST for futex_wake, mm_struct.mmap_lock
          t.field: delegates in get_partial
          t.field: skipped inlined (not in this build)
        Ring: 0 1 2
        ");
    }

    #[test]
    fn each_component_has_its_own_change() {
        let said = |locks, bypass| {
            let coverage =
                Coverage { users: [].into(), cgroup: Some("/\x1b".into()), seccomp: true };
            let executables =
                vec![Planned::for_root("/bin/a"), Planned { path: "/bin/\x1b".into(), coverage }];
            let wanted = Wanted { executables, ..Wanted::default() };
            applied(&Outcome { locks, bypass, wanted, ..Outcome::default() }, false)
        };
        let all = [
            said(Change::None, Change::None),
            said(Change::None, Change::Unload),
            said(Change::None, Change::Restart("its service had died")),
            said(Change::Unload, Change::Keep),
        ];
        insta::assert_snapshot!(all.concat(), @r"
        The plan tunes no kernel lock; nothing to change.
        The plan bypasses no program. Unloaded the bypass module.
        Restarted Userspace Bypass for /bin/a, /bin/\u{1b}: its service had died
          /bin/a: for the processes of root
          /bin/\u{1b}: for the processes of any user in the cgroup /\u{1b}, also under seccomp
        The plan tunes no kernel lock. Unloaded the module.
        Already applied: Userspace Bypass for /bin/a, /bin/\u{1b}
          /bin/a: for the processes of root
          /bin/\u{1b}: for the processes of any user in the cgroup /\u{1b}, also under seccomp
        ");
    }
}
