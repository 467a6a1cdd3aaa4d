// SPDX-License-Identifier: MIT
//! `locktune build`: the modules, their sources for DKMS, or a kernel with ABIS.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use locktune_system::check::{architecture, require};
use locktune_system::components::abis::package;
use locktune_system::machine::Machine;
use locktune_system::machine::kernel::Kernel;
use locktune_system::modules::{build, dkms, signing};

use super::output::{note, print};

#[derive(Args)]
#[command(group(ArgGroup::new("modules").args(["kernel_dir", "sign_key", "sign_cert"]).multiple(true)))]
#[command(group(ArgGroup::new("kernel").args(["abis", "source", "config", "output", "keep_tree"]).multiple(true).conflicts_with("modules")))]
pub struct Build {
    /// The kernel's headers [default: those of the running kernel]
    #[arg(long, value_name = "DIR")]
    kernel_dir: Option<PathBuf>,
    /// Sign the modules with this private key: a PEM file, or a PKCS#11 URI
    #[arg(long, value_name = "KEY", requires = "sign_cert")]
    sign_key: Option<PathBuf>,
    /// That key's certificate, as DER or PEM. The kernel must trust it
    #[arg(long, value_name = "FILE", requires = "sign_key")]
    sign_cert: Option<PathBuf>,
    /// Only write the modules' sources for DKMS into this folder, such as /usr/src
    #[arg(long, value_name = "DIR", conflicts_with_all = ["modules", "kernel"])]
    dkms: Option<PathBuf>,
    /// Build Debian packages of Linux 6.12 with ABIS, and print their paths. Nothing is installed
    #[arg(long)]
    abis: bool,
    /// The kernel's source, as a tar archive or a folder
    #[arg(long, value_name = "PATH", requires = "abis", default_value = package::DEFAULT_SOURCE)]
    source: PathBuf,
    /// The kernel's options [default: the running kernel's, from /boot]
    #[arg(long, value_name = "FILE", requires = "abis")]
    config: Option<PathBuf>,
    /// Where to build, and to leave the packages
    #[arg(short, long, value_name = "DIR", requires = "abis", default_value = ".")]
    output: PathBuf,
    /// Keep the patched and built source there too
    #[arg(long, requires = "abis")]
    keep_tree: bool,
}

fn print_path(path: &Path) -> Result<()> {
    print(&format!("{}\n", path.display()))
}

pub fn build(machine: &Machine, args: Build) -> Result<()> {
    require([architecture()])?;
    match &args.dkms {
        Some(parent) => print_path(&dkms::export(parent)?),
        None if args.abis => kernel(machine, args),
        None => modules(machine, args),
    }
}

fn modules(machine: &Machine, args: Build) -> Result<()> {
    let Kernel { release, headers, .. } = machine.kernel();
    let kernel_dir = args.kernel_dir.or(headers).with_context(|| {
        format!(
            "there are no kernel headers: install linux-headers-{release}, or give --kernel-dir"
        )
    })?;
    let folder = build::build(machine, &kernel_dir)?;
    if let Some((key, certificate)) = args.sign_key.zip(args.sign_cert) {
        signing::sign(&folder, &kernel_dir, &key, &certificate)?;
    }
    print_path(&folder)
}

fn kernel(machine: &Machine, args: Build) -> Result<()> {
    let running = || format!("/boot/config-{}", machine.kernel().release).into();
    let request = package::Request {
        source: &args.source,
        config: &args.config.unwrap_or_else(running),
        output: &args.output,
        keep_tree: args.keep_tree,
    };
    package::build(&request, note)?.iter().try_for_each(|package| print_path(package))?;
    note(
        "Nothing was installed. `apt install` these to add the kernel, unsigned, to the boot menu, \
         where it may become the default; `apt remove` takes it out again.",
    );
    Ok(())
}
