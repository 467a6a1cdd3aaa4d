// SPDX-License-Identifier: MIT
//! Where a HotSpot JVM keeps things. It publishes the offsets of its own structures, in the tables
//! that its debuggers use, so no version has to be known in advance.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytemuck::Pod;
use locktune_core::format::from_field;

/// More rows than any version's tables have.
const MAX_ROWS: u64 = 4096;
/// The types whose fields are needed.
const TYPES: [&str; 14] = [
    "CodeCache",
    "CodeHeap",
    "VirtualSpace",
    "GrowableArrayBase",
    "GenericGrowableArray",
    "GrowableArray<int>",
    "CodeBlob",
    "CompiledMethod",
    "nmethod",
    "Method",
    "ConstMethod",
    "ConstantPool",
    "Klass",
    "Symbol",
];

/// A process's memory. The process keeps running, so anything that is read may be stale.
pub struct Memory(pub File);

impl Memory {
    pub fn read<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.0.read_exact_at(bytemuck::bytes_of_mut(&mut value), address).ok().map(|()| value)
    }

    /// Reads the pointer at `offset` in an object, unless it is null.
    pub fn pointer(&self, object: u64, offset: u64) -> Option<u64> {
        self.read(object.checked_add(offset)?).filter(|&pointer| pointer != 0)
    }

    /// Reads up to `most` bytes of text, or up to a NUL.
    pub fn text(&self, address: u64, most: usize) -> Option<String> {
        let mut bytes = vec![0; most];
        self.0.read_at(&mut bytes, address).ok().map(|_| from_field(&bytes))
    }
}

/// The offsets of fields and the sizes of types, in bytes.
pub struct Layout {
    /// The address of the pointer to the array of code heaps.
    pub heaps: u64,
    pub array_length: u64,
    pub array_data: u64,
    pub heap_start: u64,
    pub heap_end: u64,
    pub heap_segment_map: u64,
    pub heap_segment_shift: u64,
    pub block_header_size: u64,
    pub blob_name: u64,
    pub blob_frame_size: u64,
    pub blob_method: u64,
    pub method_constants: u64,
    pub constants_pool: u64,
    pub constants_name_index: u64,
    pub pool_size: u64,
    pub pool_class: u64,
    pub class_name: u64,
    pub symbol_length: u64,
    pub symbol_text: u64,
}

/// Returns the address of each row of one of the tables, with the row's type.
fn rows(
    memory: &Memory,
    table: u64,
    stride: u64,
    type_name: u64,
) -> impl Iterator<Item = (u64, String)> {
    (0..MAX_ROWS).map_while(move |index| {
        let row = table.checked_add(index.checked_mul(stride)?)?;
        Some((row, memory.text(memory.pointer(row, type_name)?, 64)?))
    })
}

impl Layout {
    /// `variable` gives the value of one of the JVM's exported variables.
    pub fn read(memory: &Memory, variable: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let of_fields = |name| variable(&format!("gHotSpotVMStructEntry{name}"));
        let [stride, type_name, field_name, offset, address] =
            ["ArrayStride", "TypeNameOffset", "FieldNameOffset", "OffsetOffset", "AddressOffset"]
                .map(of_fields);
        let mut fields = HashMap::new();
        for (row, owner) in rows(memory, variable("gHotSpotVMStructs")?, stride?, type_name?) {
            if TYPES.contains(&&*owner) {
                // A static field has an address, and any other has an offset.
                let place: u64 =
                    memory.pointer(row, address?).or(memory.read(row.checked_add(offset?)?))?;
                let name = memory.text(memory.pointer(row, field_name?)?, 64)?;
                fields.insert(format!("{owner}::{name}"), place);
            }
        }
        let of_types = |name| variable(&format!("gHotSpotVMTypeEntry{name}"));
        let [stride, type_name, size] =
            ["ArrayStride", "TypeNameOffset", "SizeOffset"].map(of_types);
        let types = Vec::from_iter(rows(memory, variable("gHotSpotVMTypes")?, stride?, type_name?));
        let size = |name| memory.pointer(types.iter().find(|(_, it)| it == name)?.0, size?);

        let field = |name: &str| fields.get(name).copied();
        let within = |outer, inner| field(outer)?.checked_add(field(inner)?);
        Some(Self {
            heaps: field("CodeCache::_heaps")?,
            array_length: field("GrowableArrayBase::_len")
                .or(field("GenericGrowableArray::_len"))?,
            array_data: field("GrowableArray<int>::_data")?,
            heap_start: within("CodeHeap::_memory", "VirtualSpace::_low")?,
            heap_end: within("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
            heap_segment_map: within("CodeHeap::_segmap", "VirtualSpace::_low")?,
            heap_segment_shift: field("CodeHeap::_log2_segment_size")?,
            block_header_size: size("HeapBlock")?,
            blob_name: field("CodeBlob::_name")?,
            blob_frame_size: field("CodeBlob::_frame_size")?,
            blob_method: field("CompiledMethod::_method").or(field("nmethod::_method"))?,
            method_constants: field("Method::_constMethod")?,
            constants_pool: field("ConstMethod::_constants")?,
            constants_name_index: field("ConstMethod::_name_index")?,
            pool_size: size("ConstantPool")?,
            pool_class: field("ConstantPool::_pool_holder")?,
            class_name: field("Klass::_name")?,
            symbol_length: field("Symbol::_length")?,
            symbol_text: field("Symbol::_body")?,
        })
    }
}
