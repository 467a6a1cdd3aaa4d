// SPDX-License-Identifier: MIT
//! Turns a plan's names into this boot's addresses, or says why it cannot.

use std::iter;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use locktune_core::c_constants::LT_MAX_RANGES;
use locktune_core::catalogue::{Delegation, Entry, types};
use locktune_core::cpu::CpuId;
use locktune_core::format;
use locktune_core::lock::{Kind, TASK_LOCKS};
use locktune_core::plan::request::Request;
use locktune_core::policy::Policy;
use locktune_core::policy::parameters::Parameters;

use super::sections::{Function, Sections};
use super::torture;
use crate::machine::kallsyms::Symbols;
use crate::trace::shapes::Proof;

/// What has to be known of the running kernel to resolve a name.
pub trait RunningKernel {
    fn symbols(&self) -> Result<&Symbols>;
    /// Returns the kind of the lock with this `type.field` name, and how to recognise it.
    fn shape(&self, name: &str) -> Option<(Kind, Proof)>;
    /// Returns why an audited function may not be delegated on this kernel, if it may not.
    fn refusal(&self, kind: Kind, audit: &Delegation, function: &Function) -> Option<String>;
}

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
    /// The lock lies in an object that passes this proof, or is taken from one of these ranges.
    Shape(Proof, Vec<Range<u64>>),
    /// The lock is the module's own, which is there to be tortured.
    Torture,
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
    /// Whether a host may preempt the waiters for a spinlock.
    pub in_guest: bool,
    pub locks: Vec<TargetLock>,
}

/// Finds those of a lock's audited functions that may be delegated on the running kernel.
pub fn sections(kind: Kind, audit: &Delegation, kernel: &impl RunningKernel) -> Result<Sections> {
    Ok(Sections::find(audit, kernel.symbols()?, |function| kernel.refusal(kind, audit, function)))
}

impl TargetLock {
    fn new(request: &Request, kernel: &impl RunningKernel) -> Result<Self> {
        let Request { name, policy, parameters, mut kind, delegation, .. } = *request;
        let sections = delegation.map(|audit| sections(kind, audit, kernel)).transpose()?;
        if let Some(sections) = sections.as_ref().filter(|sections| sections.found.is_empty()) {
            let module = delegation.and_then(|delegation| delegation.module.as_ref());
            let hint = module.map(|name| format!(", if {name} is loaded"));
            return Err(request.refuse_delegation(&format!(
                "none of its listed functions is cleared on this kernel{}: {}",
                hint.unwrap_or_default(),
                sections.skipped.join(", ")
            )));
        }

        let own_name = request.entry.map_or(name, Entry::name);
        let selector = if torture::is_its_lock(request) {
            Selector::Torture
        } else if TASK_LOCKS.contains(&own_name) {
            Selector::Task(own_name.into())
        } else if types::guards(own_name).is_some() && sections.is_none() {
            let (found, selector) = select_type(request, own_name, kernel)?;
            kind = found;
            selector
        } else if let Some(entry) = request.entry {
            select_entry(entry, sections.as_ref(), kernel.symbols()?)?
        } else {
            select(name, kernel.symbols()?)?
        };
        Ok(Self { name: name.into(), policy, parameters, kind, selector, sections })
    }

