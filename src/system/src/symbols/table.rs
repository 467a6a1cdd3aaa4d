// SPDX-License-Identifier: MIT
//! The functions and variables of one ELF file, by address.

use std::ffi::CStr;
use std::sync::Arc;

use object::elf::{SHN_UNDEF, STB_LOCAL, STT_FUNC, STT_GNU_IFUNC, STT_OBJECT};
use object::read::elf::Sym;

use super::elf::{self, Elf};

/// A function or a variable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Symbol<'a> {
    /// The name as the file spells it.
    pub name: &'a str,
    pub address: u64,
    pub size: u64,
}

struct Entry {
    address: u64,
    size: u32,
    name_offset: u32,
}

/// A file's full symbol table, or its dynamic one if it is stripped.
#[derive(Default)]
pub struct Table {
    /// The symbols by address. Of several names for one address, the best is last.
    entries: Vec<Entry>,
    names: Arc<[u8]>,
    /// Whether it is the full table.
    pub is_full: bool,
}

pub(super) fn name_at(names: &[u8], offset: u32) -> Option<&str> {
    let name = CStr::from_bytes_until_nul(names.get(offset as usize..)?).ok()?;
    name.to_str().ok().filter(|name| !name.is_empty())
}

impl Table {
    pub fn read(elf: &Elf) -> Self {
        let (full, endian) = (elf.elf_symbol_table(), elf.endian());
        let is_full = !full.is_empty();
        let (table, names) =
            if is_full { (full, ".strtab") } else { (elf.elf_dynamic_symbol_table(), ".dynstr") };
        let names = elf::section(elf, names).unwrap_or_default();

        let mut symbols: Vec<_> = (table.iter())
            .filter(|symbol| matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_OBJECT))
            .filter(|symbol| symbol.st_shndx(endian) != SHN_UNDEF && symbol.st_size(endian) > 0)
            .collect();
        // The name that a program calls is public, and has the fewest underscores and letters.
        symbols.sort_by_cached_key(|symbol| {
            let name = name_at(&names, symbol.st_name(endian)).unwrap_or_default();
            let name = name.split('@').next().unwrap_or(name);
            let underscores = name.len() - name.trim_start_matches('_').len();
            let oddness = (symbol.st_bind() == STB_LOCAL, underscores, name.len());
            (symbol.st_value(endian), std::cmp::Reverse(oddness))
        });
        let entries = symbols.into_iter().map(|symbol| Entry {
            address: symbol.st_value(endian),
            size: symbol.st_size(endian).try_into().unwrap_or(u32::MAX),
            name_offset: symbol.st_name(endian),
        });
        Self { entries: entries.collect(), names, is_full }
    }

    /// Returns the address of the symbol called `name`. It looks at every symbol.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let is_it = |entry: &&Entry| {
            name_at(&self.names, entry.name_offset).and_then(|it| it.split('@').next())
                == Some(name)
        };
        self.entries.iter().find(is_it).map(|entry| entry.address)
    }

    /// Returns each name of the symbol that covers `address`, the best first.
    pub fn covering(&self, address: u64) -> impl Iterator<Item = Symbol<'_>> {
        let up_to = &self.entries[..self.entries.partition_point(|it| it.address <= address)];
        let start = up_to.last().map(|entry| entry.address);
        let aliases = up_to.iter().rev().take_while(move |entry| Some(entry.address) == start);
        aliases.filter(move |entry| address - entry.address < entry.size.into()).filter_map(
            |entry| {
                let name = name_at(&self.names, entry.name_offset)?;
                Some(Symbol { name, address: entry.address, size: entry.size.into() })
            },
        )
    }
}
