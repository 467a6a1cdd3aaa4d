// SPDX-License-Identifier: MIT
//! Turns a plan's names and order into this boot's addresses and CPUs, or says why it cannot.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::ron::{MAX_LOCKS, MAX_NAME_BYTES, MAX_RANGES};
use crate::lock::{Kind, Policy, Scope, TASK_LOCKS};
use crate::machine::cpu::{self, CpuId};
use crate::machine::kallsyms::Symbols;
use crate::machine::topology::Topology;
use crate::plan::{Plan, catalogue};
use crate::text;

/// How the module recognises a lock.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    /// It is the running task's.
    Task,
    Address(Range<u64>),
    /// A function and the compiler's clones of it.
    Callers(Vec<Range<u64>>),
}

/// A plan, in the terms of the running kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub order: Vec<CpuId>,
    pub locks: Vec<(String, Selector)>,
}

/// The kernel locks that get RON. Fails if the plan asks for anything that cannot be had.
pub fn tuned_locks(plan: &Plan) -> Result<Vec<&str>> {
    ensure!(plan.bypass.is_empty(), "this locktune has no Userspace Bypass; remove [[bypass]]");
    ensure!(
        !plan.abis.as_ref().is_some_and(|abis| abis.enabled),
        "this locktune has no ABIS; remove [abis]"
    );

    let mut names = Vec::new();
    for lock in
        plan.locks.iter().filter(|lock| lock.scope == Scope::Kernel && lock.policy != Policy::Stock)
    {
        let (name, policy) = (&*lock.name, lock.policy);
        ensure!(
            policy == Policy::Ron,
            "{name}: a kernel lock can have the policy stock or ron, not {policy}"
        );
        let kind = catalogue::find(name)
            .map(|entry| entry.kind)
            .or(lock.evidence.as_ref().and_then(|found| found.kind));
        if let Some(kind) = kind.filter(|kind| !matches!(kind, Kind::Spinlock | Kind::Unknown)) {
            bail!("{name}: RON orders spinlocks, and this lock's kind is {kind}");
        }
        ensure!(
            name.len() <= MAX_NAME_BYTES && name.bytes().all(|byte| byte.is_ascii_graphic()),
            "{name:.140?} is not a kernel name: those have no spaces and at most {MAX_NAME_BYTES} ASCII characters"
        );
        names.push(name);
    }
    ensure!(
        names.len() <= MAX_LOCKS,
        "the plan tunes {} kernel locks, and the limit is {MAX_LOCKS}",
        names.len()
    );
    Ok(names)
}

/// `symbols` is called only if a name needs it.
pub fn target(
    plan: &Plan,
    names: &[&str],
    topology: &Topology,
    symbols: impl FnOnce() -> Result<Symbols>,
) -> Result<Target> {
    let order = ring(plan, topology)?;
    let symbols = if names.iter().all(|name| TASK_LOCKS.contains(name)) {
        Symbols::default()
    } else {
        symbols()?
    };
    let mut locks: Vec<(String, Selector)> = Vec::new();
    for &name in names {
        let selector = select(name, &symbols).with_context(|| name.to_owned())?;
        if let Some((twin, _)) =
            locks.iter().find(|(_, known)| *known == selector && selector != Selector::Task)
        {
            bail!("{name} and {twin} are the same lock");
        }
        locks.push((name.to_owned(), selector));
    }
    let functions: usize = locks
        .iter()
        .map(|(_, selector)| if let Selector::Callers(all) = selector { all.len() } else { 0 })
        .sum();
    ensure!(
        functions <= MAX_RANGES,
        "the plan's names match {functions} functions, and the limit is {MAX_RANGES}"
    );
    Ok(Target { order, locks })
}

/// The plan's order, or one from the topology. Fails if the plan is for another machine.
pub fn ring(plan: &Plan, topology: &Topology) -> Result<Vec<CpuId>> {
    let made_for = plan.machine.as_ref().filter(|machine| machine.topology.is_some());
    if let Some(machine) =
        made_for.filter(|machine| machine.topology != Some(topology.fingerprint()))
    {
        bail!(
            "the plan was made for another topology ({}), and this machine has {}; \
             probe again, or delete the plan's [machine] table",
            machine.description.as_deref().unwrap_or("not described"),
            topology.describe()
        );
    }
    let Some(order) = plan.order.clone().filter(|order| !order.is_empty()) else {
        return Ok(topology.natural_order());
    };

    let listed = cpu::distinct(&order)?;
    let (absent, left_out) = (&listed - &topology.present, &topology.online() - &listed);
    ensure!(
        absent.is_empty(),
        "the plan was made for another topology: its order has CPUs {}, which this machine lacks",
        cpu::format_list(absent)
    );
    // A profile of this very machine may have been confined to a cpuset.
    ensure!(
        left_out.is_empty() || made_for.is_some(),
        "the plan was made for another topology: its order leaves out the online CPUs {}",
        cpu::format_list(left_out)
    );
    Ok(order)
}

