// SPDX-License-Identifier: MIT
//! Unwinds and names the Java frames of a HotSpot JVM, which needs no option or agent for it.
//!
//! Without them, a thread that waits for a `ReentrantLock` could not be told from an idle one. A
//! method that the compiler has inlined is shown as the one that it was inlined into.

mod layout;

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::time::{Duration, Instant};

use self::layout::{Layout, Memory};

/// The file name of the JVM's library.
pub const LIBRARY: &str = "libjvm.so";
/// How long an address is taken to hold the same code. The JVM frees code and reuses its place.
const CACHE_LIFE: Duration = Duration::from_secs(1);
const MAX_HEAPS: u32 = 4;
const FREE_SEGMENT: u8 = 0xff;
const MAX_NAME_BYTES: u16 = 200;
const WORD: u64 = 8;

/// The registers that an unwinder follows.
#[derive(Clone, Copy)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

/// A part of the JVM's code cache. Its segment map leads from any segment back to its block's first.
struct Heap {
    addresses: Range<u64>,
    segment_map: u64,
    segment_shift: u32,
}

#[derive(Clone, Copy)]
enum Code {
    Interpreter,
    /// A compiled method, or one of the JVM's stubs, whose frames have a fixed size.
    Compiled {
        frame_bytes: u64,
        method: Option<u64>,
    },
}

pub struct Jvm {
    memory: Memory,
    layout: Layout,
    heaps: Vec<Heap>,
    known: HashMap<u64, Option<Code>>,
    known_since: Instant,
}

impl Jvm {
    /// `memory` is the process's `/proc/PID/mem`, and `symbol` gives the address of a symbol of
    /// [`LIBRARY`] in it.
    pub fn attach(memory: File, symbol: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let memory = Memory(memory);
        let layout = Layout::read(&memory, |name| memory.read(symbol(name)?))?;
        let array = memory.pointer(layout.heaps, 0)?;
        let count: u32 = memory.read(array.checked_add(layout.array_length)?)?;
        let heap = |index| {
            let heap = memory
                .pointer(memory.pointer(array, layout.array_data)?, u64::from(index) * WORD)?;
            Some(Heap {
                addresses: memory.pointer(heap, layout.heap_start)?
                    ..memory.pointer(heap, layout.heap_end)?,
                segment_map: memory.pointer(heap, layout.heap_segment_map)?,
                segment_shift: memory
                    .read(heap.checked_add(layout.heap_segment_shift)?)
                    .filter(|&it| it < 16)?,
            })
        };
        let heaps = (0..count.min(MAX_HEAPS)).map(heap).collect::<Option<_>>()?;
        Some(Self { memory, layout, heaps, known: HashMap::new(), known_since: Instant::now() })
    }

    /// Whether `address` is in code that the JVM has generated.
    pub fn owns(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    fn look_up(&self, address: u64) -> Option<Code> {
        let Self { memory, layout, .. } = self;
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let mut segment = (address - heap.addresses.start) >> heap.segment_shift;
        loop {
            match memory.read::<u8>(heap.segment_map.checked_add(segment)?)? {
                0 => break,
                FREE_SEGMENT => return None,
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        let blob = (heap.addresses.start + (segment << heap.segment_shift))
            .checked_add(layout.block_header_size)?;
        let name = memory.text(memory.pointer(blob, layout.blob_name)?, 32)?;
        if name == "Interpreter" {
            return Some(Code::Interpreter);
        }
        let words: i32 = memory.read(blob.checked_add(layout.blob_frame_size)?)?;
        let method = name.ends_with("nmethod").then(|| memory.pointer(blob, layout.blob_method));
        Some(Code::Compiled {
            frame_bytes: u64::try_from(words).unwrap_or(0) * WORD,
            method: method.flatten(),
        })
    }

    /// Steps over the frame that `at` describes, whose code the JVM [owns](Self::owns). `stack`
    /// reads a word of the thread's stack. Returns the frame's method, and its caller's registers.
    pub fn step(
        &mut self,
        at: Registers,
        stack: impl Fn(u64) -> Option<u64>,
    ) -> (Option<u64>, Option<Registers>) {
        if self.known_since.elapsed() > CACHE_LIFE {
            (self.known, self.known_since) = (HashMap::new(), Instant::now());
        }
        let code = self.known.get(&at.ip).copied().unwrap_or_else(|| self.look_up(at.ip));
        self.known.insert(at.ip, code);

        // Every frame ends with its caller's frame pointer and its return address.
        let below = |end: u64, sp| {
            Some(Registers {
                ip: stack(end.checked_sub(WORD)?)?,
                bp: stack(end.checked_sub(2 * WORD)?)?,
                sp,
            })
        };
        let (local, end_by_pointer) =
            (|slot| stack(at.bp.checked_sub(slot * WORD)?), at.bp.wrapping_add(2 * WORD));
        match code {
            // The interpreter keeps its caller's stack pointer in one slot, and the method in another.
            Some(Code::Interpreter) => {
                (local(3), local(1).and_then(|sp| below(end_by_pointer, sp)))
            }
            Some(Code::Compiled { frame_bytes: 0, method }) => {
                (method, below(end_by_pointer, end_by_pointer))
            }
            Some(Code::Compiled { frame_bytes, method }) => {
                let end = at.sp.wrapping_add(frame_bytes);
                (method, below(end, end))
            }
            None => (None, None),
        }
    }

    /// Returns the name of a method that [`Self::step`] found, as in `java.lang.Thread.run`.
    pub fn method_name(&self, method: u64) -> Option<String> {
        let Self { memory, layout, .. } = self;
        let text = |symbol: u64| {
            let length: u16 = memory.read(symbol.checked_add(layout.symbol_length)?)?;
            memory.text(symbol.checked_add(layout.symbol_text)?, length.min(MAX_NAME_BYTES).into())
        };
        let constants = memory.pointer(method, layout.method_constants)?;
        let pool = memory.pointer(constants, layout.constants_pool)?;
        let index: u16 = memory.read(constants.checked_add(layout.constants_name_index)?)?;
        let name =
            text(memory.pointer(pool, layout.pool_size.checked_add(u64::from(index) * WORD)?)?)?;
        let class =
            text(memory.pointer(memory.pointer(pool, layout.pool_class)?, layout.class_name)?)?;
        // The class of a lambda has its address in its name, which differs from run to run.
        let class = class
            .split_once("$$Lambda")
            .map_or(class.clone(), |(outer, _)| format!("{outer}$$Lambda"));
        Some(format!("{}.{name}", class.replace('/', ".")))
    }
}
