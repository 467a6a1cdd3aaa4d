// SPDX-License-Identifier: MIT
//! The service's requests to the module. Dropping [`Control`] makes every program native again.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};

use super::abi::{Enable, Load, MAX_EXECUTABLES, Read, Report, SITES, SiteOrder};
use super::check::Checked;
use super::translate::{Page, Unreadable};

const FILE: &str = "/proc/locktune_bypass/control";
const GROUP: u8 = 0xb9;
const ENABLE: Opcode = opcode::write::<Enable>(GROUP, 0);
const REPORT: Opcode = opcode::read_write::<Report>(GROUP, 1);
const READ: Opcode = opcode::read_write::<Read>(GROUP, 2);
const LOAD: Opcode = opcode::write::<Load>(GROUP, 3);
const FORGET: Opcode = opcode::write::<u64>(GROUP, 4);

/// What the service needs of the module for one process.
pub trait Runtime {
    fn page(&self, id: u32, address: u64) -> Result<Box<Page>, Unreadable>;
    fn load(&self, id: u32, image: Option<&Checked>, sites: [SiteOrder; SITES]) -> io::Result<()>;
}

pub struct Control(File);

impl Control {
    pub fn open() -> Result<Self> {
        let file = File::open(FILE).with_context(|| format!("cannot open {FILE}"))?;
        Ok(Self(file))
    }

    fn request<const OPCODE: Opcode, T: Pod>(&self, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: each opcode is made from the type that it is used with. The module writes only
        // inside the argument, and any bytes are a valid `Pod`.
        unsafe { ioctl(&self.0, Updater::<OPCODE, T>::new(argument)) }
    }

    pub fn enable(&self, executables: &[File]) -> Result<()> {
        ensure!(executables.len() <= MAX_EXECUTABLES, "the limit is {MAX_EXECUTABLES} executables");
        let mut request = Enable { count: executables.len() as u32, ..Enable::zeroed() };
        for (slot, file) in request.descriptors.iter_mut().zip(executables) {
            *slot = file.as_raw_fd();
        }
        self.request::<ENABLE, _>(&mut request).map_err(|errno| {
            let cause = match errno {
                Errno::BUSY => "a live patch or a kprobe has x64_sys_call",
                Errno::NOENT => "this kernel cannot trace x64_sys_call",
                _ => "see dmesg",
            };
            anyhow::Error::new(errno).context(format!("cannot hook system calls: {cause}"))
        })
    }

    /// The first process whose id is at least `id`.
    pub fn report(&self, id: u32) -> Result<Option<Report>> {
        let mut report = Report { id, ..Report::zeroed() };
        match self.request::<REPORT, _>(&mut report) {
            Err(Errno::SRCH) => Ok(None),
            result => result.map(|()| Some(report)).context("the module does not answer"),
        }
    }

    pub fn forget(&self, id: u32) -> Result<()> {
        self.request::<FORGET, _>(&mut u64::from(id)).context("the module does not answer")
    }
}

impl Runtime for Control {
    fn page(&self, id: u32, address: u64) -> Result<Box<Page>, Unreadable> {
        let mut request = Read { id: id.into(), address, ..Read::zeroed() };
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
}
