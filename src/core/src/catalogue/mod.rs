// SPDX-License-Identifier: MIT
//! The kernel locks that `profiles/catalogue.toml` describes, and the functions in which each one's
//! critical sections may be delegated.

pub mod clearance;
pub mod types;

use std::sync::{LazyLock, OnceLock};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::lock::{Kind, TASK_LOCKS};
use crate::pattern::Patterns;

/// The catalogue's description of one kernel lock.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The lock's names. The first is its canonical name, and the others are what `probe` may call
    /// it.
    pub names: Vec<String>,
    pub kind: Kind,
    /// What the lock protects, in words.
    pub guards: String,
    /// The reason why `plan` leaves the lock alone, even though tuning it is safe.
    pub avoid: Option<String>,
    /// The reason why the audit refuses delegation for this lock.
    no_delegation: Option<String>,
    delegation: Option<Delegation>,
}

/// The audit that allows some of a lock's critical sections to be delegated.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delegation {
    /// The reason why the machine code of these sections cannot be checked. Only the reading then
    /// clears them.
    pub unchecked: Option<String>,
    /// Further versions of Debian's source in which this entry alone was read.
    #[serde(default)]
    also_read: Vec<String>,
    /// What two tasks must have in common, besides their user, to run each other's sections.
    #[serde(default)]
    pub shares: Vec<Identity>,
    /// The kernel module that holds the audited functions, or `None` for the kernel proper.
    pub module: Option<String>,
    #[serde(rename = "section")]
    sections: Vec<Section>,
}

/// An attribute of a task that a critical section may depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Identity {
    Credentials,
    Files,
    Mm,
    Namespaces,
    Cgroup,
    /// The attributes of a thread that the page allocator and reclaim read, such as its memory
    /// policy.
    Allocator,
}

/// An audited critical section, with the functions that contain it.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    functions: Vec<String>,
    /// Whether the section overlaps that of another lock, where one of the two locks sleeps.
    #[serde(default)]
    pub out_of_order: bool,
    /// The audit's finding: what the source does in the section, and why another thread may run it.
    pub reading: String,
}

impl Delegation {
    /// Returns the versions of Debian's kernel source that this audit has read.
    fn read_in(&self) -> impl Iterator<Item = &String> {
        BUILT_IN.debian_kernels.iter().chain(&self.also_read)
    }

    /// Returns each audited function, with the section that lists it.
    pub fn functions(&self) -> impl Iterator<Item = (&str, &Section)> {
        (self.sections.iter())
            .flat_map(|section| section.functions.iter().map(move |name| (&**name, section)))
    }

    /// Whether the audit lists this function. `name` is a `[module:]function`, as `probe` writes
    /// it.
    pub fn lists(&self, name: &str) -> bool {
        let (module, name) = split_module(name);
        module == self.module.as_deref() && self.functions().any(|(listed, _)| listed == name)
    }
}

impl Entry {
    /// Returns the lock's canonical name.
    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// Returns the lock's audit, if it has one.
    pub fn audit(&self) -> Option<&Delegation> {
        self.delegation.as_ref()
    }

    /// Returns `name` as the symbol table spells it, with a `module:` prefix if the lock is a
    /// module's.
    pub fn qualified(&self, name: &str) -> String {
        match (self.audit().and_then(|audit| audit.module.as_ref()), split_module(name)) {
            (Some(module), (None, name)) => format!("{module}:{name}"),
            _ => name.to_owned(),
        }
    }

    /// Whether the lock can be recognised only by its callers, because it has no symbol and is not
    /// one of the [`TASK_LOCKS`].
    pub fn is_anonymous(&self) -> bool {
        self.name().contains('.') && !TASK_LOCKS.contains(&self.name())
    }

    fn is_called(&self, name: &str) -> bool {
        let matches = |known: String| known == name || split_module(&known).1 == name;
        self.names.iter().map(|known| self.qualified(known)).any(matches)
            || self.is_anonymous() && self.audit().is_some_and(|audit| audit.lists(name))
    }
}

