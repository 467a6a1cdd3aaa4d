// SPDX-License-Identifier: MIT
//! Turns a copy of a thread's stack into frames. It follows each binary's unwind tables, so the
//! program needs no frame pointers. Code without tables, such as a JIT's, does.

use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder as _};
use locktune_core::stack;

use super::address_space::{AddressSpace, Binaries};
use super::binary::Binary;
use super::calls::{self, Callee};
use super::demangle::demangle;
use super::elf;

const MAX_FRAMES: usize = 96;

/// A thread's registers, and the memory from its stack pointer upwards.
pub struct Snapshot<'a> {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
    pub stack: &'a [u8],
}

/// One frame of a user stack.
#[derive(Clone)]
pub struct Frame {
    /// The frame's text as far as the symbol table gives it, without a line.
    pub text: String,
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
        Self { text, code: Some((binary, inside)) }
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

/// The binaries of all watched processes, and a cache of their unwind rules.
#[derive(Default)]
pub struct Unwinder {
    pub binaries: Binaries,
    rules: CacheX86_64,
    /// An unwinder without tables, which follows frame pointers.
    fallback: UnwinderX86_64<Arc<[u8]>>,
}

impl Unwinder {
    /// Returns the address of the thread's next instruction, and then each return address.
    pub fn addresses(&mut self, space: &mut AddressSpace, thread: &Snapshot) -> Vec<u64> {
        let mut registers = UnwindRegsX86_64::new(thread.ip, thread.sp, thread.bp);
        let mut read = |address: u64| {
            let rest =
                address.checked_sub(thread.sp).and_then(|at| thread.stack.get(at as usize..));
            rest.and_then(<[u8]>::first_chunk).map(|&word| u64::from_le_bytes(word)).ok_or(())
        };
        let (mut addresses, mut next) = (Vec::new(), Some(thread.ip).filter(|&ip| ip != 0));
        while let Some(address) = next.filter(|_| addresses.len() < MAX_FRAMES) {
            let code = space.code_at(address, &mut self.binaries);
            let (tables, linked) =
                code.as_ref().map_or((&self.fallback, address), |(it, at)| (&it.unwinder, *at));
            let frame = match addresses.is_empty() {
                true => Some(FrameAddress::from_instruction_pointer(linked)),
                false => FrameAddress::from_return_address(linked),
            };
            addresses.push(address);
            next = elf::guarded(|| {
                tables.unwind_frame(frame?, &mut registers, &mut self.rules, &mut read).ok()?
            });
        }
        addresses
    }

    /// Names the result of [`Self::addresses`].
    pub fn frames(&mut self, space: &mut AddressSpace, addresses: &[u64]) -> Vec<Frame> {
        let mut frames = Vec::<Frame>::new();
        for &address in addresses {
            let frame = match space.code_at(address, &mut self.binaries) {
                Some((binary, linked)) => Frame::in_binary(binary, linked),
                None => Frame::named(
                    space.generated_function(address).as_deref().unwrap_or(stack::UNKNOWN),
                ),
            };
            frames.extend(frames.last().and_then(|inner| frame.tail_caller(inner)));
            frames.push(frame);
        }
        frames.dedup_by(|next, kept| next.text == stack::UNKNOWN && kept.text == stack::UNKNOWN);
        frames
    }
}
