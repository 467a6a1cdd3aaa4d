// SPDX-License-Identifier: MIT
//! The machine that locktune works on.
//!
//! Whatever reads or changes a machine is given a [`Machine`], or its [`Sysroot`] if it only reads
//! files. Only the program's entry point calls [`Machine::live`], so a test can pass a fake.
//! Timing threads and tracing act on this process itself, and cannot be faked that way.

pub mod activity;
pub mod affinity;
pub mod cgroups;
pub mod clock;
pub mod control;
pub mod glibc;
pub mod interrupts;
pub mod kallsyms;
pub mod kernel;
pub mod maps;
pub mod open_files;
pub mod pacer;
pub mod pinned;
pub mod processes;
pub mod quota;
pub mod real_time;
pub mod selection;
mod sysroot;
pub mod tlb_broadcast;
pub mod topology;
pub mod users;

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use locktune_core::profile::Origin;
use locktune_core::topology::Topology;
use procfs_core::Uptime;

use self::control::{Control, LiveControl};
use self::kernel::{Hypervisor, Kernel};
pub use self::sysroot::{Sysroot, unescape};
use crate::cache;

/// The folder for the segments, unless `LOCKTUNE_RUN_DIR` names another.
pub const DEFAULT_SEGMENTS: &str = "/dev/shm";

/// A machine's files, its folders for locktune, and the means to change it. It is cheap to clone.
#[derive(Clone)]
pub struct Machine {
    pub root: Sysroot,
    pub hypervisor: Hypervisor,
    /// The origin to record for a timing on this machine: measured, or emulated under QEMU.
    pub clock_origin: Origin,
    /// The folder for built modules and the unpacked pthread library.
    pub cache: PathBuf,
    /// The folder for the segments that are shared with running programs.
    pub segments: PathBuf,
    /// The folder for the latest profile, or `None` if none is remembered.
    pub state: Option<PathBuf>,
    pub control: Arc<dyn Control>,
}

impl Machine {
    /// The machine that this process runs on.
    pub fn live() -> Self {
        let segments = env::var_os("LOCKTUNE_RUN_DIR").filter(|path| !path.is_empty());
        Self {
            root: Sysroot::new("/"),
            hypervisor: Hypervisor::detect(),
            clock_origin: if kernel::is_emulated() { Origin::Emulated } else { Origin::Measured },
            cache: cache::default_folder(),
            segments: segments.map_or_else(|| DEFAULT_SEGMENTS.into(), PathBuf::from),
            state: cache::default_state_folder(),
            control: Arc::new(LiveControl),
        }
    }

    /// The kernel as it is now. A live patch or a sysctl can change it from one call to the next.
    pub fn kernel(&self) -> Kernel {
        Kernel::read(&self.root, self.hypervisor)
    }

    pub fn topology(&self) -> Result<Topology> {
        topology::read(&self.root)
    }

    /// A string that is different after every boot.
    pub fn boot_id(&self) -> Result<String> {
        self.root.read("proc/sys/kernel/random/boot_id")
    }

    pub fn uptime(&self) -> Result<Duration> {
        Ok(Duration::try_from_secs_f64(self.root.parse::<Uptime>("proc/uptime")?.uptime)?)
    }
}
