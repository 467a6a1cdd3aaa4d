// SPDX-License-Identifier: MIT
//! What tracing needs of a machine.

use super::{Route, bcc};
use crate::check::Check;
use crate::machine::kernel::{Capability, Kernel};

/// Checks that this process may trace, and that the kernel has what `route` needs.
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
