// SPDX-License-Identifier: MIT
//! The running kernel: its build, its spinlocks, and what it lets this process do.

use std::collections::BTreeMap;
use std::path::PathBuf;

use locktune_core::profile::SpinlockMode;
use procfs_core::CpuInfo;

use super::{Sysroot, processes};

/// The hypervisor that the machine runs under, as CPUID reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hypervisor {
    None,
    Kvm { can_wake_vcpus: bool, dedicated_cpus: bool },
    Other,
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code, unused_unsafe)]
fn cpuid(leaf: u32) -> std::arch::x86_64::CpuidResult {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::__cpuid(leaf) }
}

#[cfg(target_arch = "x86_64")]
fn hypervisor_signature() -> Vec<u8> {
    let vendor = cpuid(0x4000_0000);
    [vendor.ebx, vendor.ecx, vendor.edx].map(u32::to_le_bytes).concat()
}

#[cfg(not(target_arch = "x86_64"))]
fn hypervisor_signature() -> Vec<u8> {
    Vec::new()
}

/// Whether QEMU emulates the CPU. QEMU gives its signature even when it hides the hypervisor bit.
pub(super) fn is_emulated() -> bool {
    hypervisor_signature() == b"TCGTCGTCGTCG"
}

/// Whether the CPU has AMD's INVLPGB, with which it flushes other CPUs' TLBs without interrupts.
#[cfg(target_arch = "x86_64")]
pub(super) fn has_broadcast_flush() -> bool {
    cpuid(0x8000_0008).ebx >> 3 & 1 == 1
}

/// Every arm64 CPU flushes other TLBs by broadcast.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn has_broadcast_flush() -> bool {
    true
}

impl Hypervisor {
    #[cfg(target_arch = "x86_64")]
    pub fn detect() -> Self {
        if cpuid(1).ecx >> 31 == 0 {
            return Self::None;
        }
        if hypervisor_signature() != b"KVMKVMKVM\0\0\0" {
            return Self::Other;
        }
        let features = cpuid(0x4000_0001);
        Self::Kvm {
            can_wake_vcpus: features.eax >> 7 & 1 == 1,
            dedicated_cpus: features.edx & 1 == 1,
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn detect() -> Self {
        Self::None
    }

    /// Whether a contended spinlock may be a bare test-and-set loop, which has no tracepoint.
    pub fn may_test_and_set(self) -> bool {
        matches!(self, Self::Other | Self::Kvm { can_wake_vcpus: false, .. })
    }

    /// Infers which kind of spinlock the kernel uses. This mirrors the kernel's
    /// `kvm_spinlock_init()`, whose result is not shown anywhere.
    fn spinlock_mode(self, command_line: &str) -> SpinlockMode {
        let opted_out = command_line.split_whitespace().any(|word| word == "nopvspin");
        match self {
            Self::None => SpinlockMode::Native,
            Self::Kvm { can_wake_vcpus: true, dedicated_cpus } if dedicated_cpus || opted_out => {
                SpinlockMode::Native
            }
            _ => SpinlockMode::Paravirtual,
        }
    }
}

/// A Linux capability, with its bit number as the value.
#[derive(Clone, Copy)]
pub enum Capability {
    SysModule = 16,
    SysAdmin = 21,
    Perfmon = 38,
    Bpf = 39,
}

/// The properties of the running kernel that decide what locktune can do on it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub release: String,
    /// The kernel's build string, as `uname -v` prints it.
    pub version: String,
    /// The names of the live patches that are loaded.
    pub live_patches: Vec<String>,
    pub virtual_machine: bool,
    pub spinlock: SpinlockMode,
    pub has_btf: bool,
    pub has_modules: bool,
    pub modules_disabled: bool,
    /// Whether ftrace is switched on, or `None` if the kernel has no function tracer.
    pub ftrace_enabled: Option<bool>,
    /// The lockdown level, `integrity` or `confidentiality`, or `None` if the kernel is not locked
    /// down.
    pub lockdown: Option<String>,
    pub needs_signed_modules: bool,
    pub hides_addresses: bool,
    /// The kernel's build folder, if its headers are installed.
    pub headers: Option<PathBuf>,
    capabilities: u64,
}

impl Kernel {
    pub fn read(root: &Sysroot, hypervisor: Hypervisor) -> Self {
        let text = |file: &str| root.read(file).unwrap_or_default();
        let release = text("proc/sys/kernel/osrelease");
        let lockdown = text("sys/kernel/security/lockdown")
            .split(['[', ']'])
            .nth(1)
            .filter(|&level| level != "none")
            .map(str::to_owned);
        Self {
            version: text("proc/sys/kernel/version"),
            live_patches: root.list("sys/kernel/livepatch"),
            virtual_machine: hypervisor != Hypervisor::None,
            spinlock: hypervisor.spinlock_mode(&text("proc/cmdline")),
            has_btf: root.exists("sys/kernel/btf/vmlinux"),
            has_modules: root.exists("proc/modules"),
            modules_disabled: text("proc/sys/kernel/modules_disabled") == "1"
                || text("proc/cmdline").split_whitespace().any(|word| word == "nomodule"),
            ftrace_enabled: root.read("proc/sys/kernel/ftrace_enabled").ok().map(|on| on != "0"),
            needs_signed_modules: lockdown.is_some()
                || text("sys/module/module/parameters/sig_enforce") == "Y",
            hides_addresses: text("proc/sys/kernel/kptr_restrict") == "2",
            headers: Some(root.path(format!("lib/modules/{release}/build")))
                .filter(|dir| dir.join("Makefile").exists()),
            capabilities: processes::status(root, "self").map_or(0, |status| status.capeff),
            release,
            lockdown,
        }
    }

