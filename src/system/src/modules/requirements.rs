// SPDX-License-Identifier: MIT
//! What building and loading a module needs of a machine.

use std::path::{Path, PathBuf};

use locktune_core::format::alternatives;

use super::module::Module;
use super::{build, dkms, signing};
use crate::check::{Check, architecture};
use crate::machine::kernel::{Capability, Kernel};
use crate::machine::{Machine, Sysroot};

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
pub fn module_file(machine: &Machine, module: Module) -> [Check; 3] {
    let kernel = &machine.kernel();
    let is_unbuilt = build::ready_module(machine, &kernel.release, module).is_none();
    [headers(kernel, is_unbuilt), tools(kernel, is_unbuilt), signature(machine, kernel, module)]
}

/// Returns the compiler that these headers call, unless they know where to find it.
fn compiler_of(headers: &Path) -> Option<String> {
    let config = Sysroot::new(headers).read(".config").unwrap_or_default();
    let version = config.lines().find_map(|line| line.strip_prefix("CONFIG_CC_VERSION_TEXT=\""));
    // The text starts with the compiler's name, unless that is clang, which a vendor's name may precede.
    let name =
        version.and_then(|text| text.split(' ').find(|it| it.contains("gcc") || *it == "clang"));
    let name = name.unwrap_or("gcc");
    // Debian's headers call the compiler by that very name, and may give its folder. Others call gcc.
    let own_setting = Sysroot::new(headers).read(".kernelvariables").unwrap_or_default();
    let is_elsewhere = own_setting.contains("CROSS_COMPILE = /");
    let called = if own_setting.is_empty() && name != "clang" { "gcc" } else { name };
    (!is_elsewhere).then(|| called.into())
}

fn headers(kernel: &Kernel, is_unbuilt: bool) -> Check {
    let release = &kernel.release;
    Check::new("kernel headers", "build and apply").fails_if(
        is_unbuilt && kernel.headers.is_none(),
        format!("there are no headers for {release} to build the module with"),
        format!(
            "apt install linux-headers-{release} or dnf install kernel-devel-{release}, or run \
             locktune build --kernel-dir DIR"
        ),
    )
}

fn tools(kernel: &Kernel, is_unbuilt: bool) -> Check {
    let compiler = kernel.headers.as_deref().map_or(Some("gcc".into()), compiler_of);
    let missing =
        compiler.into_iter().chain(["make".into()]).filter(|it| which::which(it).is_err());
    let missing = Vec::from_iter(missing);
    Check::new("compiler", "build and apply").fails_if(
        is_unbuilt && !missing.is_empty(),
        format!("there is no {} to build the module with", alternatives(&missing)),
        "apt install build-essential, or dnf install gcc make",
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

#[cfg(test)]
mod tests {
    use locktune_fixtures::folder_with;

    use super::*;

    #[test]
    fn the_compiler_is_the_one_that_the_headers_call() {
        let called = |version: &str, own_setting: &str| {
            let config = format!("CONFIG_CC_VERSION_TEXT=\"{version} (Debian) 1.0\"\n");
            let headers = folder_with(&[(".config", &*config), (".kernelvariables", own_setting)]);
            compiler_of(headers.path())
        };
        assert_eq!(called("gcc-1", "CC = $(CROSS_COMPILE)gcc-1").as_deref(), Some("gcc-1"));
        assert_eq!(called("gcc-1", "CROSS_COMPILE = /opt/bin/"), None);
        assert_eq!(called("gcc-1", "").as_deref(), Some("gcc"));
        assert_eq!(called("Android clang version", "").as_deref(), Some("clang"));
    }
}
