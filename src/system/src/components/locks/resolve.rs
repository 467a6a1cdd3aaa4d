// SPDX-License-Identifier: MIT
//! Turns a plan's names and order into this boot's addresses and CPUs, or says why it cannot.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use locktune_core::c_constants::LT_MAX_RANGES;
use locktune_core::catalogue::{Entry, types};
use locktune_core::cpu::CpuId;
use locktune_core::format;
use locktune_core::lock::{Kind, TASK_LOCKS};
use locktune_core::plan::Plan;
use locktune_core::plan::request::Request;
use locktune_core::policy::Policy;
use locktune_core::policy::parameters::Parameters;
use locktune_core::topology::Topology;

use super::sections::Sections;
use crate::machine::kallsyms::Symbols;

/// How the module recognises a lock.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    /// The lock is this field of the running task, such as `mm_struct.mmap_lock`.
    Task(String),
    /// The lock lies within this range of addresses, which is that of a static variable.
    Address(Range<u64>),
    /// The lock is taken from one of these ranges of code: functions, and the compiler's clones of
    /// them.
    Callers(Vec<Range<u64>>),
}

/// One lock of a plan, resolved against the running kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct TargetLock {
    /// The lock's name, as the plan gives it.
    pub name: String,
    pub policy: Policy,
    pub parameters: Parameters,
    pub kind: Kind,
    pub selector: Selector,
    /// The critical sections that TCLocks may delegate, if the policy delegates.
    pub sections: Option<Sections>,
}

/// A plan's ring order and kernel locks, resolved to the running kernel's CPUs and addresses.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub order: Vec<CpuId>,
    pub locks: Vec<TargetLock>,
}

impl TargetLock {
    fn new(request: &Request, symbols: &Symbols) -> Result<Self> {
        let sections = request.delegation.map(|delegation| Sections::find(delegation, symbols));
        if let Some(sections) = sections.as_ref().filter(|sections| sections.found.is_empty()) {
            let module = request.delegation.and_then(|delegation| delegation.module.as_ref());
            let hint = module.map(|name| format!(", so {name} may not be loaded"));
            return Err(request.refuse_delegation(&format!(
                "this kernel has none of its listed functions{}: {}",
                hint.unwrap_or_default(),
                sections.skipped.join(", ")
            )));
        }
        let selector = match request.entry {
            Some(entry) => select_entry(entry, sections.as_ref(), symbols)?,
            None => select(request.name, symbols)?,
        };
        let Request { name, policy, parameters, kind, .. } = *request;
        Ok(Self { name: name.into(), policy, parameters, kind, selector, sections })
    }

    fn callers(&self) -> &[Range<u64>] {
        if let Selector::Callers(all) = &self.selector { all } else { &[] }
    }

    fn overlaps(&self, other: &Self) -> bool {
        if self.callers().is_empty() {
            return self.selector == other.selector;
        }
        // One function can take locks of several kinds.
        let may_be = |a: Kind, b| a == b || a == Kind::Unknown && b != Kind::Spinlock;
        (may_be(self.kind, other.kind) || may_be(other.kind, self.kind))
            && self.callers().iter().any(|code| other.callers().contains(code))
    }
}

/// Resolves the ring order of `plan` and its lock `requests`. `symbols` is called only if a request
/// needs the kernel's symbols.
pub fn target<'a>(
    plan: &Plan,
    requests: &[Request],
    topology: &Topology,
    symbols: impl FnOnce() -> Result<&'a Symbols>,
) -> Result<Target> {
    let order = plan.ring(topology)?;
    let needs_symbols = |request: &Request| {
        request.delegation.is_some()
            || !TASK_LOCKS.contains(&request.entry.map_or(request.name, Entry::name))
    };
    let none = Symbols::default();
    let symbols = if requests.iter().any(needs_symbols) { symbols()? } else { &none };
    let mut locks: Vec<TargetLock> = Vec::new();
    for request in requests {
        let lock = TargetLock::new(request, symbols).with_context(|| request.name.to_owned())?;
        if let Some(twin) = locks.iter().find(|known| known.overlaps(&lock)) {
            bail!("{} and {} are the same lock", lock.name, twin.name);
        }
        locks.push(lock);
    }
    let callers = locks.iter().flat_map(TargetLock::callers).count();
    let sections = locks.iter().flat_map(|lock| &lock.sections).flat_map(Sections::code).count();
    let functions = callers.max(sections);
    ensure!(
        functions <= LT_MAX_RANGES as usize,
        "the plan's names match {functions} functions, and the limit is {LT_MAX_RANGES}"
    );
    Ok(Target { order, locks })
}

