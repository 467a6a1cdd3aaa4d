// SPDX-License-Identifier: MIT
//! `locktune build`: the modules, or a kernel with ABIS.

use anyhow::{Context, Result};

use super::{args, note, print};
use crate::abis::package;
use crate::apply;
use crate::machine::kernel::Kernel;

pub fn build(args: args::Build) -> Result<()> {
    let Kernel { release, headers, .. } = Kernel::live();
    if !args.abis {
        let kernel_dir = args.kernel_dir.or(headers).with_context(|| {
            format!(
                "there are no kernel headers: install linux-headers-{release}, or give --kernel-dir"
            )
        })?;
        return print(&format!("{}\n", apply::build::build(&kernel_dir)?.display()));
    }

    let config = &args.config.unwrap_or_else(|| format!("/boot/config-{release}").into());
    let request = package::Request {
        source: &args.source,
        config,
        output: &args.output,
        keep_tree: args.keep_tree,
    };
    for package in package::build(&request, note)? {
        print(&format!("{}\n", package.display()))?;
    }
    note(
        "Nothing was installed. `apt install` these to add the kernel, unsigned, to the boot menu, \
         where it may become the default; `apt remove` takes it out again.",
    );
    Ok(())
}
