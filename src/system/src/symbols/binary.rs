// SPDX-License-Identifier: MIT
//! One executable or library: its symbols, its unwind tables and its debug file.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use framehop::x86_64::UnwinderX86_64;
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use locktune_core::{primitives, stack};
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::{ProgramHeader, Sym};
use object::{Object, ObjectSection, RelocationTarget};

use super::debug_files;
use super::elf::{self, Elf};
pub use super::table::Symbol;
use super::table::{Table, name_at};

const PAGE: u64 = 4096;

/// A segment of code, by its place in the file and its address as linked.
struct Code {
    offsets: Range<u64>,
    address: u64,
}

/// An executable or a library that a watched process has mapped. Addresses are as it was linked.
pub struct Binary {
    pub identity: stack::Binary,
    pub is_library: bool,
    /// The sections that it has, of those that mark a blind spot.
    pub marks: Vec<&'static str>,
    pub(super) file: File,
    pub(super) debug_file: Option<File>,
    pub(super) symbols: Table,
    pub(super) unwinder: UnwinderX86_64<Arc<[u8]>>,
    /// The symbol that the loader fills each slot of the global offset table with.
    pub(super) imports: HashMap<u64, Box<str>>,
    code: Vec<Code>,
    /// The address just past its last variable.
    end: u64,
}

fn unwinder(elf: &Elf, end: u64) -> UnwinderX86_64<Arc<[u8]>> {
    let addresses = |name| {
        let section = elf.section_by_name(name)?;
        Some(section.address()..section.address().checked_add(section.size())?)
    };
    let eh_frame = elf::section(elf, ".eh_frame");
    let sections = ExplicitModuleSectionInfo {
        text_svma: addresses(".text"),
        got_svma: addresses(".got"),
        eh_frame_svma: addresses(".eh_frame"),
        eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
        eh_frame_hdr: elf::section(elf, ".eh_frame_hdr"),
        debug_frame: eh_frame.is_none().then(|| elf::section(elf, ".debug_frame")).flatten(),
        eh_frame,
        ..Default::default()
    };
    let mut unwinder = UnwinderX86_64::new();
    unwinder.add_module(Module::new(String::new(), 0..end, 0, sections));
    unwinder
}

fn imports(elf: &Elf) -> HashMap<u64, Box<str>> {
    let names = elf::section(elf, ".dynstr").unwrap_or_default();
    let named = |(slot, relocation): (u64, object::Relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = elf.elf_dynamic_symbol_table().symbol(index).ok()?;
        let is_function = symbol.st_type() != object::elf::STT_OBJECT;
        Some((slot, name_at(&names, symbol.st_name(elf.endian())).filter(|_| is_function)?.into()))
    };
    elf.dynamic_relocations().into_iter().flatten().filter_map(named).collect()
}

impl Binary {
    /// Reads `file`, which its process has at `path`. Its debug file is looked for below `roots`.
    /// `name_for` chooses its name in frames from its file name and its build id.
    pub fn read(
        file: File,
        path: &Path,
        roots: &[PathBuf],
        name_for: impl FnOnce(&str, Option<&str>) -> String,
    ) -> Option<Self> {
        let file_name = path.file_name()?.to_string_lossy();
        elf::with(&file.try_clone().ok()?, |elf| {
            let endian = elf.endian();
            let loaded = elf.elf_program_headers().iter().filter(|it| it.p_type(endian) == PT_LOAD);
            let end =
                loaded.clone().map(|it| it.p_vaddr(endian).saturating_add(it.p_memsz(endian)));
            let code = loaded.filter(|it| it.p_flags(endian).contains(PF_X)).map(|segment| {
                let (offset, size) = segment.file_range(endian);
                Code {
                    offsets: offset..offset.saturating_add(size),
                    address: segment.p_vaddr(endian),
                }
            });
            let end = end.max()?;

            let debug_file = debug_files::installed(roots, path, elf);
            let full = |debug: &File| {
                elf::with(debug, |elf| Some(Table::read(elf)).filter(|it| it.is_full))
            };
            let marks = primitives::blind_spots().iter().filter_map(|spot| spot.section.as_deref());
            let build_id = elf::build_id(elf);
            Some(Self {
                is_library: stack::is_library(&file_name),
                identity: stack::Binary {
                    name: name_for(&file_name, build_id.as_deref()),
                    path: path.to_string_lossy().into(),
                    build_id,
                },
                marks: marks.filter(|name| elf.section_by_name(name).is_some()).collect(),
                symbols: debug_file.as_ref().and_then(full).unwrap_or_else(|| Table::read(elf)),
                unwinder: unwinder(elf, end),
                imports: imports(elf),
                code: code.collect(),
                end,
                file,
                debug_file,
            })
        })
    }

    /// Returns the binary's name if its frames carry that, as a library's do.
    pub fn library(&self) -> Option<&str> {
        self.is_library.then_some(&self.identity.name)
    }

    /// Returns what to subtract from the addresses of a process that has mapped the code at
    /// `offset` to `start`.
    pub(super) fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let has_page =
            |code: &&Code| (code.offsets.start / PAGE * PAGE..code.offsets.end).contains(&offset);
        let code = self.code.iter().find(has_page)?;
        Some(start.wrapping_sub(offset).wrapping_add(code.offsets.start).wrapping_sub(code.address))
    }

    pub(super) fn covers(&self, address: u64) -> bool {
        address < self.end
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbols.covering(address).next()
    }

    /// Returns the machine code at `address`.
    pub(super) fn code<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let offset = self.code.iter().find_map(|code| {
            let offset = address.checked_sub(code.address)?.checked_add(code.offsets.start)?;
            code.offsets.contains(&offset).then_some(offset)
        })?;
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}
