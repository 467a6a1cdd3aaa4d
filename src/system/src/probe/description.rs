// SPDX-License-Identifier: MIT
//! Describes the machine, and what its kernel allows, for the profile.

use locktune_core::kernel::only_ron;
use locktune_core::profile::Profile;
use locktune_core::topology::Topology;
use locktune_core::{catalogue, cpu, profile};

use crate::components::abis;
use crate::components::bypass::requirements::kernel_obstacle;
use crate::components::locks::Resolver;
use crate::components::locks::requirements::delegation_obstacle;
use crate::machine::Machine;
use crate::machine::kernel::{self, Kernel};
use crate::modules::build;

pub fn describe(machine: &Machine, kernel: &Kernel, topology: &Topology) -> profile::Machine {
    let (root, options) = (&machine.root, build::options(machine));
    profile::Machine {
        kernel: kernel.release.clone(),
        kernel_version: Some(kernel.version.clone()).filter(|version| !version.is_empty()),
        architecture: Some(std::env::consts::ARCH.into()),
        cpu_model: kernel::cpu_model(root),
        description: topology.describe(),
        online: cpu::format_list(topology.online()),
        topology: topology.fingerprint(),
        nodes: Some(topology.nodes().len() as u32).filter(|&count| count > 0),
        virtual_machine: kernel.virtual_machine,
        spinlock: kernel.spinlock,
        stolen_share: None,
        cleared_functions: Default::default(),
        only_ron: options.as_deref().and_then(only_ron),
        no_delegation: delegation_obstacle(machine),
        no_bypass: kernel_obstacle(machine),
        abis: Some(abis::is_in_kernel(root) && !abis::is_outdated(root)),
    }
}

/// Records which audited functions this kernel's machine code clears for delegation. That reads the
/// kernel's symbols and memory, so it is done only if the plan could depend on it.
pub fn check_code(machine: &Machine, kernel: &Kernel, profile: &mut Profile) {
    let is_audited = |name| catalogue::delegation(catalogue::find(name)).is_ok();
    let saw_audited_lock = profile.locks.iter().flatten().any(|lock| is_audited(&lock.name));
    let (resolver, Some(description)) = (Resolver::new(machine), &mut profile.machine) else {
        return;
    };
    let can_delegate = description.no_delegation.is_none() && kernel.has_modules;
    if saw_audited_lock && can_delegate && !resolver.has_read_source() {
        description.cleared_functions = resolver.cleared_functions();
    }
}