fn split_module(name: &str) -> (Option<&str>, &str) {
    name.split_once(':').map_or((None, name), |(module, name)| (Some(module), name))
}

/// The kernel functions that the check of a section's machine code does not look into.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Callees {
    /// Those that do the same on any thread, whatever they read of it.
    pub harmless: Patterns,
    pub never_return: Patterns,
    /// Those that reach into the running task's address space.
    pub user_memory: Patterns,
}

#[derive(Deserialize)]
struct Catalogue {
    #[serde(default)]
    callees: Callees,
    #[serde(default)]
    debian_kernels: Vec<String>,
    lock: Vec<Entry>,
}

static BUILT_IN: LazyLock<Catalogue> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../profiles/catalogue.toml")).expect("it is tested")
});
static TEST_MODULES: OnceLock<Catalogue> = OnceLock::new();

/// Adds the locks of the kernel modules that the guest tests load. Only the first call counts.
///
/// Each entry must be for a module and have names of its own, so nothing that the built-in
/// catalogue says can be changed this way.
pub fn add_test_modules(text: &str) -> Result<()> {
    let catalogue: Catalogue = toml::from_str(text)?;
    for entry in &catalogue.lock {
        let module = entry.audit().and_then(|audit| audit.module.as_ref());
        let is_known = |name: &String| BUILT_IN.lock.iter().any(|known| known.is_called(name));
        ensure!(
            module.is_some() && !entry.names.is_empty() && !entry.names.iter().any(is_known),
            "the entry for {:?} is not for a test module's own lock",
            entry.names
        );
    }
    TEST_MODULES.get_or_init(|| catalogue);
    Ok(())
}

fn entries() -> impl Iterator<Item = &'static Entry> {
    BUILT_IN.lock.iter().chain(TEST_MODULES.get().into_iter().flat_map(|added| &added.lock))
}

pub fn callees() -> &'static Callees {
    &BUILT_IN.callees
}

/// Looks a lock up by any of its names. An anonymous lock is also found by an audited caller.
pub fn find(name: &str) -> Option<&'static Entry> {
    entries().find(|entry| entry.is_called(name))
}

/// Returns the canonical name of a catalogued lock, or `name` itself for any other lock.
pub fn canonical(name: &str) -> &str {
    find(name).map_or(name, |entry| entry.name())
}

/// Whether a name in a plan selects a traced lock. The plan may leave out the `module:` prefix.
pub fn selects(planned: &str, traced: &str) -> bool {
    canonical(planned) == canonical(traced) || Some(planned) == traced.split(':').nth(1)
}

/// Returns the audit that allows delegation for a lock, or else the reason why it is refused. The
/// kernel must still be cleared.
pub fn delegation(entry: Option<&Entry>) -> Result<&Delegation, String> {
    if let Some(reason) = entry.and_then(|entry| entry.no_delegation.as_ref()) {
        let words: Vec<_> = reason.split_whitespace().collect();
        return Err(words.join(" ").trim_end_matches('.').to_owned());
    }
    entry.and_then(Entry::audit).ok_or("its sections have not been audited".into())
}

