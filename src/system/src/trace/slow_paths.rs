// SPDX-License-Identifier: MIT
//! Decides which kernel locks need `probes/slow_paths.bpf.c`, and which functions it goes on.

use anyhow::{Result, ensure};
use locktune_core::lock::Kind;

use super::attached::{Kprobe, Probe};
use crate::machine::kallsyms::Symbols;

pub(super) const PROBE: Probe = Probe {
    object: include_bytes!(concat!(env!("OUT_DIR"), "/slow_paths.bpf.o")),
    source: "",
    tracepoints: &["sched_process_fork"],
};

/// The kinds of lock that the probe can time.
pub(super) const KINDS: &[Kind] = &[Kind::Spinlock, Kind::Rwlock, Kind::Mutex, Kind::Rwsem];
pub(super) const SPINNING_KINDS: &[Kind] = &[Kind::Spinlock, Kind::Rwlock];

/// Each program that begins a wait, with its kind of lock and the slow paths that it goes on. A
/// kernel must have one of those at least.
const SLOW_PATHS: [(&str, Kind, &[&str]); 6] = [
    (
        "enter_spinlock",
        Kind::Spinlock,
        &[
            "native_queued_spin_lock_slowpath",
            "__pv_queued_spin_lock_slowpath",
            "queued_spin_lock_slowpath",
        ],
    ),
    ("enter_rwlock_reader", Kind::Rwlock, &["queued_read_lock_slowpath"]),
    ("enter_rwlock_writer", Kind::Rwlock, &["queued_write_lock_slowpath"]),
    ("enter_mutex", Kind::Mutex, &["__mutex_lock"]),
    ("enter_rwsem_reader", Kind::Rwsem, &["rwsem_down_read_slowpath"]),
    ("enter_rwsem_writer", Kind::Rwsem, &["rwsem_down_write_slowpath"]),
];

/// Whether the kernel has the contention tracepoints. Without symbols, it is taken to have them.
pub(super) fn has_tracepoints(symbols: &Symbols) -> bool {
    let has = |tracepoint| !symbols.named(&format!("__bpf_trace_{tracepoint}")).is_empty();
    has("contention_begin") || !has("sched_process_fork")
}

/// Returns the kprobes for these kinds of lock, in the order in which to attach them. Of several on
/// one function, the kernel runs the latest first.
pub(super) fn kprobes(symbols: &Symbols, kinds: &[Kind]) -> Result<Vec<Kprobe>> {
    let mut entries = Vec::new();
    for (program, _, names) in SLOW_PATHS.iter().filter(|(_, kind, _)| kinds.contains(kind)) {
        let clones = names.iter().flat_map(|name| symbols.function(None, name));
        let found = Vec::from_iter(clones.filter(|symbol| !symbol.is_fragment()));
        ensure!(!found.is_empty(), "this kernel has no {}", names[0]);
        entries.extend(found.iter().map(|symbol| (*program, symbol.full_name())));
    }
    let on_each = |program: Option<&'static str>, at_return| {
        entries.iter().map(move |(entry, function)| Kprobe {
            program: program.unwrap_or(entry),
            function: function.clone(),
            at_return,
        })
    };
    let (checks, returns) = (on_each(Some("check_armed"), false), on_each(Some("leave"), true));
    Ok(checks.chain(returns).chain(on_each(None, false)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_is_probed_under_its_full_name_and_a_fragment_is_not() {
        let symbols = Symbols::parse(
            "ffffffff81000000 t __mutex_lock.constprop.0
             ffffffff81000100 t __mutex_lock.constprop.0.cold
             ffffffff81000200 t __bpf_trace_sched_process_fork",
        );
        let symbols = symbols.unwrap();
        let found = kprobes(&symbols, &[Kind::Mutex]).unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it.program)),
            ["check_armed", "leave", "enter_mutex"]
        );
        assert!(found.iter().all(|it| it.function == "__mutex_lock.constprop.0"));
        assert!(kprobes(&symbols, KINDS).is_err_and(|why| why.to_string().contains("queued_spin")));
        assert!(!has_tracepoints(&symbols) && has_tracepoints(&Symbols::default()));
    }
}
