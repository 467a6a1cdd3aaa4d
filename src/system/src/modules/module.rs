// SPDX-License-Identifier: MIT
//! The kernel modules: their names, their files in `/proc`, and loading and unloading them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;

use crate::machine::{Machine, Sysroot};

/// Where a kernel's build folder has its options.
pub(super) const OPTIONS: &str = "include/config/auto.conf";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    Locks,
    Bypass,
}

impl Module {
    pub const ALL: [Self; 2] = [Self::Locks, Self::Bypass];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Locks => "locktune_locks",
            Self::Bypass => "locktune_bypass",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|module| module.name() == name)
    }

    pub fn file_name(self) -> String {
        format!("{}.ko", self.name())
    }

    /// One of the module's files, relative to a [`Sysroot`].
    pub fn proc_file(self, name: &str) -> String {
        format!("proc/{}/{name}", self.name())
    }

    /// One of its files of counters; `None` unless it is loaded.
    pub fn read(self, root: &Sysroot, name: &str) -> Result<Option<Vec<u8>>> {
        match fs::read(root.path(self.proc_file(name))) {
            // A file that is removed while open gives EIO.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EIO)) => {
                Ok(None)
            }
            result => result.map(Some).context("cannot read the module's counters"),
        }
    }

    pub fn is_loaded(self, root: &Sysroot) -> bool {
        is_loaded(root, self.name())
    }

    pub fn load(self, machine: &Machine, file: &Path) -> Result<()> {
        machine.control.load_module(file).map_err(|error| match error.downcast_ref::<Errno>() {
            Some(&errno) => error.context(format!(
                "the kernel refused {}: {}",
                file.display(),
                self.cause(errno)
            )),
            None => error,
        })
    }

    fn cause(self, refusal: Errno) -> &'static str {
        match (self, refusal) {
            (_, Errno::KEYREJECTED | Errno::NOKEY) => {
                "its signature is missing or its key is not enrolled"
            }
            (_, Errno::NOEXEC | Errno::INVAL | Errno::NOENT) => {
                "it was built for another kernel; run locktune build"
            }
            (Self::Bypass, Errno::OPNOTSUPP) => {
                "it needs FSGSBASE and LAHF, and cannot run in a Xen PV or confidential guest"
            }
            (Self::Bypass, Errno::PERM) => "it cannot run where kernel code must be signed",
            _ => "see dmesg",
        }
    }
}

fn is_loaded(root: &Sysroot, name: &str) -> bool {
    root.exists(format!("sys/module/{name}"))
}

/// Succeeds only once the module is seen to be gone. It takes a name, because a later locktune's
/// journal may have one that is not a [`Module`].
pub fn unload(machine: &Machine, name: &str) -> Result<()> {
    ensure!(name.starts_with("locktune_"), "the module {name} is not ours to unload");
    if is_loaded(&machine.root, name) {
        machine.control.unload_module(name).with_context(|| format!("cannot unload {name}"))?;
    }
    ensure!(!is_loaded(&machine.root, name), "{name} is still loaded");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_cannot_have_another_module_unloaded() {
        let machine = crate::testing::FakeMachine::new();
        assert!(unload(&machine, "not_locktunes").unwrap_err().to_string().contains("not ours"));
        unload(&machine, "locktune_of_a_later_version").unwrap();
    }
}