/// Chooses the selector for a catalogue entry. It uses the entry's own name if that is a task field
/// or a variable, and otherwise the entry's functions.
fn select_entry(
    entry: &Entry,
    delegated: Option<&Sections>,
    symbols: &Symbols,
) -> Result<Selector> {
    if TASK_LOCKS.contains(&entry.name()) {
        return select(entry.name(), symbols);
    }
    let own = select(&entry.qualified(entry.name()), symbols);
    if let Ok(variable @ Selector::Address(_)) = own {
        return Ok(variable);
    }
    if let Some(sections) = delegated {
        // A variable that cannot be found must not widen to every lock that these functions take.
        if !entry.is_anonymous() {
            own?;
        }
        return Ok(Selector::Callers(sections.code().collect()));
    }
    // Reordering needs no audit, so every function that is known to take the lock will do.
    let audited = entry.audit().into_iter().flat_map(|audit| audit.functions());
    let names = entry.names.iter().map(String::as_str).chain(audited.map(|(name, _)| name));
    let found = names.flat_map(|name| symbols.named(&entry.qualified(name)));
    let mut code: Vec<_> =
        found.filter(|symbol| symbol.is_code).map(|symbol| symbol.addresses.clone()).collect();
    code.sort_by_key(|at| at.start);
    code.dedup();
    if code.is_empty() { own } else { Ok(Selector::Callers(code)) }
}

