// SPDX-License-Identifier: MIT
//! Translates the instructions of a layout one by one, and joins them up.

mod dispatch;

use anyhow::Result;
use foldhash::HashMap;
use iced_x86::Register::{self, RBP, RDI, RSI, RSP};
use iced_x86::{Code, Instruction, InstructionInfoFactory, OpKind};

use super::assembler::Label;
use super::emitter::{Emitter, at, constant, copy, lea, load, store};
use super::facts::{Facts, writes};
use super::graph::Edge;
use super::layout::{Layout, Place};
use super::operands::{self, Rewritten};
use super::registers::{SCRATCH, STACK};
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
const MASK_LOOK_AHEAD: usize = 8;

pub struct Lowering<'a> {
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
    pub fn new(layout: &'a Layout<'a>) -> Self {
        Self {
            layout,
            out: Emitter::new(),
            current: 0,
            count_before: 0,
            arrivals: HashMap::default(),
            loop_heads: HashMap::default(),
            info: InstructionInfoFactory::new(),
        }
    }

    pub fn run(mut self) -> Result<Image> {
        let entries: Vec<_> = self.layout.entries.iter().map(|&it| self.label_for(it)).collect();
        let mut falls_in = false;
        for (index, place) in self.layout.places.iter().enumerate() {
            self.current = index;
            self.arrive(place, falls_in);
            falls_in = self.translate(place);
        }
        self.out.finish(&entries)
    }

    fn arrive(&mut self, place: &Place, falls_in: bool) {
        if !falls_in {
            self.out.start_afresh();
        }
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

    /// Returns the label for a jump along `edge`. Only an exit can put the flags back, so for any
    /// other jump they must be in place or dead.
    fn label_for(&mut self, edge: Edge) -> Label {
        let Some(index) = edge.to else {
            return self.out.exit_to(Exit { cause: Cause::Untranslated, address: edge.address });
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

    fn is_next(&self, edge: Edge) -> bool {
        edge.to == Some(self.current + 1)
    }

    /// Whether `edge` falls through to a place that nothing else leads to.
    fn is_only_way(&self, edge: Edge) -> bool {
        self.is_next(edge)
            && !self.arrivals.contains_key(&(self.current + 1))
            && !self.layout.places[self.current + 1].is_loop_head
    }

    /// Puts the flags where every way to the end of `edge` has them.
    fn prepare_to_join(&mut self, edge: Edge) {
        self.out.move_to(edge.address, self.layout.flags_matter_after(edge));
        self.out.restore_flags();
    }

    fn jump(&mut self, edge: Edge) {
        self.prepare_to_join(edge);
        let label = self.label_for(edge);
        self.out.assembler.jump(label);
    }

    /// Continues along `edge`. Returns whether that falls through to the next place, and so needs
    /// no jump.
    fn go_on(&mut self, edge: Edge) -> bool {
        if !self.is_next(edge) {
            self.jump(edge);
        } else if !self.is_only_way(edge) {
            self.prepare_to_join(edge);
        }
        self.is_next(edge)
    }

    /// Translates one instruction. Returns whether the translation falls through to the next place.
    fn translate(&mut self, place: &Place) -> bool {
        let Node { instruction, step } = place.node;
        let mut next = place.edge_to(instruction.next_ip());
        self.out.prepare_for(instruction);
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
            Step::Jump(target) => next = place.edge_to(target),
            Step::Branch(target) => {
                let (mut branch, mut target) = (*instruction, place.edge_to(target));
                if self.is_next(target) {
                    branch.negate_condition_code();
                    std::mem::swap(&mut target, &mut next);
                }
                let label = self.label_for(target);
                self.out.assembler.jump_if(branch.condition_code(), label);
            }
            Step::Call(target) => {
                self.push_return_address(next.address);
                next = place.edge_to(target);
            }
            Step::IndirectJump | Step::IndirectCall | Step::Return => return self.dispatch(place),
            Step::Exit(cause) => {
                self.out.leave(place.exit(cause));
                return false;
            }
        }
        if !self.can_defer_stack(next) {
            self.out.settle_stack();
        }
        if self.out.facts.stack_needs_mask() {
            self.out.settle_stack();
            self.out.move_to(next.address, self.layout.flags_matter_after(next));
            self.out.mask(STACK, None);
        }
        self.go_on(next)
    }

    /// Whether a change to the stack pointer can still wait after `next`. A run of pushes, pops and
    /// instructions that leave the stack alone moves it once, at its end.
    fn can_defer_stack(&self, next: Edge) -> bool {
        if !self.is_only_way(next) {
            return false;
        }
        let Node { instruction, step } = self.layout.places[self.current + 1].node;
        use Step::{Call, Nothing, Plain, Pop, Push, Return};
        matches!(step, Nothing | Plain | Push | Pop | Call(_) | Return)
            && !operands::names(instruction, RSP)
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
        // A replay could hide the bounds of the three registers from the checker.
        self.out.restore_flags();
        self.out.facts.flags = None;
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
}
