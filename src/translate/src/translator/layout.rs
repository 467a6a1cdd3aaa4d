// SPDX-License-Identifier: MIT
//! Orders the instructions of an image, and finds where the arithmetic flags are live.

use std::collections::HashMap;

use iced_x86::{Instruction, Mnemonic, OpKind, RflagsBits};

use super::paths::Paths;
use super::step::{Node, Step};
use crate::abi::{Cause, Exit};

const ALL_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

/// One instruction of the program, at its position in the layout.
pub struct Place<'a> {
    pub address: u64,
    pub node: &'a Node,
    /// Whether something at or after this place jumps back to it.
    pub is_loop_head: bool,
    /// The flags that may be read before they are next set, by translated code or by the program
    /// after an exit.
    live_flags: u32,
}

pub struct Layout<'a> {
    pub places: Vec<Place<'a>>,
    index: HashMap<u64, usize>,
}

impl<'a> Layout<'a> {
    pub fn new(paths: &'a Paths, sites: &[u64]) -> Self {
        let order = paths.in_order(sites);
        let index: HashMap<_, _> = order.iter().copied().zip(0..).collect();
        let place = |&address| {
            Some(Place { address, node: paths.node(address)?, is_loop_head: false, live_flags: 0 })
        };
        let mut layout = Self { places: order.iter().filter_map(place).collect(), index };

        let successors: Vec<Vec<_>> = (order.iter())
            .map(|&from| paths.successors(from).map(|to| layout.index_of(to)).collect())
            .collect();
        for (from, targets) in successors.iter().enumerate() {
            for &to in targets.iter().flatten().filter(|&&to| to <= from) {
                layout.places[to].is_loop_head = true;
            }
        }
        while layout.spread_live_flags(&successors) {}
        layout
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.index.get(&address).copied()
    }

    pub fn flags_matter_at(&self, address: u64) -> bool {
        self.index_of(address).is_none_or(|index| self.places[index].flags_matter())
    }

    /// Makes one backward pass of the liveness analysis. Returns whether anything changed.
    fn spread_live_flags(&mut self, successors: &[Vec<Option<usize>>]) -> bool {
        let mut changed = false;
        for (from, targets) in successors.iter().enumerate().rev() {
            let Node { instruction, step } = self.places[from].node;
            let at = |to: &Option<usize>| to.map_or(ALL_FLAGS, |to| self.places[to].live_flags);
            let after = match step {
                Step::IndirectJump | Step::IndirectCall | Step::Return | Step::Exit(_) => ALL_FLAGS,
                _ => targets.iter().map(at).fold(0, |all, one| all | one),
            };
            let live = (after & !always_set(instruction) | instruction.rflags_read()) & ALL_FLAGS;
            changed |= std::mem::replace(&mut self.places[from].live_flags, live) != live;
        }
        changed
    }
}

impl Place<'_> {
    pub fn flags_matter(&self) -> bool {
        self.live_flags != 0
    }

    pub fn exit(&self, cause: Cause) -> Exit {
        Exit { cause, address: self.address }
    }
}

/// Returns the flags that an instruction always overwrites. A flag that the manuals call undefined
/// is not counted, since a CPU may leave it as it was.
fn always_set(instruction: &Instruction) -> u32 {
    use Mnemonic::{And, Or, Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd, Test, Xor};
    match instruction.mnemonic() {
        // Every CPU clears AF for these, and without them hardly any flag would ever be dead.
        And | Or | Xor | Test => ALL_FLAGS,
        // The count may be zero, which leaves the flags as they were.
        Shl | Sal | Shr | Sar | Shld | Shrd | Rol | Ror
            if instruction.op_kind(instruction.op_count() - 1) == OpKind::Register =>
        {
            0
        }
        Rcl | Rcr => 0,
        // What these leave in OF and AF differs between CPUs, but never depends on the old values.
        Shl | Sal | Shr | Sar
            if instruction.op0_register().size() >= 4 && instruction.rflags_modified() != 0 =>
        {
            ALL_FLAGS
        }
        _ => instruction.rflags_modified() & !instruction.rflags_undefined(),
    }
}
