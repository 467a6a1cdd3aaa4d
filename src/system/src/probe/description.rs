// SPDX-License-Identifier: MIT
//! Describes the machine, and what its kernel allows, for the profile.

use locktune_core::kernel::only_ron;
use locktune_core::topology::Topology;
use locktune_core::{cpu, profile};

use crate::components::abis;
use crate::components::bypass::requirements::kernel_obstacle;
use crate::components::locks::Resolver;
use crate::components::locks::requirements::delegation_obstacle;
use crate::machine::Machine;
use crate::machine::kernel::{self, Kernel};
use crate::modules::build;

pub fn describe(machine: &Machine, kernel: &Kernel, topology: &Topology) -> profile::Machine {
    let (root, options) = (&machine.root, build::options(machine));
    let (resolver, no_delegation) = (Resolver::new(machine), delegation_obstacle(machine));
    let needs_check = no_delegation.is_none() && !resolver.has_read_source() && kernel.has_modules;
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
        cleared_functions: if needs_check {
            resolver.cleared_functions()
        } else {
            Default::default()
        },
        only_ron: options.as_deref().and_then(only_ron),
        no_delegation,
        no_bypass: kernel_obstacle(machine),
        abis: Some(abis::is_in_kernel(root) && !abis::is_outdated(root)),
    }
}
