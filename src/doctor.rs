// SPDX-License-Identifier: MIT
//! What this machine permits, and the fix for each gap. `probe` and `apply` ask the same questions
//! before they act, so that a refusal names its cause.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::apply::module::Module;
use crate::apply::{build, dkms, signing};
use crate::machine::interrupts::Shootdowns;
use crate::machine::kernel::{Capability, Kernel, SpinlockMode, cpu_flags, has_kpti};
use crate::machine::topology::Topology;
use crate::machine::{Sysroot, affinity, cpu};
use crate::order::ortools;
use crate::probe::syscall;
use crate::trace::{Filter, Route, bcc, locks::LockTracer};
use crate::{abis, clearance};

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub needed_for: &'static str,
    pub ok: bool,
    pub problem: Option<String>,
    pub fix: Option<String>,
    /// Worth knowing, though no obstacle.
    pub note: Option<&'static str>,
}

impl Check {
    fn new(name: &'static str, needed_for: &'static str) -> Self {
        Self { name, needed_for, ok: true, problem: None, fix: None, note: None }
    }

    /// The first failure stands.
    fn fails_if(self, failed: bool, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        if !failed || !self.ok {
            return self;
        }
        Self { ok: false, problem: Some(problem.into()), fix: Some(fix.into()), ..self }
    }

    fn tries<T>(self, result: Result<T>, fix: &str) -> Self {
        match result {
            Ok(_) => self,
            Err(error) => self.fails_if(true, format!("{error:#}"), fix),
        }
    }
}

/// The first check that failed, as an error.
pub fn require(checks: impl IntoIterator<Item = Check>) -> Result<()> {
    for check in checks {
        if let Some((problem, fix)) = check.problem.zip(check.fix) {
            bail!("{problem} (fix: {fix})");
        }
    }
    Ok(())
}

pub fn tracing(kernel: &Kernel, route: Route) -> [Check; 2] {
    let privileged = kernel.grants(Capability::SysAdmin)
        || kernel.grants(Capability::Bpf) && kernel.grants(Capability::Perfmon);
    [
        Check::new("tracing privilege", "lock and TLB tracing")
            .fails_if(
                !privileged,
                "tracing needs root",
                "run with sudo, or grant CAP_BPF and CAP_PERFMON",
            )
            .fails_if(
                kernel.lockdown.as_deref() == Some("confidentiality"),
                "lockdown keeps eBPF from reading the kernel, even for root",
                "boot with lockdown=integrity",
            ),
        if route.on(kernel) == Route::Bcc { bcc(kernel) } else { btf(kernel) },
    ]
}

fn btf(kernel: &Kernel) -> Check {
    Check::new("BTF", "tracing").fails_if(
        !kernel.has_btf,
        "the kernel has no BTF",
        "use --tracer bcc, or boot a kernel built with CONFIG_DEBUG_INFO_BTF",
    )
}

fn bcc(kernel: &Kernel) -> Check {
    let cause = if kernel.has_btf { "" } else { "the kernel has no BTF, and " };
    let note = Some("BCC traces locks and TLB shootdowns, but not system calls");
    Check { note, ..Check::new("BCC", "tracing without BTF") }
        .fails_if(!bcc::is_installed(), format!("{cause}BCC is not installed"), bcc::INSTALL_HINT)
        .fails_if(
            kernel.headers.is_none(),
            format!("{cause}BCC has no kernel headers to compile against"),
            bcc::INSTALL_HINT,
        )
}

pub fn addresses(kernel: &Kernel) -> Check {
    Check::new("kernel addresses", "lock names").fails_if(
        kernel.hides_addresses,
        "kptr_restrict=2 hides the kernel's addresses, even from root",
        "sysctl kernel.kptr_restrict=1",
    )
}

pub fn architecture() -> Check {
    Check::new("x86-64", "apply, run, tune and bench").fails_if(
        cfg!(not(target_arch = "x86_64")),
        "RON, TCLocks, CST, Userspace Bypass and ABIS are x86-64 only, in the kernel and in programs",
        "none here; probe, order, plan, top, stat and report work",
    )
}

pub fn module_privilege(kernel: &Kernel) -> Check {
    let privileged = kernel.grants(Capability::SysModule) && kernel.grants(Capability::SysAdmin);
    Check::new("module privilege", "apply and revert").fails_if(
        !privileged,
        "changing the kernel needs root",
        "run with sudo",
    )
}

/// What loading a module takes, apart from its file.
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

pub fn abis(root: &Sysroot) -> Check {
    Check::new("ABIS", "avoiding TLB shootdowns")
        .fails_if(!abis::is_in_kernel(root), abis::ABSENT, abis::HOW_TO_GET)
        .fails_if(abis::is_outdated(root), abis::OUTDATED, abis::HOW_TO_GET)
        .fails_if(abis::is_unfit(root), abis::UNFIT, "none on this machine; remove [abis]")
}

