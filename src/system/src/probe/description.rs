// SPDX-License-Identifier: MIT
//! Describes the machine, and what its kernel allows, for the profile.

use locktune_core::kernel::{no_bypass, only_ron};
use locktune_core::topology::Topology;
use locktune_core::{cpu, profile};

use crate::components::abis;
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
        only_ron: only_ron(&kernel.release, options.as_deref()),
        no_delegation: delegation_obstacle(kernel, options.as_deref()),
        no_bypass: no_bypass(&kernel.release, options.as_deref()),
        abis: Some(abis::is_in_kernel(root) && !abis::is_outdated(root)),
    }
}