fn select(name: &str, symbols: &Symbols) -> Result<Selector> {
    if TASK_LOCKS.contains(&name) {
        return Ok(Selector::Task(name.into()));
    }
    match &symbols.named(name)[..] {
        [] if types::needs_callers(name) => bail!(
            "the module cannot tell this lock by its type; name a function that takes it, as plan does"
        ),
        [] => match format::closest(name, TASK_LOCKS) {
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
    use locktune_core::plan::request;
    use locktune_fixtures::audit;

    use super::*;
    use crate::components::locks::config;
    use crate::machine::kallsyms::tests::symbols;
    use crate::testing::{entry, fake};

    /// Returns a topology with CPUs 0-3, of which 3 is offline.
    fn topology() -> Topology {
        let (_dir, root) = fake(&[
            ("sys/devices/system/cpu/online", "0-2"),
            ("sys/devices/system/cpu/present", "0-3"),
        ]);
        crate::machine::topology::read(&root).unwrap()
    }

    fn plan(head: &str, locks: &[(&str, &str)]) -> Result<Plan> {
        let mut text =
            format!("schema_version = 1\n{}\n", head.replace("THIS", &topology().fingerprint()));
        for (name, policy) in locks {
            text += &format!("[[lock]]\nname = \"{name}\"\npolicy = '{policy}'\n");
        }
        Plan::parse(&text)
    }

    fn configure(requests: &[Request]) -> Result<Target> {
        let symbols = symbols();
        target(&Plan::default(), requests, &topology(), || Ok(&symbols))
    }

    fn resolve(head: &str, locks: &[(&str, &str)]) -> Result<String> {
        let plan = plan(head, locks)?;
        let requests = request::of_plan(&plan, "6.12.1")?;
        let symbols = symbols();
        Ok(config::text(&target(&plan, &requests, &topology(), || Ok(&symbols))?))
    }

    fn request(entry: &Entry, policy: Policy) -> Request<'_> {
        let delegation = entry.audit().filter(|_| policy.delegates());
        Request {
            name: entry.name(),
            policy,
            parameters: Parameters::default(),
            kind: entry.kind,
            entry: Some(entry),
            delegation,
        }
    }

    fn mixed_target() -> Target {
        let listed = audit("['get_partial', 'inlined']\nout_of_order = true");
        let listed = listed.replace("series", "shares = ['files', 'mm']\nseries");
        let anonymous = entry("['t.field']", &listed);
        let unlisted = |name, policy, kind| Request {
            name,
            policy,
            parameters: Parameters::default(),
            kind,
            entry: None,
            delegation: None,
        };
        let requests = [
            unlisted("rename_lock", Policy::Ron, Kind::Spinlock),
            request(&anonymous, Policy::Tclock),
            unlisted("futex_wake", Policy::Cst, Kind::Unknown),
            unlisted("mm_struct.mmap_lock", Policy::Cst, Kind::Rwsem),
        ];
        configure(&requests).unwrap()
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
        lock files_struct.file_lock ron spinlock
        task files_struct.file_lock
        lock rename_lock ron spinlock
        address ffffffff81000300 ffffffff81000340
        lock get_partial ron spinlock
        caller ffffffff81000100 ffffffff81000200
        caller ffffffff81000200 ffffffff81000300
        ");
    }

    #[test]
    fn each_policy_gets_its_lines() {
        insta::assert_snapshot!(config::text(&mixed_target()), @r"
        order 0 1 2
        lock rename_lock ron spinlock
        address ffffffff81000300 ffffffff81000340
        lock t.field tclock rwsem
        caller ffffffff81000100 ffffffff81000200
        caller ffffffff81000200 ffffffff81000300
        shares files mm
        section ffffffff81000100 ffffffff81000200 out_of_order
        section ffffffff81000200 ffffffff81000300 out_of_order
        lock futex_wake cst sleeping
        caller ffffffff81000000 ffffffff81000100
        lock mm_struct.mmap_lock cst rwsem
        task mm_struct.mmap_lock
        ");
    }

    #[test]
    fn an_entry_is_selected_by_its_variable_or_else_by_its_functions() {
        let selected = |names, policy| {
            let entry = entry(names, &audit("['get_partial']"));
            configure(&[request(&entry, policy)]).unwrap().locks.remove(0)
        };
        let variable = selected("['rename_lock', 'futex_wake']", Policy::Tclock);
        assert!(matches!(variable.selector, Selector::Address(_)));
        let callers =
            |policy| selected("['t.f', 'futex_wake', 'get_partial']", policy).callers().len();
        assert_eq!([Policy::Tclock, Policy::Cst].map(callers), [2, 3]);
    }

    #[test]
    fn delegation_needs_a_listed_function() {
        let inlined = entry("['rename_lock']", &audit("['inlined']"));
        let error = format!("{:#}", configure(&[request(&inlined, Policy::Tclock)]).unwrap_err());
        assert!(error.contains("none of its listed functions") && error.contains("CST"), "{error}");
    }

    #[test]
    fn a_missing_variable_is_not_delegated_by_its_functions() {
        let missing = entry("['no_such_lock']", &audit("['get_partial']"));
        let error = format!("{:#}", configure(&[request(&missing, Policy::Tclock)]).unwrap_err());
        assert!(error.contains("no such symbol"), "{error}");
    }

    #[test]
    fn one_lock_cannot_be_planned_twice() {
        for twins in [["futex_wake", "futex_q_lock"], ["other", "ext4:other"]] {
            let error = resolve("", &twins.map(|name| (name, "ron"))).unwrap_err();
            assert!(error.to_string().ends_with("are the same lock"), "{error}");
        }
        assert!(resolve("", &[("other", "ron"), ("ext4:other", "cst")]).is_ok());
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
            ("", ("rename_lock", "ron-ticket"), "not ron-ticket"),
            ("", ("mm_struct.mmap_lock", "ron"), "kind is rwsem; it can have CST"),
            ("", ("rename_lock", "cst"), "kind is spinlock; it can have RON"),
            ("", ("tasklist_lock", "cst"), "kind is rwlock; no policy fits"),
            ("", ("mm_struct.mmap_lock", "tclock"), "it can have CST"),
            ("", ("get_partial", "tclock"), "not been audited; a spinlock can have RON"),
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
