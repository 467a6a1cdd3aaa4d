// SPDX-License-Identifier: MIT
//! Turns a copy of a thread's stack into frames. It follows each binary's unwind tables, so the
//! program needs no frame pointers. Code without tables does, unless it is a JVM's.

use std::collections::HashMap;
use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder as _};
use locktune_core::stack;

use super::address_space::{AddressSpace, Binaries};
use super::binary::Binary;
use super::calls::{self, Callee};
use super::demangle::demangle;
use super::elf;
use super::hotspot::Registers;

const MAX_FRAMES: usize = 96;

/// A thread's registers, and the memory from its stack pointer upwards.
pub struct Snapshot<'a> {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    pub stack: &'a [u8],
}

/// One frame of a user stack, before it has a name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    /// The address of the frame's next instruction.
    Code(u64),
    /// The address of the JVM's description of a method.
    JavaMethod(u64),
}

/// One frame of a user stack.
#[derive(Clone)]
pub struct Frame {
    /// The frame's text as far as the symbol table gives it, without a line.
    pub text: Arc<str>,
    /// The binary, and an address within the frame's current instruction.
    pub(super) code: Option<(Arc<Binary>, u64)>,
}

impl Frame {
    fn named(text: &str) -> Self {
        Self { text: text.into(), code: None }
    }

    /// `address` is that of the next instruction. After a call, that may be in the next function.
    fn in_binary(binary: Arc<Binary>, address: u64) -> Self {
        let inside = address.saturating_sub(1);
        let text = match binary.symbol(inside) {
            Some(symbol) => stack::frame(&demangle(symbol.name), None, binary.library()),
            None => stack::bare_frame(&binary.identity.name, address),
        };
        Self { text: text.into(), code: Some((binary, inside)) }
    }

    pub fn binary(&self) -> Option<&Arc<Binary>> {
        self.code.as_ref().map(|(binary, _)| binary)
    }

    fn is_called(&self, name: &str) -> bool {
        let mut aliases = self.code.iter().flat_map(|(binary, at)| binary.symbols.covering(*at));
        aliases.any(|alias| demangle(alias.name) == name)
    }

    /// Returns a frame for the function that this frame called, if that is not `inner`.
    fn tail_caller(&self, inner: &Self) -> Option<Self> {
        let (binary, inside) = self.code.as_ref()?;
        let (symbol, library) = match calls::callee(binary, inside + 1)? {
            Callee::Own(address) => (binary.symbol(address)?.name, binary.library()),
            Callee::Imported(name) => (name, inner.binary().and_then(|it| it.library())),
        };
        let name = demangle(symbol);
        (!inner.is_called(&name)).then(|| Self::named(&stack::frame(&name, None, library)))
    }
}

/// A cache of one process's frames, by the step inside each and its own. With each frame is the
/// function that a tail call has hidden between the two.
#[derive(Default)]
pub struct KnownFrames(HashMap<(Option<Step>, Step), (Option<Frame>, Frame)>);

/// The binaries of all watched processes, and a cache of their unwind rules.
#[derive(Default)]
pub struct Unwinder {
    pub binaries: Binaries,
    rules: CacheX86_64,
    /// An unwinder without tables, which follows frame pointers.
    fallback: UnwinderX86_64<Arc<[u8]>>,
}

impl Unwinder {
    /// Walks a thread's stack from the inside out.
    pub fn walk(&mut self, space: &mut AddressSpace, thread: &Snapshot) -> Vec<Step> {
        let read = |address: u64| {
            let rest = thread.stack.get(address.checked_sub(thread.sp)? as usize..)?;
            rest.first_chunk().map(|&word| u64::from_le_bytes(word))
        };
        let (mut steps, mut at) =
            (Vec::new(), Registers { ip: thread.ip, sp: thread.sp, bp: thread.bp });
        for depth in 0..MAX_FRAMES {
            if at.ip == 0 {
                break;
            }
            let code = space.code_at(at.ip, &mut self.binaries);
            let jvm = code.is_none().then(|| space.jvm_at(at.ip, &mut self.binaries)).flatten();
            let caller = if let Some(jvm) = jvm {
                let (method, caller) = jvm.step(at, read);
                steps.extend(method.map(Step::JavaMethod));
                caller
            } else {
                steps.push(Step::Code(at.ip));
                let (tables, ip) =
                    code.as_ref().map_or((&self.fallback, at.ip), |(it, ip)| (&it.unwinder, *ip));
                elf::guarded(|| {
                    by_tables(tables, &mut self.rules, Registers { ip, ..at }, depth == 0, read)
                })
            };
            let Some(caller) = caller else { break };
            at = caller;
        }
        steps
    }

    fn name(&mut self, space: &mut AddressSpace, step: Step) -> Frame {
        let name = match step {
            Step::JavaMethod(method) => space.java_method(method).map(Arc::from),
            Step::Code(address) => match space.code_at(address, &mut self.binaries) {
                Some((binary, linked)) => return Frame::in_binary(binary, linked),
                None => space.generated_function(address),
            },
        };
        Frame::named(name.as_deref().unwrap_or(stack::UNKNOWN))
    }

    /// Names the result of [`Self::walk`]. `known` belongs to the same process as `space`.
    pub fn frames(
        &mut self,
        space: &mut AddressSpace,
        steps: &[Step],
        known: &mut KnownFrames,
    ) -> Vec<Frame> {
        let mut frames = Vec::<Frame>::new();
        let inner_steps = [None].into_iter().chain(steps.iter().copied().map(Some));
        for (inner, &step) in inner_steps.zip(steps) {
            let (tail_caller, frame) = known.0.get(&(inner, step)).cloned().unwrap_or_else(|| {
                let frame = self.name(space, step);
                let named = (frames.last().and_then(|inner| frame.tail_caller(inner)), frame);
                // Generated code may be named later, or be replaced.
                if named.1.code.is_some() {
                    known.0.insert((inner, step), named.clone());
                }
                named
            });
            frames.extend(tail_caller.into_iter().chain([frame]));
        }
        frames.dedup_by(|next, kept| *next.text == *stack::UNKNOWN && kept.text == next.text);
        frames
    }
}

/// Returns the registers of a frame's caller. `at` has the address as its binary was linked.
fn by_tables(
    tables: &UnwinderX86_64<Arc<[u8]>>,
    rules: &mut CacheX86_64,
    at: Registers,
    is_innermost: bool,
    read: impl Fn(u64) -> Option<u64>,
) -> Option<Registers> {
    let frame = match is_innermost {
        true => FrameAddress::from_instruction_pointer(at.ip),
        false => FrameAddress::from_return_address(at.ip)?,
    };
    let mut registers = UnwindRegsX86_64::new(at.ip, at.sp, at.bp);
    let ip =
        tables.unwind_frame(frame, &mut registers, rules, &mut |it| read(it).ok_or(())).ok()??;
    Some(Registers { ip, sp: registers.sp(), bp: registers.bp() })
}
