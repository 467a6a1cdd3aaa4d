// SPDX-License-Identifier: MIT
//! The sequences that every translation is made of: masks, budget charges and exits.

use std::collections::HashMap;

use anyhow::Result;
use iced_x86::Register::{self, AL, ECX, R11L, RAX, RCX, RIP, RSP};
use iced_x86::{
    Code, ConditionCode, IcedError, Instruction, InstructionInfoFactory, InstructionInfoOptions,
    MemoryOperand,
};

use super::assembler::{Assembler, LEAVE, Label};
use super::facts::{Facts, SCRATCH, STACK};
use super::recipe::Recipe;
use crate::abi::{Cause, Exit, FRAME_BUDGET, FRAME_SCRATCH, FRAME_TARGET, HEADER_MASK, Image};

/// The most elements that `rep movs` and `rep stos` may handle. It must be a mask.
const MAX_BLOCK: i32 = 1023;
const MAX_STACK_LAG: i64 = 112;

pub type Built = Result<Instruction, IcedError>;

pub fn at(base: Register, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, displacement)
}

pub fn load(register: Register, from: MemoryOperand) -> Built {
    Instruction::with2(Code::Mov_r64_rm64, register, from)
}

pub fn store(to: MemoryOperand, register: Register) -> Built {
    Instruction::with2(Code::Mov_rm64_r64, to, register)
}

pub fn copy(to: Register, from: Register) -> Built {
    Instruction::with2(Code::Mov_r64_rm64, to, from)
}

pub fn constant(register: Register, value: u64) -> Built {
    Instruction::with2(Code::Mov_r64_imm64, register, value)
}

pub fn lea(register: Register, address: MemoryOperand) -> Built {
    Instruction::with2(Code::Lea_r64_m, register, address)
}

fn scratch_slot(slot: usize) -> MemoryOperand {
    at(RSP, FRAME_SCRATCH + 8 * slot as i64)
}

/// How the machine's state differs from the program's in the middle of an instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Detour {
    /// Their values are in the frame's scratch slots, in this order.
    borrowed: Vec<Register>,
    flags: Flags,
    /// What has yet to be added to the stack pointer.
    stack_lag: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Flags {
    #[default]
    InPlace,
    InAx,
    ToRedo(Recipe),
}

pub struct Emitter {
    pub assembler: Assembler,
    pub facts: Facts,
    /// The instruction that an exit goes back to, and whether the flags there must be kept.
    address: u64,
    flags_matter: bool,
    detour: Detour,
    exits: Vec<(Label, Exit, Detour)>,
    known_exits: HashMap<(Exit, Detour), Label>,
    info: InstructionInfoFactory,
}

impl Emitter {
    pub fn new() -> Self {
        Self {
            assembler: Assembler::new(),
            facts: Facts::least(),
            address: 0,
            flags_matter: true,
            detour: Detour::default(),
            exits: Vec::new(),
            known_exits: HashMap::new(),
            info: InstructionInfoFactory::new(),
        }
    }

    /// What follows stands before the program's instruction at `address`.
    pub fn move_to(&mut self, address: u64, flags_matter: bool) {
        (self.address, self.flags_matter) = (address, flags_matter);
    }

    pub fn emit(&mut self, instruction: Built) {
        if let Ok(instruction) = &instruction {
            let info = self.info.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
            self.facts.follow(instruction, info);
        }
        self.assembler.emit(instruction);
    }

    pub fn emit_faulting(&mut self, instruction: Built) {
        let handler = self.exit(Cause::Fault);
        self.assembler.on_fault(handler);
        self.emit(instruction);
    }

    /// A way out that puts back the state from before the current instruction.
    pub fn exit(&mut self, cause: Cause) -> Label {
        self.exit_to(Exit { cause, address: self.address })
    }

    pub fn exit_to(&mut self, exit: Exit) -> Label {
        *self.known_exits.entry((exit, self.detour.clone())).or_insert_with(|| {
            let label = self.assembler.label();
            self.exits.push((label, exit, self.detour.clone()));
            label
        })
    }

    pub fn leave(&mut self, exit: Exit) {
        self.emit(constant(SCRATCH, exit.word()));
        self.assembler.jump(LEAVE);
    }

    pub fn borrow(&mut self, register: Register) {
        self.emit(store(scratch_slot(self.detour.borrowed.len()), register));
        self.detour.borrowed.push(register);
    }

    /// Returns the register that was borrowed last, if there is one.
    pub fn give_back(&mut self) -> Option<Register> {
        let register = self.detour.borrowed.pop()?;
        self.emit(load(register, scratch_slot(self.detour.borrowed.len())));
        Some(register)
    }

    /// Saves rcx for code that branches several ways. The exit gives it back, and each of the
    /// other ways must call [`Self::return_rcx`].
    pub fn take_rcx(&mut self, cause: Cause) -> Label {
        self.borrow(RCX);
        let exit = self.exit(cause);
        self.detour.borrowed.pop();
        exit
    }

