// SPDX-License-Identifier: MIT
//! Builds Debian kernel packages from the distribution's kernel source and the ABIS patches. The
//! build writes only to its output folder, and installs nothing.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::available_parallelism;
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use crate::files;
use crate::machine::Sysroot;

/// The name and text of each ABIS patch, in the order in which they apply.
const SERIES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/abis_series.rs"));
pub const DEFAULT_SOURCE: &str = "/usr/src/linux-source-6.12.tar.xz";
const TOOLS: &str = "apt install bc bison build-essential cpio debhelper dwarves flex kmod \
                     libelf-dev libssl-dev python3 rsync xz-utils";
/// The arguments for the kernel's `scripts/config`. They unset the distribution's signing keys,
/// which are not shipped with its source.
const OPTIONS: &str = "--enable ABIS --set-str LOCALVERSION -abis --disable LOCALVERSION_AUTO \
                       --undefine SYSTEM_TRUSTED_KEYS --undefine SYSTEM_REVOCATION_KEYS \
                       --undefine MODULE_SIG_KEY";

/// The inputs of a kernel build.
pub struct Request<'a> {
    /// The kernel source: a tar archive, or an unpacked tree, which is copied.
    pub source: &'a Path,
    /// The kernel config to start from.
    pub config: &'a Path,
    /// The folder in which the kernel is built and the packages are left.
    pub output: &'a Path,
    /// Whether to keep the patched source tree after the build.
    pub keep_tree: bool,
}

/// Builds the kernel, and returns the paths of its image and headers packages. `say` receives
/// progress messages.
pub fn build(request: &Request, say: impl Fn(&str)) -> Result<Vec<PathBuf>> {
    let Request { source, config, output, keep_tree } = *request;
    ensure!(
        source.exists(),
        "there is no {} (fix: apt install linux-source-6.12, or give --source)",
        source.display()
    );
    let options = files::read(config, 4, |text| {
        let lines: Vec<_> = text.split(['\r', '\n']).map(str::trim).collect();
        ensure!(lines.contains(&"CONFIG_64BIT=y"), "it is no 64-bit kernel's config");
        Ok(lines.join("\n") + "\n")
    })
    .context("cannot use the kernel config (fix: give --config)")?;

    fs::create_dir_all(output).with_context(|| format!("cannot create {}", output.display()))?;
    let output = &fs::canonicalize(output)?;
    ensure!(
        !output.as_os_str().as_encoded_bytes().iter().any(|byte| b" \t\n:".contains(byte)),
        "the kernel cannot be built in a path with a space or a colon: {}",
        output.display()
    );
    // make writes the packages beside the tree, so a fresh parent folder keeps it from overwriting
    // anything.
    let mut work = tempfile::Builder::new().prefix("build-").tempdir_in(output)?;
    work.disable_cleanup(keep_tree);
    let tree = &work.path().join("linux");

    say(&format!("unpacking and patching {} in {}", source.display(), tree.display()));
    unpack(source, tree)?;
    patch(tree)?;
    configure(tree, &options)?;
    say("building; with a distribution's config this takes some CPU-hours and 30 GB");
    let mut make = Command::new("make");
    make.args(["-s", &format!("-j{}", available_parallelism()?), "bindeb-pkg"]);
    make.env("DEB_BUILD_PROFILES", "pkg.linux-upstream.nokerneldbg");
    run(make.current_dir(tree)).with_context(|| format!("the build failed (it needs: {TOOLS})"))?;
    collect(work.path(), output)
}

/// Runs a build command. Its output is only progress, so all of it goes to stderr.
fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {name} (fix: {TOOLS})"))?;
    ensure!(status.success(), "{name} ended with {status}");
    Ok(())
}

fn unpack(source: &Path, tree: &Path) -> Result<()> {
    let source = &fs::canonicalize(source)?;
    ensure!(!tree.starts_with(source), "the output folder is inside the source");
    fs::create_dir(tree)?;
    if source.is_dir() {
        run(Command::new("cp").args(["-RT", "--preserve=mode,timestamps"]).args([source, tree]))?;
    } else {
        let options = ["--no-same-owner", "--strip-components=1", "-xf"];
        run(Command::new("tar").args(options).arg(source).current_dir(tree))?;
    }
    let makefile = Sysroot::new(tree).read("Makefile").unwrap_or_default();
    let has = |wanted| makefile.lines().any(|line| line == wanted);
    ensure!(
        has("VERSION = 6") && has("PATCHLEVEL = 12"),
        "{} is not the source of Linux 6.12",
        source.display()
    );
    Ok(())
}

fn patch(tree: &Path) -> Result<()> {
    for (name, text) in SERIES {
        let file = tree.with_file_name(name);
        fs::write(&file, text)?;
        // No fuzz: code that has changed around a hunk may have changed what the hunk relies on.
        let options = ["-p1", "--fuzz=0", "--force", "--silent", "--no-backup-if-mismatch", "-i"];
        run(Command::new("patch").args(options).arg(file).current_dir(tree))
            .with_context(|| format!("{name} does not fit this source; nothing was built"))?;
    }
    Ok(())
}

fn configure(tree: &Path, options: &str) -> Result<()> {
    fs::write(tree.join(".config"), options)?;
    let mut edit = Command::new(tree.join("scripts/config"));
    run(edit.args(OPTIONS.split_whitespace()).current_dir(tree))?;
    run(Command::new("make").args(["-s", "olddefconfig"]).current_dir(tree))
        .with_context(|| format!("cannot configure the kernel (it needs: {TOOLS})"))?;
    ensure!(
        Sysroot::new(tree).read(".config")?.lines().any(|line| line == "CONFIG_ABIS=y"),
        "ABIS needs a config for x86-64 with SMP and SYSFS, and without PREEMPT_RT"
    );
    Ok(())
}

/// Moves the built packages from `work` to `output`, and returns their new paths. It leaves out
/// linux-libc-dev, which would replace the distribution's package.
fn collect(work: &Path, output: &Path) -> Result<Vec<PathBuf>> {
    let mut packages = Vec::new();
    for name in Sysroot::new(work).list("") {
        if name.ends_with(".deb") && name.contains("-abis_") {
            fs::rename(work.join(&name), output.join(&name))?;
            packages.push(output.join(name));
        }
    }
    ensure!(!packages.is_empty(), "the build made no package");
    Ok(packages)
}
