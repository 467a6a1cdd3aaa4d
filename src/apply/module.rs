// SPDX-License-Identifier: MIT
//! Loading and unloading kernel modules.

use std::ffi::CString;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::system::{delete_module, finit_module};

use crate::machine::Sysroot;

pub const NAME: &str = "locktune_locks";

/// One of the module's files, relative to a [`Sysroot`].
pub fn proc_file(name: &str) -> String {
    format!("proc/{NAME}/{name}")
}

pub fn is_loaded(name: &str) -> bool {
    Sysroot::live().exists(format!("sys/module/{name}"))
}

pub fn load(path: &Path) -> Result<()> {
    let path = path.canonicalize()?;
    for part in path.ancestors() {
        let found = part.metadata()?;
        let sticky = found.is_dir() && found.mode() & 0o1000 != 0;
        ensure!(
            found.uid() == 0 && (found.mode() & 0o022 == 0 || sticky),
            "{} can be changed by a user other than root, so the module is not trusted",
            part.display()
        );
    }
    finit_module(File::open(&path)?, c"", 0).map_err(|errno| {
        let cause = match errno {
            Errno::KEYREJECTED | Errno::NOKEY => {
                "its signature is missing or its key is not enrolled"
            }
            Errno::NOEXEC | Errno::INVAL | Errno::NOENT => {
                "it was built for another kernel; run locktune build"
            }
            _ => "see dmesg",
        };
        anyhow::Error::new(errno).context(format!("the kernel refused {}: {cause}", path.display()))
    })
}

/// Succeeds only once the module is seen to be gone.
pub fn unload(name: &str) -> Result<()> {
    ensure!(name.starts_with("locktune_"), "the module {name} is not ours to unload");
    if is_loaded(name) {
        delete_module(&CString::new(name)?, libc::O_NONBLOCK)
            .with_context(|| format!("cannot unload {name}"))?;
    }
    ensure!(!is_loaded(name), "{name} is still loaded");
    Ok(())
}
