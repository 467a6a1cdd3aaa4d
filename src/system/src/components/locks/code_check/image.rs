// SPDX-License-Identifier: MIT
//! The running kernel's code, as `/proc/kcore` shows it after all its patching.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use libbpf_rs::HasSize;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};

use crate::machine::Sysroot;
use crate::machine::kallsyms::Symbols;
use crate::trace::btf;

const MAX_INSTRUCTION_BYTES: usize = 15;
/// The size of the kernel's `struct jump_entry`: the offsets to a branch, its target and its key.
const JUMP_ENTRY_BYTES: usize = 16;
/// The flag of a `struct bug_entry` whose trap returns.
const BUGFLAG_WARNING: u8 = 1;

/// What has to be known of the kernel's structures.
pub struct Layout {
    /// The offset and name of each field of `struct task_struct`.
    pub task_fields: Vec<(i64, String)>,
    /// The size of `struct bug_entry`, and the offset of its flags.
    pub bug_entry: Option<(usize, usize)>,
}

impl Layout {
    fn read(root: &Sysroot) -> Option<Self> {
        let btf = btf::read(root)?;
        let fields = btf::members(&btf, *btf::structure(&btf, "task_struct")?).into_iter();
        let bug_entry = btf::structure(&btf, "bug_entry")
            .and_then(|entry| Some((entry.size(), btf::member(&btf, *entry, "flags")?.0 as usize)));
        let task_fields = fields.map(|(name, offset, _)| (offset.into(), name.into())).collect();
        Some(Self { task_fields, bug_entry })
    }
}

pub struct Image {
    file: File,
    /// The addresses of each segment, and its offset in the file.
    segments: Vec<(Range<u64>, u64)>,
    layout: Layout,
    /// The offset of the per-CPU variable that holds `current`.
    current: u64,
    /// The target of each static branch, which the kernel can switch at any time. It is `None` for
    /// the branch of a tracepoint.
    static_branches: HashMap<u64, Option<u64>>,
    /// The traps of `BUG()`, after which nothing runs.
    fatal_traps: HashSet<u64>,
}

/// Reads a 32-bit offset that is relative to its own `address`.
fn relative(address: u64, bytes: &[u8]) -> u64 {
    address.wrapping_add_signed(bytemuck::pod_read_unaligned::<i32>(&bytes[..4]).into())
}

impl Image {
    pub fn read(root: &Sysroot, symbols: &Symbols) -> Result<Self> {
        let file = File::open(root.path("proc/kcore")).context("cannot read /proc/kcore")?;
        Self::new(file, symbols, Layout::read(root).context("the kernel has no BTF")?)
    }

    /// `file` is an ELF file whose segments are the kernel's memory.
    pub(super) fn new(file: File, symbols: &Symbols, layout: Layout) -> Result<Self> {
        let cache = ReadCache::new(file.try_clone()?);
        let header = FileHeader64::<Endianness>::parse(&cache)?;
        let order = header.endian()?;
        let loaded = header.program_headers(order, &cache)?.iter();
        let segments = loaded.filter(|it| it.p_type(order) == PT_LOAD).map(|it| {
            let start = it.p_vaddr(order);
            (start..start.saturating_add(it.p_filesz(order)), it.p_offset(order))
        });
        let mut image = Self {
            file,
            segments: segments.collect(),
            layout,
            current: 0,
            static_branches: HashMap::new(),
            fatal_traps: HashSet::new(),
        };
        image.current = image.find_current(symbols).context("cannot tell how it reads current")?;
        image.static_branches = image.read_static_branches(symbols)?;
        image.fatal_traps = image.read_fatal_traps(symbols)?;
        Ok(image)
    }

