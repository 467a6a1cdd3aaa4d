// SPDX-License-Identifier: MIT
//! Translates the instructions of a layout one by one, and joins them up.

use std::collections::HashMap;

use anyhow::Result;
use iced_x86::Register::{self, RBP, RCX, RDI, RSI, RSP};
use iced_x86::{Code, Instruction, InstructionInfoFactory, MemoryOperand, OpKind};

use super::assembler::Label;
use super::emitter::{Emitter, at, constant, copy, lea, load, store};
use super::facts::{Facts, SCRATCH, STACK, writes};
use super::layout::{Layout, Place};
use super::operands::{self, Rewritten};
use super::paths::Paths;
use super::step::{Node, Step};
use crate::abi::{Cause, Exit, Image};
use crate::allow;

/// The number of instructions after which straight-line code charges the budget, at a place where
/// that is cheap because the flags are dead.
const UNCHARGED_SOFT_LIMIT: u32 = 192;
/// The number of instructions after which straight-line code charges the budget wherever it is.
const UNCHARGED_HARD_LIMIT: u32 = 256;
/// The number of instructions that a block move counts as.
const BLOCK_MOVE_COST: u32 = 128;
/// The number of an indirect branch's targets whose comparisons and landing code fit in the reach
/// of a short jump.
const TARGETS_PER_GROUP: usize = 3;
const MASK_LOOK_AHEAD: usize = 8;

pub struct Lowering<'a> {
    paths: &'a Paths,
    layout: &'a Layout<'a>,
    out: Emitter,
    /// The index of the place being translated.
    current: usize,
    /// The number of instructions that were emitted before the current place.
    count_before: u32,
    /// For each place that is jumped to, its label and the facts that hold on every such jump.
    arrivals: HashMap<usize, (Label, Facts)>,
    loop_heads: HashMap<usize, Label>,
    info: InstructionInfoFactory,
}

impl<'a> Lowering<'a> {
    pub fn new(paths: &'a Paths, layout: &'a Layout<'a>) -> Self {
        Self {
            paths,
            layout,
            out: Emitter::new(),
            current: 0,
            count_before: 0,
            arrivals: HashMap::new(),
            loop_heads: HashMap::new(),
            info: InstructionInfoFactory::new(),
        }
    }

    pub fn run(mut self, sites: &[u64]) -> Result<Image> {
        let entries: Vec<_> = sites.iter().map(|&site| self.label_for(site)).collect();
        let mut falls_in = false;
        for (index, place) in self.layout.places.iter().enumerate() {
            self.current = index;
            self.arrive(place, falls_in);
            falls_in = self.translate(place);
        }
        self.out.finish(&entries)
    }

    fn arrive(&mut self, place: &Place, falls_in: bool) {
        self.out.move_to(place.address, place.flags_matter());
        self.out.facts = self.facts();
        if let Some((label, facts)) = self.arrivals.remove(&self.current) {
            self.out.assembler.bind(label);
            self.out.facts = if falls_in { facts.or(self.out.facts) } else { facts };
        }
        if place.is_loop_head {
            let label = self.out.assembler.label();
            self.out.assembler.bind(label);
            self.loop_heads.insert(self.current, label);
            self.out.facts = Facts::least();
        }

        self.count_before = self.out.assembler.count();
        let limit = if place.flags_matter() { UNCHARGED_HARD_LIMIT } else { UNCHARGED_SOFT_LIMIT };
        if place.is_loop_head || self.out.facts.uncharged > limit {
            self.out.charge_budget();
        }
    }

    fn facts(&self) -> Facts {
        let mut facts = self.out.facts;
        facts.uncharged += self.out.assembler.count() - self.count_before;
        facts
    }

    /// Returns the label for a jump from here to the program's `address`.
    fn label_for(&mut self, address: u64) -> Label {
        let Some(index) = self.layout.index_of(address) else {
            return self.out.exit_to(Exit { cause: Cause::Untranslated, address });
        };
        if let Some(&label) = self.loop_heads.get(&index) {
            return label;
        }
        let facts = self.facts();
        let (label, known) =
            self.arrivals.entry(index).or_insert_with(|| (self.out.assembler.label(), facts));
        *known = known.or(facts);
        *label
    }

    fn jump(&mut self, address: u64) {
        let label = self.label_for(address);
        self.out.assembler.jump(label);
    }

    fn is_next(&self, address: u64) -> bool {
        self.layout.index_of(address) == Some(self.current + 1)
    }

