// SPDX-License-Identifier: MIT
//! The operations that `apply` and `revert` perform on a kernel component, behind one interface.

use anyhow::{Result, anyhow};
use locktune_core::plan::abis::Config as AbisConfig;
use serde::{Deserialize, Serialize};

use super::bypass::coverage::Planned;
use super::locks::{self, config};
use super::{Change, abis, bypass};
use crate::check::Check;
use crate::machine::{Machine, Sysroot};
use crate::modules::module::{self, Module};
use crate::modules::requirements;

/// A component of locktune that runs in the kernel: one of the two modules, or ABIS. ABIS counts as
/// loaded while it is switched on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Module(Module),
    Abis,
}

impl Component {
    pub const LOCKS: Self = Self::Module(Module::Locks);
    pub const BYPASS: Self = Self::Module(Module::Bypass);
    pub const ALL: [Self; 3] = [Self::LOCKS, Self::BYPASS, Self::Abis];

    pub fn is_loaded(self, root: &Sysroot) -> bool {
        match self {
            Self::Module(module) => module.is_loaded(root),
            Self::Abis => !matches!(abis::in_force(root), Ok(None)),
        }
    }

    /// Returns the components that are loaded now.
    pub fn loaded(root: &Sysroot) -> Vec<Self> {
        Self::ALL.into_iter().filter(|component| component.is_loaded(root)).collect()
    }

    /// Returns the checks that a machine must pass to run this component. They cover neither a
    /// module's file nor the needs of a particular [`Setting`].
    pub fn requirements(self, machine: &Machine) -> Vec<Check> {
        let kernel = &machine.kernel();
        let loading = || requirements::loading(kernel).into_iter();
        match self {
            Self::LOCKS => loading().collect(),
            Self::BYPASS => loading().chain([bypass::requirements::bypass(machine)]).collect(),
            Self::Abis => {
                vec![abis::requirement(&machine.root), requirements::module_privilege(kernel)]
            }
        }
    }
}

/// The configuration of a loaded component.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Setting {
    /// The text of the lock module's configuration.
    Locks(String),
    Bypass(Vec<Planned>),
    Abis(AbisConfig),
}

/// A setting for each of [`Component::ALL`], in that order. `None` stands for a component that is
/// not in use.
pub type Settings = [Option<Setting>; 3];

impl Setting {
    /// Reads the component's current setting. Returns `None` if the component is not loaded, or is
    /// loaded but was never configured, as a killed `apply` can leave it.
    pub fn in_force(root: &Sysroot, component: Component) -> Result<Option<Self>> {
        Ok(match component {
            _ if !component.is_loaded(root) => None,
            Component::LOCKS => locks::in_force(root)?.map(Self::Locks),
            Component::BYPASS => Some(Self::Bypass(bypass::in_force(root)?)),
            Component::Abis => abis::in_force(root)?.map(Self::Abis),
        })
    }

    /// Returns the change that is needed to give this setting to its component, which must be
    /// loaded.
    pub fn change(&self, root: &Sysroot) -> Result<Change> {
        match self {
            Self::Locks(text) => locks::change(root, text),
            Self::Bypass(executables) => bypass::change(root, executables),
            Self::Abis(wanted) if abis::in_force(root)? == Some(*wanted) => Ok(Change::Keep),
            Self::Abis(_) => Ok(Change::Reconfigure),
        }
    }

    /// Gives this setting to its component. A module must be loaded already.
    pub fn enforce(&self, machine: &Machine) -> Result<()> {
        match self {
            Self::Locks(text) => config::write(machine, text),
            Self::Bypass(executables) => bypass::set(machine, executables),
            Self::Abis(config) => abis::set(machine, Some(*config)),
        }
    }
}

/// Removes a loaded component's hooks, so that the kernel behaves as stock.
pub fn switch_off(machine: &Machine, component: Component) -> Result<()> {
    match component {
        Component::LOCKS => locks::switch_off(machine),
        Component::BYPASS => bypass::set(machine, &[]),
        Component::Abis => abis::set(machine, None),
    }
}

/// Unloads a module that is switched off. If tasks are still in it, the error says to run `command`
/// again.
pub fn unload(machine: &Machine, component: Component, command: &str) -> Result<()> {
    let Component::Module(module) = component else { return Ok(()) };
    let empty = match module {
        Module::Locks => locks::check_empty(&machine.root),
        Module::Bypass => bypass::check_empty(&machine.root),
    };
    empty.map_err(|error| anyhow!("{error:#}; run locktune {command} again"))?;
    module::unload(machine, module.name())
}

/// Switches a component off and unloads it, if it is loaded.
pub fn remove(machine: &Machine, component: Component) -> Result<()> {
    if !component.is_loaded(&machine.root) {
        return Ok(());
    }
    switch_off(machine, component)?;
    unload(machine, component, "revert")
}

#[cfg(test)]
mod tests {
    use locktune_fixtures::process_status;

    use super::*;
    use crate::check::require;
    use crate::machine::Machine;
    use crate::machine::kernel::Hypervisor;
    use crate::testing::FakeMachine;
    use crate::trace::{self, Route};

    /// Returns the first failed requirement of a healthy machine in which `change` replaces one
    /// file.
    fn obstacle(change: (&str, &str), hypervisor: Hypervisor) -> Result<()> {
        let fake = FakeMachine::with(&[
            ("proc/sys/kernel/osrelease", "0.0-test"),
            ("sys/kernel/btf/vmlinux", ""),
            ("sys/kernel/security/lockdown", "[none] integrity confidentiality"),
            ("lib/modules/0.0-test/build/Makefile", ""),
            change,
        ]);
        let machine = &Machine { hypervisor, ..fake.clone() };
        let kernel = &machine.kernel();
        require(trace::requirements::tracing(kernel, Route::Libbpf))?;
        require(Component::LOCKS.requirements(machine))?;
        require([
            locks::requirements::queued_spinlocks(kernel),
            locks::requirements::addresses(kernel),
        ])?;
        require(requirements::module_file(machine, Module::Locks))
    }

    #[test]
    fn each_obstacle_is_named_with_its_fix() {
        assert!(obstacle(("unrelated", ""), Hypervisor::None).is_ok());
        assert!(obstacle(("unrelated", ""), Hypervisor::Other).is_ok());
        for (change, fix) in [
            (("proc/self/status", &*process_status(1, "CapEff:\t0")), "sudo"),
            (
                ("sys/kernel/security/lockdown", "none integrity [confidentiality]"),
                "lockdown=integrity",
            ),
            (("sys/kernel/security/lockdown", "none [integrity] confidentiality"), "--sign-key"),
            (("sys/module/module/parameters/sig_enforce", "Y"), "--sign-key"),
            (("proc/sys/kernel/kptr_restrict", "2"), "kptr_restrict=1"),
            (("proc/sys/kernel/modules_disabled", "1"), "reboot"),
            (("proc/sys/kernel/ftrace_enabled", "0"), "ftrace_enabled=1"),
            (("proc/sys/kernel/osrelease", "0.1-other"), "linux-headers-0.1-other"),
        ] {
            let error = obstacle(change, Hypervisor::None).unwrap_err().to_string();
            assert!(error.contains(fix), "{change:?}: {error}");
        }
    }
}