    /// Whether this process has `capability` in its effective set.
    pub fn grants(&self, capability: Capability) -> bool {
        self.capabilities >> capability as u32 & 1 == 1
    }
}

/// Returns the CPU vulnerabilities that affect this machine, each with the kernel's mitigation.
pub fn mitigations(root: &Sysroot) -> BTreeMap<String, String> {
    let dir = "sys/devices/system/cpu/vulnerabilities";
    let state = |flaw: String| Some((flaw.clone(), root.read(format!("{dir}/{flaw}")).ok()?));
    root.list(dir).into_iter().filter_map(state).filter(|(_, s)| s != "Not affected").collect()
}

pub fn cpu_model(root: &Sysroot) -> Option<String> {
    Some(root.parse::<CpuInfo>("proc/cpuinfo").ok()?.model_name(0)?.to_owned())
}

/// Returns the flags in `/proc/cpuinfo`: the CPU features that the kernel has left on, and some
/// features of the kernel itself.
pub fn cpu_flags(root: &Sysroot) -> Option<Vec<String>> {
    let info = root.parse::<CpuInfo>("proc/cpuinfo").ok()?;
    Some(info.flags(0)?.into_iter().map(str::to_owned).collect())
}

/// Whether kernel page-table isolation is on, so that each syscall switches page tables.
pub fn has_kpti(root: &Sysroot) -> Option<bool> {
    Some(cpu_flags(root)?.iter().any(|flag| flag == "pti"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_metal_and_dedicated_kvm_guests_queue_natively() {
        use SpinlockMode::{Native, Paravirtual};
        let kvm =
            |can_wake_vcpus, dedicated_cpus| Hypervisor::Kvm { can_wake_vcpus, dedicated_cpus };
        for (hypervisor, command_line, mode) in [
            (Hypervisor::None, "", Native),
            (kvm(true, true), "", Native),
            (kvm(true, false), "quiet nopvspin", Native),
            (kvm(true, false), "quiet", Paravirtual),
            (kvm(false, true), "nopvspin", Paravirtual),
            (Hypervisor::Other, "nopvspin", Paravirtual),
        ] {
            assert_eq!(hypervisor.spinlock_mode(command_line), mode, "{hypervisor:?}");
        }
    }
}