pub fn queued_spinlocks(kernel: &Kernel) -> Check {
    Check::new("queued spinlocks", "ron and tclock on kernel spinlocks").fails_if(
        kernel.spinlock == SpinlockMode::Paravirtual,
        "this guest uses paravirtual spinlocks, and a queue of spinners would stall behind any vCPU that the host preempts",
        "use bare metal, or a KVM guest with dedicated CPUs booted with nopvspin",
    )
}

/// Options that are unknown pass: [`module_file`] then fails.
pub fn cst_and_tclocks(kernel: &Kernel) -> Check {
    let obstacle = build::only_ron(&kernel.release, build::options(kernel).as_deref());
    Check::new("kernel CST and TCLocks", "cst and tclock in the kernel").fails_if(
        obstacle.is_some(),
        obstacle.unwrap_or_default(),
        "boot a kernel such as Debian's 6.12; spinlocks can have RON without it",
    )
}

fn kernel_delegation(kernel: &Kernel) -> Check {
    let refusal = clearance::refusal(kernel);
    Check::new("kernel delegation", "tclock in the kernel").fails_if(
        refusal.is_some(),
        refusal.unwrap_or_default(),
        "use RON for spinlocks and CST for mutexes and rwsems, or boot an audited kernel",
    )
}

/// What is unknown passes: the module checks for itself when it is loaded.
pub fn bypass(root: &Sysroot, kernel: &Kernel) -> Check {
    let unbuilt = build::no_bypass(&kernel.release, build::options(kernel).as_deref());
    let flags = cpu_flags(root);
    let has = |wanted| Some(flags.as_ref()?.iter().any(|flag| flag == wanted));
    let missing = ["fsgsbase", "lahf_lm"].into_iter().find(|&flag| has(flag) == Some(false));
    // A host that can run encrypted guests has the SEV flags too.
    let confidential = kernel.virtual_machine
        && ["sev", "sev_es", "sev_snp", "tdx_guest"].map(has).contains(&Some(true));
    let note = (has_kpti(root) == Some(false))
        .then_some("KPTI is off, so syscalls are cheaper and bypassing them gains less");
    Check { note, ..Check::new("Userspace Bypass", "[[bypass]] in a plan") }
        .fails_if(
            unbuilt.is_some(),
            unbuilt.unwrap_or_default(),
            "boot a kernel such as Debian's 6.12",
        )
        .fails_if(
            missing.is_some(),
            format!("Userspace Bypass needs the CPU flag {}", missing.unwrap_or_default()),
            "use a CPU, or a guest CPU model, that has it, and boot without nofsgsbase",
        )
        .fails_if(
            root.read("sys/hypervisor/guest_type").is_ok_and(|kind| kind == "PV"),
            "Userspace Bypass cannot run in a Xen PV guest",
            "use an HVM or PVH guest",
        )
        .fails_if(
            confidential,
            "Userspace Bypass cannot run in a confidential guest (SEV or TDX)",
            "use an ordinary guest, or bare metal",
        )
        .fails_if(
            kernel.needs_signed_modules,
            "the kernel runs only signed code, and nobody signs what Userspace Bypass translates",
            "boot without lockdown and module.sig_enforce; Secure Boot turns lockdown on",
        )
}

/// What running a module takes, apart from its file and its setting.
pub fn running(root: &Sysroot, kernel: &Kernel, module: Module) -> impl Iterator<Item = Check> {
    loading(kernel).into_iter().chain((module == Module::Bypass).then(|| bypass(root, kernel)))
}

/// Whether there is, or can be, a file of the module that the kernel accepts.
pub fn module_file(kernel: &Kernel, module: Module) -> [Check; 2] {
    [headers(kernel, module), signature(kernel, module)]
}