    /// Continues at the program's `address`. Returns whether that falls through to the next place,
    /// and so needs no jump.
    fn go_on(&mut self, address: u64) -> bool {
        let is_next = self.is_next(address);
        if !is_next {
            self.jump(address);
        }
        is_next
    }

    /// Translates one instruction. Returns whether the translation falls through to the next place.
    fn translate(&mut self, place: &Place) -> bool {
        let Node { instruction, step } = place.node;
        let mut next = instruction.next_ip();
        match *step {
            Step::Nothing => {}
            Step::Plain if allow::is_block_move(instruction) => self.block_move(instruction),
            Step::Plain => {
                self.mask_ahead();
                self.plain(instruction);
            }
            Step::Push => self.push(instruction),
            Step::Pop => self.pop(instruction),
            Step::Leave => self.leave_frame(),
            Step::Jump(target) => next = target,
            Step::Branch(mut target) => {
                let mut branch = *instruction;
                if self.is_next(target) {
                    branch.negate_condition_code();
                    std::mem::swap(&mut target, &mut next);
                }
                let label = self.label_for(target);
                self.out.assembler.jump_if(branch.condition_code(), label);
            }
            Step::Call(target) => {
                self.push_return_address(next);
                next = target;
            }
            Step::IndirectJump | Step::IndirectCall | Step::Return => return self.dispatch(place),
            Step::Exit(cause) => {
                self.out.leave(place.exit(cause));
                return false;
            }
        }
        if !self.leads_to_stack_step(next) {
            self.out.settle_stack();
        }
        if self.out.facts.stack_needs_mask() {
            self.out.settle_stack();
            self.out.move_to(next, self.layout.flags_matter_at(next));
            self.out.mask(STACK, None);
        }
        self.go_on(next)
    }

    /// Whether `next` is a push, pop or call that can only be reached from here. A run of those
    /// moves the stack pointer once, at its end.
    fn leads_to_stack_step(&self, next: u64) -> bool {
        if !self.is_next(next) || self.arrivals.contains_key(&(self.current + 1)) {
            return false;
        }
        let place = &self.layout.places[self.current + 1];
        let Node { instruction, step } = place.node;
        matches!(step, Step::Push | Step::Pop | Step::Call(_))
            && instruction.op0_kind() != OpKind::Memory
            && instruction.op0_register() != RSP
            && !place.is_loop_head
    }

    fn plain(&mut self, instruction: &Instruction) {
        let rewritten = Rewritten::new(&mut self.out, instruction);
        if allow::may_fault(instruction) {
            self.out.emit_faulting(Ok(rewritten.instruction));
        } else {
            self.out.emit(Ok(rewritten.instruction));
        }
        rewritten.finish(&mut self.out);
    }

    /// Masks the base registers of upcoming accesses early, while the flags are dead. Compilers put
    /// accesses between a comparison and its use, where a mask would have to preserve the flags.
    fn mask_ahead(&mut self) {
        let places = &self.layout.places[self.current..];
        if places[0].flags_matter() {
            return;
        }
        let mut written = Vec::new();
        for pair in places.windows(2).take(MASK_LOOK_AHEAD) {
            let (before, place) = (&pair[0].node, &pair[1]);
            let is_straight = matches!(before.step, Step::Plain | Step::Nothing)
                && before.instruction.next_ip() == place.address;
            if !is_straight || !place.flags_matter() || place.is_loop_head {
                return;
            }
            let used = self.info.info(&before.instruction).used_registers().iter();
            written.extend(
                used.filter(|it| writes(it.access())).map(|it| it.register().full_register()),
            );

            let access = &place.node.instruction;
            if place.node.step == Step::Plain
                && allow::accesses_memory(access)
                && !operands::may_need_scratch(access)
                && !written.contains(&access.memory_base())
                && let Some(base) = operands::machine_register(access.memory_base())
                && !self.out.facts.is_safe(base, Register::None, operands::displacement(access))
            {
                self.out.mask(base, None);
            }
        }
    }

    /// Translates `rep movs` or `rep stos`. The move goes upwards, since the runtime refuses a set
    /// direction flag, so it meets an unmapped page before any of the kernel's. A fault leaves the
    /// registers ready for the move to resume.
    fn block_move(&mut self, instruction: &Instruction) {
        self.out.mask(RDI, None);
        if instruction.op1_kind() == OpKind::MemorySegRSI {
            self.out.mask(RSI, None);
        }
        self.out.limit_block();
        self.out.emit_faulting(Ok(*instruction));
        self.out.facts.uncharged += BLOCK_MOVE_COST;
    }

