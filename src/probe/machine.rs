// SPDX-License-Identifier: MIT
//! Describes the machine, and what its kernel allows, for the profile.

use crate::apply::build;
use crate::machine::kernel::{self, Kernel};
use crate::machine::topology::Topology;
use crate::machine::{Sysroot, cpu};
use crate::{abis, clearance, profile};

pub fn describe(root: &Sysroot, kernel: &Kernel, topology: &Topology) -> profile::Machine {
    let options = build::options(kernel);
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
        only_ron: build::only_ron(&kernel.release, options.as_deref()),
        no_delegation: clearance::obstacle(kernel, options.as_deref()),
        no_bypass: build::no_bypass(&kernel.release, options.as_deref()),
        abis: Some(abis::is_in_kernel(root) && !abis::is_outdated(root)),
    }
}