fn headers(kernel: &Kernel, module: Module) -> Check {
    let release = &kernel.release;
    let unbuilt = || build::ready_module(release, module).is_none();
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

fn signature(kernel: &Kernel, module: Module) -> Check {
    // The kernel is left to judge DKMS's, which may be compressed.
    let is_signed = |path: PathBuf| {
        signing::is_signed(&path) || Some(path) == dkms::module(&kernel.release, module)
    };
    let cause = if kernel.lockdown.is_some() { "is under lockdown and " } else { "" };
    Check::new("module signature", "apply").fails_if(
        kernel.needs_signed_modules
            && !build::ready_module(&kernel.release, module).is_some_and(is_signed),
        format!("the kernel {cause}loads only signed modules"),
        "locktune build --sign-key KEY --sign-cert CERT, with a key that mokutil has enrolled",
    )
}

/// The preload library makes sure for itself, and falls back.
fn delegation(release: &str, has_fsgsbase: bool) -> Check {
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    Check::new("delegation", "tclock in programs")
        .fails_if(
            version < vec![5, 11],
            "the kernel cannot trap a delegated section's system calls",
            "boot Linux 5.11 or later",
        )
        .fails_if(
            !has_fsgsbase,
            "a program cannot switch its thread pointer",
            "use a CPU with FSGSBASE, and boot without nofsgsbase",
        )
}

/// Every check, including those that have to try the thing.
pub fn examine(root: &Sysroot, kernel: &Kernel) -> Result<Vec<Check>> {
    let allowed = affinity::allowed()?;
    let excluded = &Topology::read(root)?.online() - &allowed;
    let counters = allowed.last().map_or(Ok(()), |&cpu| syscall::check_counters(root, cpu));

    let mut checks = vec![
        Check::new("all CPUs", "a full latency matrix").fails_if(
            !excluded.is_empty(),
            format!("this process may not use CPUs {}", cpu::format_list(excluded)),
            "run outside the cpuset, or under taskset with every CPU",
        ),
        Check::new("OR-Tools", "a second search for the core order")
            .tries(ortools::check(), ortools::INSTALL_HINT),
        Check::new("hardware counters", "measured, not estimated, IPC").tries(
            counters,
            "install libpfm4 and run as root; in a guest, have the host pass its PMU through",
        ),
        Check::new("shootdown counts", "the TLB shootdown rate")
            .tries(Shootdowns::read(root), "none on this architecture"),
    ];
    checks.extend(tracing(kernel, Route::Auto));
    if let Ok(route) = Route::Auto.check(kernel) {
        let tracer = LockTracer::start(route, Filter::OwnChildren, &Default::default());
        checks.push(
            Check::new("lock tracepoints", "lock tracing").tries(
                tracer,
                "boot Linux 5.19 or later; LOCKTUNE_DEBUG=1 shows the verifier's log",
            ),
        );
    }
    checks.push(addresses(kernel));
    checks.extend(loading(kernel));
    checks.extend([queued_spinlocks(kernel), cst_and_tclocks(kernel), kernel_delegation(kernel)]);
    checks.extend([bypass(root, kernel), abis(root)]);
    checks.extend(module_file(kernel, Module::Locks));
    let hwcap2_fsgsbase = 1 << 1;
    checks.push(delegation(&kernel.release, rustix::param::linux_hwcap().1 & hwcap2_fsgsbase != 0));
    Ok(checks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::{fake, kernel::Hypervisor};

    /// The first obstacle on a healthy machine that has `change` made to it.
    fn obstacle(change: (&str, &str), hypervisor: Hypervisor) -> Result<()> {
        let (_dir, root) = fake(&[
            ("proc/sys/kernel/osrelease", "0.0-test"),
            ("proc/sys/kernel/ftrace_enabled", "1"),
            ("proc/self/status", "CapEff:\t000001ffffffffff"),
            ("proc/modules", ""),
            ("sys/kernel/btf/vmlinux", ""),
            ("sys/kernel/security/lockdown", "[none] integrity confidentiality"),
            ("lib/modules/0.0-test/build/Makefile", ""),
            change,
        ]);
        let kernel = Kernel::read(&root, hypervisor);
        let last = [queued_spinlocks(&kernel), addresses(&kernel)];
        let last = last.into_iter().chain(module_file(&kernel, Module::Locks));
        require(tracing(&kernel, Route::Libbpf).into_iter().chain(loading(&kernel)).chain(last))
    }

    #[test]
    fn delegation_needs_the_kernel_and_the_cpu() {
        let releases = ["5.4.0-216-generic", "5.10.0", "5.11", "6.1.0-37-amd64"];
        assert_eq!(
            releases.map(|release| delegation(release, true).ok),
            [false, false, true, true]
        );
        assert!(!delegation("6.12.1", false).ok);
    }

    #[test]
    fn bypass_says_why_not_and_when_it_gains_less() {
        let check = |change, hypervisor| {
            let (_dir, root) = fake(&[
                ("proc/sys/kernel/osrelease", "6.12.0-test"),
                ("proc/cpuinfo", "flags\t: lahf_lm pti fsgsbase sev"),
                change,
            ]);
            bypass(&root, &Kernel::read(&root, hypervisor))
        };
        for (flags, noted) in [
            ("flags: lahf_lm fsgsbase pti sev", false),
            ("flags: lahf_lm fsgsbase", true),
            ("", false),
        ] {
            let found = check(("proc/cpuinfo", flags), Hypervisor::None);
            assert_eq!((found.ok, found.note.is_some()), (true, noted), "{flags}");
        }
        for (change, hypervisor, cause) in [
            (("proc/sys/kernel/osrelease", "6.8.0"), Hypervisor::None, "this is 6.8"),
            (("proc/cpuinfo", "flags: lahf_lm"), Hypervisor::None, "flag fsgsbase"),
            (("sys/hypervisor/guest_type", "PV\n"), Hypervisor::Other, "Xen PV"),
            (("unrelated", ""), Hypervisor::Other, "confidential"),
            (("sys/kernel/security/lockdown", "[integrity]"), Hypervisor::None, "signed code"),
        ] {
            assert!(check(change, hypervisor).problem.unwrap().contains(cause), "{cause}");
        }
    }

    #[test]
    fn each_obstacle_is_named_with_its_fix() {
        assert!(obstacle(("unrelated", ""), Hypervisor::None).is_ok());
        assert!(
            obstacle(("unrelated", ""), Hypervisor::Other)
                .unwrap_err()
                .to_string()
                .contains("paravirtual")
        );
        for (change, fix) in [
            (("proc/self/status", "CapEff:\t0"), "sudo"),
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
