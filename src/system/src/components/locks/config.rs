// SPDX-License-Identifier: MIT
//! The module's configuration: its text, and the file in `/proc` that takes it.

use std::ops::Range;

use anyhow::{Result, ensure};
use locktune_core::cpu;
use locktune_core::lock::Kind;

use super::resolve::{Selector, Target};
use crate::machine::{Machine, Sysroot};
use crate::modules::module::Module;
use crate::modules::record;

/// Returns every lock to stock, and removes every hook.
pub const OFF: &str = "off";

pub fn text(target: &Target) -> String {
    let range = |word, at: &Range<u64>| format!("{word} {:x} {:x}", at.start, at.end);
    let mut lines = vec![format!("order {}", cpu::format_ring(&target.order))];
    for lock in &target.locks {
        let kind =
            if lock.kind == Kind::Unknown { "sleeping".into() } else { lock.kind.to_string() };
        lines.push(format!("lock {} {} {kind}", lock.name, lock.policy));
        match &lock.selector {
            Selector::Task(field) => lines.push(format!("task {field}")),
            Selector::Address(at) => lines.push(range("address", at)),
            Selector::Callers(all) => lines.extend(all.iter().map(|at| range("caller", at))),
        }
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

/// `text` without the locks that `is_unwanted` names. `None` if no lock is left.
pub fn without(text: &str, is_unwanted: impl Fn(&str) -> bool) -> Option<String> {
    let mut parts = text.split("\nlock ");
    let order = parts.next()?;
    let kept: Vec<_> =
        parts.filter(|lock| !lock.split(' ').next().is_some_and(&is_unwanted)).collect();
    (!kept.is_empty()).then(|| format!("{order}\nlock {}", kept.join("\nlock ")))
}

/// `text`, and after it the locks of `more`.
pub fn joined(text: &str, more: &str) -> String {
    text.to_owned() + more.find("\nlock ").map_or("", |start| &more[start..])
}

/// The configuration in force, as it was written; empty if there is none.
pub fn read(root: &Sysroot) -> Result<String> {
    root.read(Module::Locks.proc_file("config"))
}

/// What the module last failed to find.
fn missing_function(root: &Sysroot) -> String {
    let stats = root.read(Module::Locks.proc_file("stats")).unwrap_or_default();
    let found = record::lines(&stats).find(|(kind, _)| *kind == "missing");
    let name = found.and_then(|(_, fields)| fields.text("name").ok());
    name.map_or("a function that it must hook", |name| name.trim_end_matches(['.', '*'])).into()
}

pub fn write(machine: &Machine, text: &str) -> Result<()> {
    let root = &machine.root;
    // The module takes one write as one whole configuration.
    let file = root.path(Module::Locks.proc_file("config"));
    let written = machine.control.write_setting(&file, text).map_err(|error| {
        let cause = match error.raw_os_error() {
            Some(libc::EBUSY) => ": a live patch or kprobe owns a function that it must hook",
            Some(libc::ENOENT) => &format!(": this kernel cannot trace {}", missing_function(root)),
            Some(libc::EOPNOTSUPP) => {
                ": the kernel uses paravirtual spinlocks, or supports neither CST nor TCLocks"
            }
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
