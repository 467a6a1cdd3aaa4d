// SPDX-License-Identifier: MIT
//! Maps another program's executable into this process, so that its exported functions can be
//! called. `dlopen` refuses executables, and would start their libraries.
//!
//! Nothing of the program is initialised, and its imports go to this process's libraries or nowhere.
//! Only functions that need no more than that can be called.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::elf::{R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE};
use object::{
    Architecture, Object, ObjectKind, ObjectSegment, ObjectSymbol, ObjectSymbolTable, Relocation,
    RelocationFlags, RelocationTarget,
};
use rustix::mm::MprotectFlags;

use super::user_mode::Mapping;

const MAX_BYTES: u64 = 256 << 20;

pub struct Executable {
    memory: Mapping,
    /// The offset of each exported symbol.
    exports: HashMap<String, u64>,
}

impl Executable {
    pub fn load(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path)?;
        let file = object::File::parse(&*bytes)?;
        ensure!(
            (file.architecture(), file.kind()) == (Architecture::X86_64, ObjectKind::Dynamic),
            "it is no position-independent x86-64 program"
        );
        let ends = file.segments().map(|it| it.address().saturating_add(it.size()));
        let size = ends.max().filter(|&size| size <= MAX_BYTES).context("it is too large")?;
        let writable = MprotectFlags::READ | MprotectFlags::WRITE;
        let mut memory = Mapping::new(&vec![0; size as usize], writable)?;

        for segment in file.segments() {
            memory.write(segment.address(), segment.data()?)?;
        }
        for (offset, relocation) in file.dynamic_relocations().into_iter().flatten() {
            if let Some(value) = relocated(&file, &relocation, memory.address()) {
                memory.write(offset, &value.to_le_bytes())?;
            }
        }
        for segment in file.segments() {
            if segment.permissions().executable() {
                memory.make_executable(segment.address(), segment.size())?;
            }
        }
        let exports = file.dynamic_symbols().filter(|it| it.is_definition());
        let exports = exports.filter_map(|it| Some((it.name().ok()?.into(), it.address())));
        Ok(Self { memory, exports: exports.collect() })
    }

    /// Returns an exported function, which lasts as long as `self`.
    ///
    /// # Safety
    /// `F` must be a pointer to a function of its type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        let offset = self.exports.get(name).with_context(|| format!("it exports no {name}"))?;
        // SAFETY: passed on to the caller.
        Ok(unsafe { std::mem::transmute_copy(&self.memory.address().wrapping_add(*offset)) })
    }
}

/// Returns the address that a relocation stands for, or `None` if it is of another kind.
fn relocated(file: &object::File, relocation: &Relocation, base: u64) -> Option<u64> {
    let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
    let address = match (r_type, relocation.target()) {
        (R_X86_64_RELATIVE, _) => base,
        (R_X86_64_64 | R_X86_64_GLOB_DAT | R_X86_64_JUMP_SLOT, RelocationTarget::Symbol(index)) => {
            let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
            if symbol.is_definition() {
                base.wrapping_add(symbol.address())
            } else {
                let name = CString::new(symbol.name_bytes().ok()?).ok()?;
                // SAFETY: it only reads the name.
                unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) as u64 }
            }
        }
        _ => return None,
    };
    Some(address.wrapping_add_signed(relocation.addend()))
}