/// Returns the entries that allow delegation in the kernel proper.
pub fn delegated() -> impl Iterator<Item = (&'static Entry, &'static Delegation)> {
    BUILT_IN.lock.iter().filter_map(|entry| Some((entry, entry.audit()?)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use locktune_fixtures::audit;

    use super::*;

    fn entry(names: &str, rest: &str) -> Entry {
        toml::from_str(&locktune_fixtures::catalogue_entry(names, rest)).unwrap()
    }

    /// The built-in entries, and those of the test modules.
    fn entries() -> impl Iterator<Item = &'static Entry> {
        add_test_modules(include_str!("../../../../tests/guest/module/catalogue.toml")).unwrap();
        super::entries()
    }

    #[test]
    fn the_built_in_catalogue_has_no_test_module_and_cannot_be_overruled() {
        assert!(BUILT_IN.lock.iter().filter_map(Entry::audit).all(|audit| audit.module.is_none()));

        let in_kernel = audit("['f']").replace("[del", "[lock.del");
        let in_module = in_kernel.replace("shares", "module = 'm'\nshares");
        for (names, audit) in [("['new_lock']", in_kernel), ("['mm_struct.mmap_lock']", in_module)]
        {
            let text = format!("[[lock]]\n{}", locktune_fixtures::catalogue_entry(names, &audit));
            assert!(add_test_modules(&text).unwrap_err().to_string().contains("own lock"));
        }
    }

    #[test]
    fn it_has_every_task_lock_and_no_misspelt_kind() {
        assert!(TASK_LOCKS.iter().all(|name| find(name).is_some()));
        assert!(entries().all(|entry| entry.kind != Kind::Unknown));
    }

    #[test]
    fn every_name_leads_to_its_own_entry() {
        for entry in entries() {
            assert!(!entry.names.is_empty());
            for name in &entry.names {
                assert_eq!(find(&entry.qualified(name)), Some(entry), "{name}");
            }
        }
    }

    #[test]
    fn every_delegation_has_functions_and_a_reading() {
        for entry in entries() {
            let (Some(audit), name) = (entry.audit(), entry.name()) else { continue };
            assert!(entry.no_delegation.is_none(), "{name} is both allowed and refused");
            assert!(matches!(entry.kind, Kind::Spinlock | Kind::Mutex | Kind::Rwsem), "{name}");
            // The module does not delegate a spinlock that it knows only by its callers.
            assert!(entry.kind != Kind::Spinlock || !entry.is_anonymous(), "{name}");
            assert!(!audit.sections.is_empty(), "{name}");
            for section in &audit.sections {
                assert!(!section.functions.is_empty(), "{name}");
                assert!(!section.reading.trim().is_empty(), "{name}");
            }
            let mut seen = BTreeSet::new();
            for (function, _) in audit.functions() {
                assert!(seen.insert(function), "{name} lists {function} twice");
                assert!(!function.contains(['.', ':', '*']), "{name}: {function}");
            }
        }
    }

    #[test]
    fn each_kind_of_kernel_lock_has_a_real_candidate() {
        for name in ["files_struct.file_lock", "rename_lock", "pcpu_alloc_mutex", "uts_sem"] {
            assert_eq!(delegation(find(name)).unwrap().module, None);
        }
    }

    #[test]
    fn a_section_that_allocates_shares_all_that_the_allocator_reads() {
        let shares = &find("pcpu_alloc_mutex").unwrap().audit().unwrap().shares;
        assert!(shares.contains(&Identity::Allocator) && shares.contains(&Identity::Cgroup));
    }

    #[test]
    fn a_refusal_says_why() {
        let refused = entry("['a']", "no_delegation = '''it reads\ncurrent.\n'''");
        assert!(delegation(None).unwrap_err().contains("not been audited"));
        assert_eq!(delegation(Some(&refused)).unwrap_err(), "it reads current");
    }

    #[test]
    fn the_locks_that_hurt_have_been_audited() {
        for name in [
            "lruvec.lru_lock",
            "zone.lock",
            "dentry.d_lock",
            "address_space.i_pages",
            "futex_hash_bucket.lock",
            "inode.i_lock",
            "inode.i_rwsem",
            "pipe_inode_info.mutex",
        ] {
            assert!(find(name).unwrap().no_delegation.is_some() && types::guards(name).is_some());
        }
    }

    #[test]
    fn a_module_may_be_left_out_but_not_changed() {
        let in_module = audit("['f']").replace("shares", "module = 'm'\nshares");
        for names in ["['a']", "['m:a']"] {
            let entry = entry(names, &in_module);
            let found = ["a", "m:a", "n:a", "m:f"].map(|name| entry.is_called(name));
            assert_eq!(found, [true, true, false, false]);
        }
        let anonymous = entry("['t.field']", &audit("['f']"));
        assert!(anonymous.is_called("f") && !anonymous.is_called("m:f"));
    }
}
