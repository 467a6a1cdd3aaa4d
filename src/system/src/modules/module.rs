// SPDX-License-Identifier: MIT
//! The kernel modules: their names, their files in `/proc`, and loading and unloading them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;

use crate::machine::{Machine, Sysroot};

/// The path of the file of build options within a kernel's build folder.
pub(super) const OPTIONS: &str = "include/config/auto.conf";

/// One of locktune's kernel modules.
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

    /// Returns the path of the module's file `name` in `/proc`, relative to a [`Sysroot`].
    pub fn proc_file(self, name: &str) -> String {
        format!("proc/{}/{name}", self.name())
    }

    /// Reads the module's counter file `name`. Returns `None` if the module is not loaded.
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
            (Self::Bypass, Errno::NODEV) => "this CPU needs a barrier that only KVM may call",
            (Self::Bypass, Errno::PERM) => "it cannot run where kernel code must be signed",
            _ => "see dmesg",
        }
    }
}

fn is_loaded(root: &Sysroot, name: &str) -> bool {
    root.exists(format!("sys/module/{name}"))
}

/// Unloads one of locktune's modules, and succeeds only once it is seen to be gone. This takes a
/// name, because the journal of a later locktune may list a module that is not a [`Module`].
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