    /// Returns a register with the value of the only operand of `instruction`.
    fn value_of(&mut self, instruction: &Instruction) -> Register {
        let rewritten = Rewritten::new(&mut self.out, instruction);
        let mut register = rewritten.instruction.op0_register();
        if instruction.op0_kind() == OpKind::Memory {
            register = SCRATCH;
            self.out.emit_faulting(load(SCRATCH, operands::memory_operand(&rewritten.instruction)));
        }
        rewritten.finish(&mut self.out);
        register
    }

    fn push(&mut self, instruction: &Instruction) {
        if let Ok(value) = instruction.try_immediate(0) {
            self.out
                .use_stack(-8, |top| Instruction::with2(Code::Mov_rm64_imm32, top, value as i32));
        } else {
            let register = self.value_of(instruction);
            self.out.use_stack(-8, |top| store(top, register));
        }
        self.out.move_stack(-8);
    }

    fn push_return_address(&mut self, address: u64) {
        self.out.emit(constant(SCRATCH, address));
        self.out.use_stack(-8, |top| store(top, SCRATCH));
        self.out.move_stack(-8);
    }

    fn pop(&mut self, instruction: &Instruction) {
        let rewritten = Rewritten::new(&mut self.out, instruction);
        self.out.use_stack(0, |top| load(rewritten.instruction.op0_register(), top));
        rewritten.finish(&mut self.out);
        self.out.move_stack(8);
    }

    fn leave_frame(&mut self) {
        if !self.out.facts.is_safe(RBP, Register::None, 0) {
            self.out.mask(RBP, None);
        }
        self.out.emit_faulting(load(SCRATCH, at(RBP, 0)));
        self.out.emit(lea(STACK, at(RBP, 8)));
        self.out.emit(copy(RBP, SCRATCH));
    }

    /// Translates an indirect branch, by comparing its target with each known one. An unknown
    /// target exits before the branch, with the flags intact because only lea and jrcxz have run.
    /// Returns whether the translation falls through to the next place.
    fn dispatch(&mut self, place: &Place) -> bool {
        let Node { instruction, step } = place.node;
        if *step == Step::Return {
            self.out.use_stack(0, |top| load(SCRATCH, top));
        } else {
            let register = self.value_of(instruction);
            if register != SCRATCH {
                self.out.emit(copy(SCRATCH, register));
            }
        }
        let miss = self.out.take_rcx(Cause::Target);
        let targets = self.paths.targets(place.address);
        if targets.is_empty() {
            self.out.assembler.jump(miss);
        }

        let (facts, mut falls_through, mut previous) = (self.out.facts, false, None);
        let groups = targets.len().div_ceil(TARGETS_PER_GROUP);
        for (group, remaining) in targets.chunks(TARGETS_PER_GROUP).zip((0..groups).rev()) {
            let compare = |&target| (target, self.compare(target, previous.replace(target)));
            let landings: Vec<_> = group.iter().map(compare).collect();
            let rest = if remaining == 0 { miss } else { self.out.assembler.label() };
            self.out.assembler.jump(rest);

            for (index, &(target, landing)) in landings.iter().enumerate().rev() {
                self.out.assembler.bind(landing);
                self.out.facts = facts;
                self.out.return_rcx();
                match step {
                    Step::Return => self.out.move_stack(8),
                    Step::IndirectCall => self.push_return_address(instruction.next_ip()),
                    _ => {}
                }
                self.out.settle_stack();
                if remaining == 0 && index == 0 {
                    falls_through = self.go_on(target);
                } else {
                    self.jump(target);
                }
            }
            if remaining != 0 {
                self.out.assembler.bind(rest);
            }
        }
        falls_through
    }

    /// Emits code that sets rcx to r11 minus `target`, and jumps if that is zero. Returns the label
    /// that it jumps to.
    fn compare(&mut self, target: u64, previous: Option<u64>) -> Label {
        let step = previous.map(|previous| previous as i64 - target as i64);
        match step.filter(|&step| i32::try_from(step).is_ok()) {
            Some(step) => self.out.emit(lea(RCX, at(RCX, step))),
            None => {
                self.out.emit(constant(RCX, target.wrapping_neg()));
                self.out.emit(lea(RCX, MemoryOperand::with_base_index(RCX, SCRATCH)));
            }
        }
        let landing = self.out.assembler.label();
        self.out.assembler.jump_if_rcx_is_zero(landing);
        landing
    }
}
