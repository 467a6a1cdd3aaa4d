// SPDX-License-Identifier: MIT
//! The translator service's ioctl requests to the bypass module. Dropping [`Control`] makes every
//! program run natively again.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use locktune_translate::abi::{Add, CGROUP_BYTES, Load, MAX_USERS, Read, Report, SITES, SiteOrder};
use locktune_translate::check::Checked;
use locktune_translate::translator::{Page, Unreadable};
use rustix::io::Errno;
use rustix::ioctl::{NoArg, Opcode, Updater, ioctl, opcode};

use crate::components::bypass::coverage::Coverage;
use crate::machine::Sysroot;
use crate::modules::module::Module;

const GROUP: u8 = 0xb9;
const ENABLE: Opcode = opcode::none(GROUP, 0);
const REPORT: Opcode = opcode::read_write::<Report>(GROUP, 1);
const READ: Opcode = opcode::read_write::<Read>(GROUP, 2);
const LOAD: Opcode = opcode::write::<Load>(GROUP, 3);
const FORGET: Opcode = opcode::write::<u64>(GROUP, 4);
const ADD: Opcode = opcode::write::<Add>(GROUP, 5);

/// What to do about a page of code that the process has not mapped yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absent {
    /// Leave it unread, since the process has not run it lately.
    Skip,
    /// Map it if that takes no wait for a disk.
    Map,
}

/// The requests to the module that concern one process. `id` is the module's id for the process.
pub trait Runtime {
    /// Reads the page of the process's code at `address`.
    fn page(&self, id: u32, address: u64, absent: Absent) -> Result<Box<Page>, Unreadable>;
    /// Replaces the process's translated image, and tells the module how to treat each site.
    fn load(&self, id: u32, image: Option<&Checked>, sites: [SiteOrder; SITES]) -> io::Result<()>;
    /// Tells the module to discard its record of a process that has exited.
    fn forget(&self, id: u32) -> Result<()>;
}

/// The module's open `control` file.
pub struct Control(File);

impl Control {
    pub fn open(root: &Sysroot) -> Result<Self> {
        let path = root.path(Module::Bypass.proc_file("control"));
        File::open(&path).map(Self).with_context(|| format!("cannot open {}", path.display()))
    }

    fn request<const OPCODE: Opcode, T: Pod>(&self, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: each opcode is made from the type that it is used with. The module writes only
        // inside the argument, and any bytes are a valid `Pod`.
        unsafe { ioctl(&self.0, Updater::<OPCODE, T>::new(argument)) }
    }

    /// Adds an executable to those that the module bypasses. Nothing is bypassed before
    /// [`Self::enable`].
    pub fn add(&self, executable: &File, coverage: &Coverage) -> Result<()> {
        let (users, cgroup) = (&coverage.users, coverage.cgroup.as_deref().unwrap_or_default());
        ensure!(users.len() <= MAX_USERS, "the limit is {MAX_USERS} users");
        ensure!(cgroup.len() < CGROUP_BYTES, "the cgroup's path is too long");
        let (descriptor, nr_users) = (executable.as_raw_fd(), users.len() as u32);
        let mut request =
            Add { descriptor, seccomp: coverage.seccomp.into(), nr_users, ..Add::zeroed() };
        request.users.iter_mut().zip(users).for_each(|(slot, &uid)| *slot = uid);
        request.cgroup[..cgroup.len()].copy_from_slice(cgroup.as_bytes());
        match self.request::<ADD, _>(&mut request) {
            Err(Errno::OPNOTSUPP) => anyhow::bail!("this kernel has no cgroups"),
            Err(Errno::NOENT) => anyhow::bail!(
                "this kernel's seccomp function cannot be traced (fix: remove seccomp = true)"
            ),
            result => result.context("the module refused it"),
        }
    }

    /// Makes the module hook system calls.
    pub fn enable(&self) -> Result<()> {
        // SAFETY: this request has no argument.
        unsafe { ioctl(&self.0, NoArg::<ENABLE>::new()) }.map_err(|errno| {
            let cause = match errno {
                Errno::BUSY => {
                    "a live patch or a kprobe has x64_sys_call, or a system call's handler"
                }
                Errno::NOENT => "this kernel can trace neither x64_sys_call nor the handlers",
                _ => "see dmesg",
            };
            anyhow::Error::new(errno).context(format!("cannot hook system calls: {cause}"))
        })
    }

    /// Returns a report on each process.
    pub fn reports(&self) -> Result<Vec<Report>> {
        let mut reports = Vec::<Report>::new();
        loop {
            let id = reports.last().map_or(0, |last| last.id + 1);
            let mut report = Report { id, ..Report::zeroed() };
            match self.request::<REPORT, _>(&mut report) {
                Err(Errno::SRCH) => return Ok(reports),
                result => result.context("the module does not answer")?,
            }
            reports.push(report);
        }
    }
}

impl Runtime for Control {
    fn page(&self, id: u32, address: u64, absent: Absent) -> Result<Box<Page>, Unreadable> {
        let fault_in = (absent == Absent::Map).into();
        let mut request = Read { id: id.into(), address, fault_in, ..Read::zeroed() };
        match self.request::<READ, _>(&mut request) {
            Ok(()) => Ok(Box::new(request.page)),
            Err(Errno::PERM) => Err(Unreadable::Refused),
            Err(_) => Err(Unreadable::NotNow),
        }
    }

    fn load(&self, id: u32, image: Option<&Checked>, sites: [SiteOrder; SITES]) -> io::Result<()> {
        let mut request = Load { id: id.into(), sites, ..Load::zeroed() };
        if let Some(image) = image.map(Checked::image) {
            request.code = image.code.as_ptr() as u64;
            request.code_bytes = image.code.len() as u32;
            request.fixups = image.fixups.as_ptr() as u64;
            request.nr_fixups = image.fixups.len() as u32;
        }
        Ok(self.request::<LOAD, _>(&mut request)?)
    }

    fn forget(&self, id: u32) -> Result<()> {
        self.request::<FORGET, _>(&mut u64::from(id)).context("the module does not answer")
    }
}