    pub fn return_rcx(&mut self) {
        self.detour.borrowed.push(RCX);
        self.give_back();
    }

    /// Emits an access at `offset` from the program's stack pointer.
    pub fn use_stack(&mut self, offset: i64, access: impl FnOnce(MemoryOperand) -> Built) {
        let displacement = self.detour.stack_lag + offset;
        self.emit_faulting(access(at(STACK, displacement)));
        self.facts.stack_was_used(displacement);
    }

    /// Until [`Self::settle_stack`], the stack pointer is only good for [`Self::use_stack`].
    pub fn move_stack(&mut self, by: i64) {
        self.detour.stack_lag += by;
        if self.detour.stack_lag.abs() >= MAX_STACK_LAG {
            self.settle_stack();
        }
    }

    pub fn settle_stack(&mut self) {
        let lag = std::mem::take(&mut self.detour.stack_lag);
        if lag != 0 {
            self.emit(lea(STACK, at(STACK, lag)));
        }
    }

    /// Whether `register` stays in place during a mask. Saving the flags takes rax.
    pub fn mask_keeps(&self, register: Register) -> bool {
        register != RAX || !self.flags_matter || self.facts.flags.is_some()
    }

    /// Leaves unless `register` holds a user address with that alignment.
    pub fn mask(&mut self, register: Register, alignment: Option<u32>) {
        let mask = at(RIP, HEADER_MASK as i64);
        self.with_flags_free(|this| {
            let refuse = this.exit(Cause::Fault);
            this.emit(Instruction::with2(Code::Cmp_r64_rm64, register, mask));
            this.assembler.jump_if(ConditionCode::a, refuse);
            // This changes nothing, unless the CPU has guessed that jump wrong.
            this.emit(Instruction::with2(Code::And_r64_rm64, register, mask));
            if let Some(alignment) = alignment {
                this.emit(Instruction::with2(Code::Test_rm8_imm8, R11L, alignment - 1));
                this.assembler.jump_if(ConditionCode::ne, refuse);
                this.emit(Instruction::with2(Code::And_rm64_imm8, SCRATCH, -(alignment as i32)));
            }
        });
        self.facts.masked(register);
    }

    /// Leaves unless the count of a block move is small.
    pub fn limit_block(&mut self) {
        // A recipe that writes rcx would hide its bound from the checker.
        self.facts.flags = None;
        self.with_flags_free(|this| {
            let refuse = this.exit(Cause::Budget);
            this.emit(Instruction::with2(Code::Cmp_rm64_imm32, RCX, MAX_BLOCK));
            this.assembler.jump_if(ConditionCode::a, refuse);
            this.emit(Instruction::with2(Code::And_rm32_imm32, ECX, MAX_BLOCK));
        });
    }

    pub fn charge_budget(&mut self) {
        self.with_flags_free(|this| {
            let spent = this.exit(Cause::Budget);
            this.emit(Instruction::with2(Code::Sub_rm64_imm8, at(RSP, FRAME_BUDGET), 1));
            this.assembler.jump_if(ConditionCode::s, spent);
        });
        self.facts.unpaid = 0;
    }

    fn with_flags_free(&mut self, body: impl FnOnce(&mut Self)) {
        self.detour.flags = match self.facts.flags {
            _ if !self.flags_matter => Flags::InPlace,
            Some(recipe) => Flags::ToRedo(recipe),
            None => {
                // pushf would move the kernel's stack pointer, and popf can set any flag.
                self.borrow(RAX);
                self.emit(Ok(Instruction::with(Code::Lahf)));
                self.emit(Instruction::with1(Code::Seto_rm8, AL));
                Flags::InAx
            }
        };
        body(self);
        self.restore_flags();
    }

    fn restore_flags(&mut self) {
        match std::mem::take(&mut self.detour.flags) {
            Flags::InPlace => {}
            Flags::ToRedo(recipe) => recipe.instructions().for_each(|it| self.emit(Ok(it))),
            Flags::InAx => {
                // It overflows exactly if al is 1.
                self.emit(Instruction::with2(Code::Add_AL_imm8, AL, 0x7f));
                self.emit(Ok(Instruction::with(Code::Sahf)));
                self.give_back();
            }
        }
    }

    /// Puts the exits after all else, where they take no room in the instruction cache.
    pub fn finish(mut self, entries: &[Label]) -> Result<Image> {
        for (label, exit, detour) in std::mem::take(&mut self.exits) {
            self.assembler.bind(label);
            self.detour = detour;
            if exit.cause == Cause::Target {
                self.emit(store(at(RSP, FRAME_TARGET), SCRATCH));
            }
            self.restore_flags();
            while self.give_back().is_some() {}
            self.settle_stack();
            self.leave(exit);
        }
        self.assembler.finish(entries)
    }
}
