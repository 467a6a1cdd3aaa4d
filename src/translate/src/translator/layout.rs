// SPDX-License-Identifier: MIT
//! Orders the instructions of an image, and finds where the arithmetic flags are live.

use iced_x86::{Instruction, Mnemonic, OpKind, RflagsBits};

use super::graph::{Edge, Graph, Vertex};
use super::paths::Paths;
use super::step::{Node, Step};
use crate::abi::{Cause, Exit};

pub const ALL_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

/// One instruction of the program, at its position in the layout.
pub struct Place<'a> {
    pub address: u64,
    pub node: &'a Node,
    pub edges: Vec<Edge>,
    /// Whether something at or after this place jumps back to it.
    pub is_loop_head: bool,
    /// The flags that may be read before they are next set, by translated code or by the program
    /// after an exit.
    live_flags: u32,
}

pub struct Layout<'a> {
    pub places: Vec<Place<'a>>,
    /// The way to each site.
    pub entries: Vec<Edge>,
}

impl<'a> Layout<'a> {
    pub fn new(paths: &'a Paths, sites: &[u64]) -> Self {
        let Graph { vertices, entries } = Graph::new(paths, sites);
        let mut is_loop_head = vec![false; vertices.len()];
        for (from, vertex) in vertices.iter().enumerate() {
            vertex.successors().filter(|&to| to <= from).for_each(|to| is_loop_head[to] = true);
        }
        let place = |(Vertex { address, edges }, is_loop_head)| {
            Some(Place { address, node: paths.node(address)?, edges, is_loop_head, live_flags: 0 })
        };
        let places = vertices.into_iter().zip(is_loop_head).filter_map(place).collect();
        let mut layout = Self { places, entries };
        while layout.spread_live_flags() {}
        layout
    }

    fn live_flags_after(&self, edge: Edge) -> u32 {
        edge.to.map_or(ALL_FLAGS, |to| self.places[to].live_flags)
    }

    pub fn flags_matter_after(&self, edge: Edge) -> bool {
        self.live_flags_after(edge) != 0
    }

    /// Makes one backward pass of the liveness analysis. Returns whether anything changed.
    fn spread_live_flags(&mut self) -> bool {
        let mut changed = false;
        for from in (0..self.places.len()).rev() {
            let Place { node: Node { instruction, step }, edges, .. } = &self.places[from];
            let after = match step {
                Step::IndirectJump | Step::IndirectCall | Step::Return | Step::Exit(_) => ALL_FLAGS,
                _ => edges.iter().fold(0, |all, &edge| all | self.live_flags_after(edge)),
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

    /// Returns the edge to one of the addresses that can follow this instruction.
    pub fn edge_to(&self, address: u64) -> Edge {
        let known = self.edges.iter().find(|edge| edge.address == address);
        known.copied().unwrap_or(Edge { address, to: None })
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
