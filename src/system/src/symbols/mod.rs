// SPDX-License-Identifier: MIT
//! Unwinds and names the stacks of other processes, from outside them.
//!
//! An [`address_space`] says which [`binary`] lies at an address. [`unwind`] turns a copy of a
//! stack into frames, with names from symbol tables. [`source`] adds files, lines and inlined
//! functions, which is slow, to the few stacks that are kept. A file that is missing or damaged
//! costs only names.

pub mod address_space;
pub mod binary;
mod calls;
mod debug_files;
pub mod demangle;
mod elf;
mod hotspot;
mod perf_map;
pub mod source;
mod table;
pub mod unwind;
