// SPDX-License-Identifier: MIT
//! Resolves perf event names with the system's libpfm4. The library is loaded at run time, so that
//! locktune can start without it, and knows every CPU that the distribution does.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};
use libloading::Library;
use perf_event::events::Event;
use perf_event_open_sys::bindings::perf_event_attr as Attributes;

const USER_MODE: c_int = 0x08;
const OS_PERF_EVENT: c_int = 1;

#[repr(C)]
struct EncodeRequest {
    attributes: *mut Attributes,
    full_name: *mut *mut c_char,
    size: usize,
    index: c_int,
    cpu: c_int,
    flags: c_int,
    padding: c_int,
}

type Encode = unsafe extern "C" fn(*const c_char, c_int, c_int, *mut EncodeRequest) -> c_int;

/// An event as `perf_event_open` takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub kind: u32,
    pub config: u64,
}

impl Event for Encoding {
    fn update_attrs(self, attributes: &mut Attributes) {
        attributes.type_ = self.kind;
        attributes.config = self.config;
    }
}

fn load() -> Result<Encode, libloading::Error> {
    // SAFETY: these are the signatures in pfmlib.h, and the library is never unloaded. If it fails
    // to initialise, every later call returns an error.
    unsafe {
        let library = Box::leak(Box::new(Library::new("libpfm.so.4")?));
        library.get::<unsafe extern "C" fn() -> c_int>(b"pfm_initialize")?();
        Ok(*library.get::<Encode>(b"pfm_get_os_event_encoding")?)
    }
}

pub fn resolve(name: &CStr) -> Result<Encoding> {
    static ENCODE: OnceLock<Result<Encode, libloading::Error>> = OnceLock::new();
    let encode = ENCODE.get_or_init(load).as_ref().map_err(|error| anyhow!("{error}"))?;

    let mut attributes = Attributes::default();
    attributes.size = size_of::<Attributes>() as u32;
    let mut request = EncodeRequest {
        attributes: &raw mut attributes,
        full_name: std::ptr::null_mut(),
        size: size_of::<EncodeRequest>(),
        index: 0,
        cpu: 0,
        flags: 0,
        padding: 0,
    };
    // SAFETY: both structures state their sizes and outlive the call.
    let status = unsafe { encode(name.as_ptr(), USER_MODE, OS_PERF_EVENT, &raw mut request) };
    ensure!(status == 0, "libpfm4 cannot encode {name:?} (error {status})");
    Ok(Encoding { kind: attributes.type_, config: attributes.config })
}
