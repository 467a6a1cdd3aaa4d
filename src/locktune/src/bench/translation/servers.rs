// SPDX-License-Identifier: MIT
//! The functions with which the installed redis-server and nginx parse a request and write its
//! reply.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

use anyhow::{Context, Result};

use super::executable::Executable;

/// One of redis's strings.
type Sds = *mut c_char;

pub struct Redis {
    pub split_arguments: unsafe extern "C" fn(*const c_char, *mut c_int) -> *mut Sds,
    pub free_arguments: unsafe extern "C" fn(*mut Sds, c_int),
    pub hash_command: unsafe extern "C" fn(Sds) -> u64,
    pub hash_key: unsafe extern "C" fn(Sds) -> u64,
    pub new_string: unsafe extern "C" fn(*const u8, usize) -> Sds,
    pub append_formatted: unsafe extern "C" fn(Sds, *const c_char, ...) -> Sds,
    pub free_string: unsafe extern "C" fn(Sds),
    _code: Executable,
}

/// The start of nginx's `ngx_buf_t`, which is all that its parsers use.
#[repr(C)]
pub struct Buffer {
    pub position: *const c_char,
    pub last: *const c_char,
}

pub struct Nginx {
    pub parse_request_line: unsafe extern "C" fn(*mut c_void, *mut Buffer) -> isize,
    pub parse_header_line: unsafe extern "C" fn(*mut c_void, *mut Buffer, usize) -> isize,
    pub format: unsafe extern "C" fn(*mut u8, *const c_char, ...) -> *mut u8,
    pub format_time: unsafe extern "C" fn(*mut u8, i64) -> *mut u8,
    _code: Executable,
}

fn find(name: &str) -> Result<Executable> {
    Executable::load(&which::which(name).ok().context("it is not on the PATH")?)
}

impl Redis {
    pub fn load() -> Result<Self> {
        let code = find("redis-server")?;
        // SAFETY: these are the functions' types. If a release changes one, its sample traps.
        unsafe {
            Ok(Self {
                split_arguments: code.function("sdssplitargs")?,
                free_arguments: code.function("sdsfreesplitres")?,
                hash_command: code.function("dictSdsCaseHash")?,
                hash_key: code.function("dictSdsHash")?,
                new_string: code.function("sdsnewlen")?,
                append_formatted: code.function("sdscatfmt")?,
                free_string: code.function("sdsfree")?,
                _code: code,
            })
        }
    }
}

impl Nginx {
    pub fn load() -> Result<Self> {
        let code = find("nginx")?;
        // SAFETY: as for redis.
        unsafe {
            Ok(Self {
                parse_request_line: code.function("ngx_http_parse_request_line")?,
                parse_header_line: code.function("ngx_http_parse_header_line")?,
                format: code.function("ngx_sprintf")?,
                format_time: code.function("ngx_http_time")?,
                _code: code,
            })
        }
    }
}