    pub(super) fn callers(&self) -> &[Range<u64>] {
        match &self.selector {
            Selector::Callers(all) | Selector::Shape(_, all) => all,
            _ => &[],
        }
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

/// Resolves a plan's lock `requests`.
pub fn locks(requests: &[Request], kernel: &impl RunningKernel) -> Result<Vec<TargetLock>> {
    let mut locks: Vec<TargetLock> = Vec::new();
    for request in requests {
        let lock = TargetLock::new(request, kernel).with_context(|| request.name.to_owned())?;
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
    Ok(locks)
}

/// Returns the code of a lock's entry's functions, and of these `others`. Reordering needs no audit,
/// so every function that is known to take the lock will do.
fn known_callers<'a>(
    entry: Option<&Entry>,
    others: impl Iterator<Item = &'a str>,
    symbols: &Symbols,
) -> Vec<Range<u64>> {
    let listed = entry.into_iter().flat_map(|entry| {
        let audited = entry.audit().into_iter().flat_map(|audit| audit.functions());
        let names = entry.names.iter().map(String::as_str).chain(audited.map(|(name, _)| name));
        names.map(|name| entry.qualified(name))
    });
    let found = listed.chain(others.map(String::from)).flat_map(|name| symbols.named(&name));
    let mut code: Vec<_> =
        found.filter(|symbol| symbol.is_code).map(|symbol| symbol.addresses.clone()).collect();
    code.sort_by_key(|at| at.start);
    code.dedup();
    code
}

/// Chooses the selector for the lock with the `type.field` name `name`, and returns its kind too.
fn select_type(
    request: &Request,
    name: &str,
    kernel: &impl RunningKernel,
) -> Result<(Kind, Selector)> {
    let callers = known_callers(request.entry, types::takers(name), kernel.symbols()?);
    match kernel.shape(name) {
        Some((kind, proof)) if request.policy.kernel_kinds().contains(&kind) => {
            Ok((kind, Selector::Shape(proof, callers)))
        }
        Some((kind, _)) => Err(request.refuse_kind(kind)),
        None if callers.is_empty() => bail!(
            "this kernel has no such lock, or no BTF to describe it; name a function that takes it"
        ),
        None => Ok((request.kind, Selector::Callers(callers))),
    }
}

/// Chooses the selector for a catalogue entry. It uses the entry's own name if that is a variable,
/// and otherwise the entry's functions.
fn select_entry(
    entry: &Entry,
    delegated: Option<&Sections>,
    symbols: &Symbols,
) -> Result<Selector> {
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
    let code = known_callers(Some(entry), iter::empty(), symbols);
    if code.is_empty() { own } else { Ok(Selector::Callers(code)) }
}

fn select(name: &str, symbols: &Symbols) -> Result<Selector> {
    match &symbols.named(name)[..] {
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
    use locktune_core::plan::{Plan, request};
    use locktune_core::topology::Topology;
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

    /// A kernel with two shapes, on which `futex_wake` may not be delegated.
    impl RunningKernel for Symbols {
        fn symbols(&self) -> Result<&Symbols> {
            Ok(self)
        }

        fn shape(&self, name: &str) -> Option<(Kind, Proof)> {
            match name {
                "inode.i_rwsem" => Some((Kind::Rwsem, [vec![216, 0], vec![-160]])),
                "eventpoll.lock" => Some((Kind::Rwlock, [vec![8, 0], vec![-8]])),
                _ => None,
            }
        }

        fn refusal(&self, _: Kind, _: &Delegation, function: &Function) -> Option<String> {
            (function.name == "futex_wake").then(|| "it reads current->pid".into())
        }
    }

    fn target(plan: &Plan, requests: &[Request]) -> Result<Target> {
        let order = plan.ring(&topology())?;
        Ok(Target { order, in_guest: false, locks: locks(requests, &symbols())? })
    }

    fn configure(requests: &[Request]) -> Result<Target> {
        target(&Plan::default(), requests)
    }

    fn resolve(head: &str, locks: &[(&str, &str)]) -> Result<String> {
        let plan = plan(head, locks)?;
        Ok(config::text(&target(&plan, &request::of_plan(&plan)?)?))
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
        let listed = listed.replace("[]", "['files', 'mm']");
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
            ("inode.i_rwsem", "cst"),
            ("futex_hash_bucket.lock", "ron"),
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
        lock inode.i_rwsem cst rwsem
        shape 216,0 -160
        lock futex_hash_bucket.lock ron spinlock
        caller ffffffff81000000 ffffffff81000100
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
        let inlined = entry("['rename_lock']", &audit("['inlined', 'futex_wake']"));
        let error = format!("{:#}", configure(&[request(&inlined, Policy::Tclock)]).unwrap_err());
        assert!(error.contains("inlined (not in this build), futex_wake (it reads current->pid)"));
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
            ("", ("zone.lock", "ron"), "no BTF to describe it"),
            ("", ("eventpoll.lock", "ron"), "kind is rwlock; no policy fits"),
            ("", ("zone.lock", "tclock"), "interrupts off; it can have RON"),
            ("", ("no_such_lock", "ron"), "no such symbol"),
            ("", ("lock", "ron"), "2 symbols"),
            ("", ("a\\naddress 1 2", "ron"), "not a kernel name"),
        ] {
            let error = format!("{:#}", resolve(head, &[lock]).unwrap_err());
            assert!(error.contains(cause), "{head} {lock:?}: {error}");
        }
    }
}