    /// Reads up to `length` bytes, and fewer at the end of a segment.
    fn bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let segment = self.segments.iter().find(|(addresses, _)| addresses.contains(&address));
        let (addresses, offset) = segment.context("the kernel's memory cannot be read there")?;
        let mut bytes = vec![0; length.min((addresses.end - address) as usize)];
        self.file.read_exact_at(&mut bytes, offset + (address - addresses.start))?;
        Ok(bytes)
    }

    pub(super) fn instruction(&self, address: u64) -> Option<Instruction> {
        let bytes = self.bytes(address, MAX_INSTRUCTION_BYTES).ok()?;
        Some(Decoder::with_ip(64, &bytes, address, DecoderOptions::NONE).decode())
            .filter(|instruction| !instruction.is_invalid())
    }

    /// Returns the instructions that lie in `code`, without regard to their branches.
    pub(super) fn instructions(&self, code: Range<u64>) -> impl Iterator<Item = Instruction> {
        std::iter::successors(self.instruction(code.start), |last| self.instruction(last.next_ip()))
            .take_while(move |instruction| instruction.ip() < code.end)
    }

    /// The variable has had several names and places, but `gettid` has always begun by reading it.
    fn find_current(&self, symbols: &Symbols) -> Option<u64> {
        let mut gettid =
            self.instructions(symbols.named("__x64_sys_gettid").pop()?.addresses.clone());
        let read = gettid.find(|instruction| instruction.segment_prefix() == Register::GS)?;
        Some(read.memory_displacement64())
    }

    /// Returns the address and the bytes of a table that the linker has gathered.
    fn table(&self, symbols: &Symbols, name: &str) -> Result<(u64, Vec<u8>)> {
        let ends = ["start", "stop"].map(|end| symbols.address_of(&format!("__{end}___{name}")));
        let (start, stop) =
            ends[0].zip(ends[1]).with_context(|| format!("cannot find its {name}"))?;
        Ok((start, self.bytes(start, (stop - start) as usize)?))
    }

    fn read_static_branches(&self, symbols: &Symbols) -> Result<HashMap<u64, Option<u64>>> {
        let (start, bytes) = self.table(symbols, "jump_table")?;
        let addresses = (start..).step_by(JUMP_ENTRY_BYTES);
        let branch = |(address, entry): (u64, &[u8])| {
            // The low bits of the key's offset are flags.
            let key = relative(address + 8, &entry[8..]) & !3;
            let is_tracepoint =
                symbols.all_containing(key).any(|it| it.name().starts_with("__tracepoint_"));
            (relative(address, entry), (!is_tracepoint).then(|| relative(address + 4, &entry[4..])))
        };
        Ok(addresses.zip(bytes.chunks_exact(JUMP_ENTRY_BYTES)).map(branch).collect())
    }

    fn read_fatal_traps(&self, symbols: &Symbols) -> Result<HashSet<u64>> {
        let Some((size, flags)) = self.layout.bug_entry else { return Ok(HashSet::new()) };
        let (start, bytes) = self.table(symbols, "bug_table")?;
        let entries = (start..).step_by(size).zip(bytes.chunks_exact(size));
        let fatal = entries.filter(|(_, entry)| entry[flags] & BUGFLAG_WARNING == 0);
        Ok(fatal.map(|(address, entry)| relative(address, entry)).collect())
    }

    /// Whether the instruction's operand is the variable that holds `current`.
    pub(super) fn names_current(&self, instruction: &Instruction) -> bool {
        instruction.segment_prefix() == Register::GS
            && matches!(instruction.memory_base(), Register::None | Register::RIP)
            && instruction.memory_displacement64() == self.current
    }

    pub(super) fn static_branch(&self, address: u64) -> Option<Option<u64>> {
        self.static_branches.get(&address).copied()
    }

    pub(super) fn is_fatal_trap(&self, address: u64) -> bool {
        self.fatal_traps.contains(&address)
    }

    /// Returns the name of the last field of a task that begins by `offset`, and whether it begins
    /// just there.
    pub(super) fn task_field(&self, offset: i64) -> (&str, bool) {
        let before = self.layout.task_fields.iter().filter(|(start, _)| *start <= offset);
        before
            .max_by_key(|(start, _)| start)
            .map_or(("?", false), |(start, it)| (it, *start == offset))
    }
}