fn select(name: &str, symbols: &Symbols) -> Result<Selector> {
    if TASK_LOCKS.contains(&name) {
        return Ok(Selector::Task);
    }
    match &symbols.named(name)[..] {
        [] => match text::closest(name, TASK_LOCKS) {
            Some(meant) => bail!("there is no such lock; did you mean {meant}?"),
            None => bail!("the kernel has no such symbol; if it is in a module, load that first"),
        },
        [variable] if !variable.is_code => Ok(Selector::Address(variable.addresses.clone())),
        found if found.iter().all(|symbol| symbol.is_code) => {
            Ok(Selector::Callers(found.iter().map(|symbol| symbol.addresses.clone()).collect()))
        }
        found => bail!(
            "{} symbols have this name; name a function that takes the lock instead",
            found.len()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apply::ron::config_text;
    use crate::machine::{fake, kallsyms::tests::symbols};

    /// On a machine with CPUs 0-3, of which 3 is offline.
    fn resolve(head: &str, locks: &[(&str, &str)]) -> Result<String> {
        let (_dir, root) = fake(&[
            ("sys/devices/system/cpu/online", "0-2"),
            ("sys/devices/system/cpu/present", "0-3"),
        ]);
        let topology = Topology::read(&root)?;
        let mut text =
            format!("schema_version = 1\n{}\n", head.replace("THIS", &topology.fingerprint()));
        for (name, policy) in locks {
            text += &format!("[[lock]]\nname = \"{name}\"\npolicy = '{policy}'\n");
        }
        let plan = Plan::parse(&text)?;
        Ok(config_text(&target(&plan, &tuned_locks(&plan)?, &topology, || Ok(symbols()))?))
    }

    #[test]
    fn each_kind_of_name_becomes_its_selector() {
        let locks = [
            ("files_struct.file_lock", "ron"),
            ("rename_lock", "ron"),
            ("get_partial", "ron"),
            ("anything", "stock"),
        ];
        insta::assert_snapshot!(resolve("order = [0, 2, 3, 1]", &locks).unwrap(), @r"
        order 0 2 3 1
        lock files_struct.file_lock
        task files_struct.file_lock
        lock rename_lock
        address ffffffff81000300 ffffffff81000340
        lock get_partial
        caller ffffffff81000100 ffffffff81000200
        caller ffffffff81000200 ffffffff81000300
        ");
    }

    #[test]
    fn the_order_may_be_absent_or_partial_on_the_machine_it_was_made_for() {
        let lock = [("rename_lock", "ron")];
        assert!(resolve("", &lock).unwrap().starts_with("order 0 1 2\n"));
        assert!(
            resolve("order = [2, 1]\nmachine.topology = 'THIS'", &lock)
                .unwrap()
                .starts_with("order 2 1\n")
        );
    }

    #[test]
    fn what_cannot_be_had_is_refused() {
        for (head, lock, cause) in [
            ("order = [0, 1]", ("rename_lock", "ron"), "leaves out the online CPUs 2"),
            ("order = [0, 1, 2, 4, 5]", ("rename_lock", "ron"), "CPUs 4-5"),
            ("machine.topology = 'other'", ("rename_lock", "ron"), "another topology"),
            ("abis.enabled = true", ("rename_lock", "ron"), "no ABIS"),
            ("bypass = [{ exe = '/bin/x' }]", ("rename_lock", "ron"), "no Userspace Bypass"),
            ("", ("rename_lock", "tclock"), "not tclock"),
            ("", ("mm_struct.mmap_lock", "ron"), "kind is rwsem"),
            ("", ("file_struct.file_lock", "ron"), "did you mean files_struct.file_lock?"),
            ("", ("no_such_lock", "ron"), "no such symbol"),
            ("", ("lock", "ron"), "2 symbols"),
            ("", ("a\\naddress 1 2", "ron"), "not a kernel name"),
        ] {
            let error = format!("{:#}", resolve(head, &[lock]).unwrap_err());
            assert!(error.contains(cause), "{head} {lock:?}: {error}");
        }
    }
}
