// SPDX-License-Identifier: MIT
//! Builds the text of the lock module's configuration, and reads and writes its file in `/proc`.

use std::ops::Range;

use anyhow::{Result, ensure};
use locktune_core::cpu;
use locktune_core::lock::Kind;

use super::resolve::{Selector, Target};
use crate::machine::{Machine, Sysroot};
use crate::modules::module::Module;
use crate::modules::record;

/// The configuration that returns every lock to stock and removes every hook.
pub const OFF: &str = "off";

/// Returns the configuration for `target`, in the format that the module parses.
pub fn text(target: &Target) -> String {
    let range = |word, at: &Range<u64>| format!("{word} {:x} {:x}", at.start, at.end);
    let mut lines = vec![format!("order {}", cpu::format_ring(&target.order))];
    lines.extend(target.in_guest.then(|| "host shared".into()));
    for lock in &target.locks {
        let kind =
            if lock.kind == Kind::Unknown { "sleeping".into() } else { lock.kind.to_string() };
        lines.push(format!("lock {} {} {kind}", lock.name, lock.policy));
        match &lock.selector {
            Selector::Task(field) => lines.push(format!("task {field}")),
            Selector::Address(at) => lines.push(range("address", at)),
            Selector::Torture => lines.push("address torture".into()),
            Selector::Shape(proof, _) => {
                let path = |offsets: &Vec<i32>| Vec::from_iter(offsets.iter().map(i32::to_string));
                lines.push(format!(
                    "shape {}",
                    proof.each_ref().map(|it| path(it).join(",")).join(" ")
                ));
            }
            Selector::Callers(_) => {}
        }
        lines.extend(lock.callers().iter().map(|at| range("caller", at)));
        lines.extend(lock.parameters.given().map(|(key, value, _)| format!("{key} {value}")));
        let Some(sections) = &lock.sections else { continue };
        if !sections.shares.is_empty() {
            let words: Vec<_> = sections.shares.iter().map(|word| format!("{word:?}")).collect();
            lines.push(format!("shares {}", words.join(" ").to_lowercase()));
        }
        for function in &sections.found {
            let flag = if function.out_of_order { " out_of_order" } else { "" };
            lines.extend(function.code.iter().map(|at| range("section", at) + flag));
        }
    }
    lines.join("\n")
}

/// Returns the configuration `text` without the locks whose names pass `is_unwanted`, or `None` if
/// no lock is left.
pub fn without(text: &str, is_unwanted: impl Fn(&str) -> bool) -> Option<String> {
    let mut parts = text.split("\nlock ");
    let order = parts.next()?;
    let kept: Vec<_> =
        parts.filter(|lock| !lock.split(' ').next().is_some_and(&is_unwanted)).collect();
    (!kept.is_empty()).then(|| format!("{order}\nlock {}", kept.join("\nlock ")))
}

/// Returns the configuration `text` with the locks of the configuration `more` appended.
pub fn joined(text: &str, more: &str) -> String {
    text.to_owned() + more.find("\nlock ").map_or("", |start| &more[start..])
}

/// Reads the configuration in force, as it was written. The text is empty if there is none.
pub fn read(root: &Sysroot) -> Result<String> {
    root.read(Module::Locks.proc_file("config"))
}

/// Returns the name of the kernel function that the module last failed to find.
fn missing_function(root: &Sysroot) -> String {
    let stats = root.read(Module::Locks.proc_file("stats")).unwrap_or_default();
    let found = record::lines(&stats).find(|(kind, _)| *kind == "missing");
    let name = found.and_then(|(_, fields)| fields.text("name").ok());
    name.map_or("a function that it must hook", |name| name.trim_end_matches(['.', '*'])).into()
}

/// Describes the assumption about the kernel's locks that failed in the module's self-test.
fn failed_assumption(root: &Sysroot) -> Option<String> {
    let stats = root.read(Module::Locks.proc_file("stats")).ok()?;
    let (_, fields) = record::lines(&stats).find(|(kind, _)| *kind == "assumption")?;
    let (kind, name) = (fields.text("kind").ok()?, fields.text("name").ok()?.replace('_', " "));
    Some(format!(": this kernel's {kind} fails the self-test, which assumes that {name}"))
}

/// Writes a configuration to the module. If the module refuses it, the error explains why.
pub fn write(machine: &Machine, text: &str) -> Result<()> {
    let root = &machine.root;
    // The module takes one write as one whole configuration.
    let file = root.path(Module::Locks.proc_file("config"));
    let written = machine.control.write_setting(&file, text).map_err(|error| {
        let cause = match error.raw_os_error() {
            Some(libc::EBUSY) => ": a live patch or kprobe owns a function that it must hook",
            Some(libc::ENOENT) => &format!(": this kernel cannot trace {}", missing_function(root)),
            Some(libc::EPROTO) => &failed_assumption(root).unwrap_or_default(),
            Some(libc::EOPNOTSUPP) => ": one of its policies could not be built for this kernel",
            Some(libc::ENODEV) => ": TCLocks cannot switch stacks in an SEV-ES or SEV-SNP guest",
            Some(libc::ENOEXEC) => ": TCLocks cannot switch stacks under kCFI or FineIBT",
            Some(libc::E2BIG) => ": it names too many locks or functions",
            _ => "",
        };
        anyhow::Error::new(error).context(format!("the module refused the plan{cause}"))
    })?;
    ensure!(written == text.len(), "the module took only part of the plan");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_function_that_cannot_be_hooked_is_named() {
        let stats = "missing name=__mutex_lock.*\nhook name=up_write\n";
        let (_dir, root) = crate::testing::fake(&[("proc/locktune_locks/stats", stats)]);
        assert_eq!(missing_function(&root), "__mutex_lock");
    }

    #[test]
    fn the_assumption_that_fails_is_named() {
        let stats = "assumption name=a_free_sleeping_lock_is_zero kind=rwsem\n";
        let (_dir, root) = crate::testing::fake(&[("proc/locktune_locks/stats", stats)]);
        let said = failed_assumption(&root).unwrap();
        assert!(said.ends_with(
            "rwsem fails the self-test, which assumes that a free sleeping lock is zero"
        ));
    }

    #[test]
    fn a_lock_is_left_out_with_all_its_lines() {
        let text = "order 0 1\nlock a ron spinlock\naddress 1 2\nlock ab cst mutex\nbatch 2";
        assert_eq!(without(text, |_| false).unwrap(), text);
        assert_eq!(
            without(text, |name| name == "a").unwrap(),
            "order 0 1\nlock ab cst mutex\nbatch 2"
        );
        assert_eq!((without(text, |_| true), without("", |_| false)), (None, None));
    }
}
