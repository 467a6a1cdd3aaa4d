// SPDX-License-Identifier: MIT
//! What building and loading a module needs of a machine.

use std::path::PathBuf;

use super::module::Module;
use super::{build, dkms, signing};
use crate::check::{Check, architecture};
use crate::machine::Machine;
use crate::machine::kernel::{Capability, Kernel};

/// Checks that this process has `CAP_SYS_MODULE` and `CAP_SYS_ADMIN`.
pub fn module_privilege(kernel: &Kernel) -> Check {
    let privileged = kernel.grants(Capability::SysModule) && kernel.grants(Capability::SysAdmin);
    Check::new("module privilege", "apply and revert").fails_if(
        !privileged,
        "changing the kernel needs root",
        "run with sudo",
    )
}

/// Returns the checks for loading any module. [`module_file`] checks for a particular module's
/// file.
pub fn loading(kernel: &Kernel) -> [Check; 4] {
    [
        architecture(),
        Check::new("modules", "apply")
            .fails_if(
                !kernel.has_modules,
                "this kernel was built without loadable modules",
                "boot the distribution's kernel",
            )
            .fails_if(
                kernel.modules_disabled,
                "loading modules is switched off until the next boot",
                "reboot without nomodule and without kernel.modules_disabled=1",
            ),
        module_privilege(kernel),
        Check::new("ftrace", "apply")
            .fails_if(
                kernel.ftrace_enabled.is_none(),
                "the kernel has no function tracer to hook with",
                "boot a kernel built with CONFIG_DYNAMIC_FTRACE",
            )
            .fails_if(
                kernel.ftrace_enabled == Some(false),
                "ftrace is switched off",
                "sysctl kernel.ftrace_enabled=1",
            ),
    ]
}

/// Checks that a file of the module that the kernel accepts either exists or can be built.
pub fn module_file(machine: &Machine, module: Module) -> [Check; 2] {
    let kernel = &machine.kernel();
    [headers(machine, kernel, module), signature(machine, kernel, module)]
}

fn headers(machine: &Machine, kernel: &Kernel, module: Module) -> Check {
    let release = &kernel.release;
    let unbuilt = || build::ready_module(machine, release, module).is_none();
    Check::new("kernel headers", "build and apply")
        .fails_if(
            kernel.headers.is_none() && unbuilt(),
            format!("there are no headers for {release} to build the module with"),
            format!("apt install linux-headers-{release}, or run locktune build --kernel-dir DIR"),
        )
        .fails_if(
            which::which("make").is_err() && unbuilt(),
            "there is no make to build the module with",
            "apt install build-essential",
        )
}

fn signature(machine: &Machine, kernel: &Kernel, module: Module) -> Check {
    // A module from DKMS may be compressed, so the kernel is left to judge its signature.
    let is_signed = |path: PathBuf| {
        signing::is_signed(&path)
            || Some(path) == dkms::module(&machine.root, &kernel.release, module)
    };
    let cause = if kernel.lockdown.is_some() { "is under lockdown and " } else { "" };
    Check::new("module signature", "apply").fails_if(
        kernel.needs_signed_modules
            && !build::ready_module(machine, &kernel.release, module).is_some_and(is_signed),
        format!("the kernel {cause}loads only signed modules"),
        "locktune build --sign-key KEY --sign-cert CERT, with a key that mokutil has enrolled",
    )
}
