// SPDX-License-Identifier: MIT
//! Translates an indirect jump, an indirect call or a return, as a search among its known targets.

use iced_x86::ConditionCode;

use super::Lowering;
use crate::abi::Cause;
use crate::translator::assembler::Label;
use crate::translator::emitter::{Fork, copy, load};
use crate::translator::graph::Edge;
use crate::translator::layout::Place;
use crate::translator::registers::SCRATCH;
use crate::translator::step::{Node, Step};

/// The most targets that are tried one after another. More are halved first.
const MAX_IN_TURN: usize = 4;

/// What all the ways out of one indirect branch have in common.
#[derive(Clone, Copy)]
struct Search {
    /// The exit for an unknown target, which leaves the program before the branch.
    miss: Label,
    /// The address to push on the way to a target, if the branch is a call.
    return_address: Option<u64>,
}

impl Lowering<'_> {
    /// Returns whether the translation falls through to the next place.
    pub(super) fn dispatch(&mut self, place: &Place) -> bool {
        let Node { instruction, step } = place.node;
        let popped = if *step == Step::Return { 8 } else { 0 };
        if *step == Step::Return {
            self.out.use_stack(0, |top| load(SCRATCH, top));
        } else {
            let register = self.value_of(instruction);
            if register != SCRATCH {
                self.out.emit(copy(SCRATCH, register));
            }
        }
        self.out.move_stack(popped);
        self.out.settle_stack();
        self.out.free_flags();

        let search = Search {
            miss: self.out.exit_undoing_stack_move(Cause::Target, popped),
            return_address: (*step == Step::IndirectCall).then(|| instruction.next_ip()),
        };
        let mut targets = place.edges.clone();
        targets.sort_by_key(|edge| edge.address);
        self.bisect(&mut targets, search)
    }

    /// The half with the next place comes last, so that it can fall through.
    fn bisect(&mut self, targets: &mut [Edge], search: Search) -> bool {
        if targets.len() <= MAX_IN_TURN {
            return self.try_in_turn(targets, search);
        }
        let (lower, upper) = targets.split_at_mut(targets.len() / 2);
        self.out.assembler.compare_r11(upper[0].address);
        let (first, condition, second) = match lower.iter().any(|&edge| self.is_next(edge)) {
            true => (upper, ConditionCode::b, lower),
            false => (lower, ConditionCode::ae, upper),
        };
        let fork = self.fork_if(condition);
        self.bisect(first, search);
        self.resume(fork);
        self.bisect(second, search)
    }

    fn try_in_turn(&mut self, targets: &mut [Edge], search: Search) -> bool {
        targets.sort_by_key(|&edge| self.is_next(edge));
        let Some((&last, others)) = targets.split_last() else {
            self.out.assembler.jump(search.miss);
            return false;
        };
        for &edge in others {
            self.out.assembler.compare_r11(edge.address);
            if search.return_address.is_none() && !self.layout.flags_matter_after(edge) {
                let label = self.label_for(edge);
                self.out.assembler.jump_if(ConditionCode::e, label);
            } else {
                let fork = self.fork_if(ConditionCode::ne);
                self.land(edge, search);
                self.resume(fork);
            }
        }
        self.out.assembler.compare_r11(last.address);
        self.out.assembler.jump_if(ConditionCode::ne, search.miss);
        self.land(last, search)
    }

    fn land(&mut self, edge: Edge, search: Search) -> bool {
        if let Some(address) = search.return_address {
            self.push_return_address(address);
            self.out.settle_stack();
        }
        self.go_on(edge)
    }

    /// Emits a jump to the code that will follow [`Self::resume`].
    fn fork_if(&mut self, condition: ConditionCode) -> (Label, Fork) {
        let label = self.out.assembler.label();
        self.out.assembler.jump_if(condition, label);
        (self.out.facts, self.count_before) = (self.facts(), self.out.assembler.count());
        (label, self.out.fork())
    }

    fn resume(&mut self, (label, fork): (Label, Fork)) {
        self.out.assembler.bind(label);
        self.count_before = self.out.assembler.count();
        self.out.resume(fork);
    }
}
