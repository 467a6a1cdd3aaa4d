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
use super::flags_replay::FlagsReplay;
use crate::abi::{Cause, Exit, FRAME_BUDGET, FRAME_SCRATCH, FRAME_TARGET, HEADER_MASK, Image};

/// The most elements that `rep movs` and `rep stos` may handle. It must be one less than a power of
/// two, because it is used as a mask.
const MAX_BLOCK: i32 = 1023;
/// The size, in bytes, at which a deferred change to the program's stack pointer is applied.
const MAX_STACK_DELTA: i64 = 112;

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

/// How the machine's registers differ from the program's in the middle of an instruction. An exit
/// has to undo this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Deviation {
    /// The registers that are in use as temporaries. Their values are saved in the frame's scratch
    /// slots, in this order.
    borrowed: Vec<Register>,
    flags: Flags,
    /// The number of bytes that have yet to be added to the stack pointer.
    stack_delta: i64,
}

/// Where the program's arithmetic flags are while translated code uses the real ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Flags {
    #[default]
    InPlace,
    InAx,
    ToReplay(FlagsReplay),
}

/// Emits translated code, and tracks what is known of the registers as it goes.
pub struct Emitter {
    pub assembler: Assembler,
    pub facts: Facts,
    /// The address of the program's instruction that an exit returns to.
    address: u64,
    /// Whether the flags at that instruction must be kept.
    flags_matter: bool,
    deviation: Deviation,
    exits: Vec<(Label, Exit, Deviation)>,
    known_exits: HashMap<(Exit, Deviation), Label>,
    info: InstructionInfoFactory,
}

impl Emitter {
    pub fn new() -> Self {
        Self {
            assembler: Assembler::new(),
            facts: Facts::least(),
            address: 0,
            flags_matter: true,
            deviation: Deviation::default(),
            exits: Vec::new(),
            known_exits: HashMap::new(),
            info: InstructionInfoFactory::new(),
        }
    }

    /// Declares that the code emitted next comes before the program's instruction at `address`.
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

    /// Emits an instruction that can fault, with a fixup that leads to an exit.
    pub fn emit_faulting(&mut self, instruction: Built) {
        let handler = self.exit(Cause::Fault);
        self.assembler.on_fault(handler);
        self.emit(instruction);
    }

    /// Returns the label of an exit that restores the state from before the current instruction.
    pub fn exit(&mut self, cause: Cause) -> Label {
        self.exit_to(Exit { cause, address: self.address })
    }

    pub fn exit_to(&mut self, exit: Exit) -> Label {
        *self.known_exits.entry((exit, self.deviation.clone())).or_insert_with(|| {
            let label = self.assembler.label();
            self.exits.push((label, exit, self.deviation.clone()));
            label
        })
    }

    /// Emits the jump back to the runtime, with `exit` in r11.
    pub fn leave(&mut self, exit: Exit) {
        self.emit(constant(SCRATCH, exit.word()));
        self.assembler.jump(LEAVE);
    }

    /// Saves a register in the frame, so that it can be used as a temporary.
    pub fn borrow(&mut self, register: Register) {
        self.emit(store(scratch_slot(self.deviation.borrowed.len()), register));
        self.deviation.borrowed.push(register);
    }

    /// Restores the register that was borrowed last, if there is one, and returns it.
    pub fn give_back(&mut self) -> Option<Register> {
        let register = self.deviation.borrowed.pop()?;
        self.emit(load(register, scratch_slot(self.deviation.borrowed.len())));
        Some(register)
    }

    /// Saves rcx for code that branches several ways, and returns the label of an exit that
    /// restores it. Each of the other branches must call [`Self::return_rcx`].
    pub fn take_rcx(&mut self, cause: Cause) -> Label {
        self.borrow(RCX);
        let exit = self.exit(cause);
        self.deviation.borrowed.pop();
        exit
    }

    pub fn return_rcx(&mut self) {
        self.deviation.borrowed.push(RCX);
        self.give_back();
    }

    /// Emits an access at `offset` from the program's stack pointer.
    pub fn use_stack(&mut self, offset: i64, access: impl FnOnce(MemoryOperand) -> Built) {
        let displacement = self.deviation.stack_delta + offset;
        self.emit_faulting(access(at(STACK, displacement)));
        self.facts.stack_was_used(displacement);
    }

    /// Adds `by` to the program's stack pointer, but defers the addition. Until
    /// [`Self::settle_stack`], the stack pointer may be used only through [`Self::use_stack`].
    pub fn move_stack(&mut self, by: i64) {
        self.deviation.stack_delta += by;
        if self.deviation.stack_delta.abs() >= MAX_STACK_DELTA {
            self.settle_stack();
        }
    }

    /// Applies any deferred change to the program's stack pointer.
    pub fn settle_stack(&mut self) {
        let delta = std::mem::take(&mut self.deviation.stack_delta);
        if delta != 0 {
            self.emit(lea(STACK, at(STACK, delta)));
        }
    }

    /// Whether `register` keeps its value while a mask is emitted. Saving the flags overwrites rax.
    pub fn mask_keeps(&self, register: Register) -> bool {
        register != RAX || !self.flags_matter || self.facts.flags.is_some()
    }

    /// Emits a check that exits unless `register` holds a user address with the given alignment. An
    /// alignment can be asked only of r11.
    pub fn mask(&mut self, register: Register, alignment: Option<u32>) {
        let mask = at(RIP, HEADER_MASK as i64);
        self.with_flags_free(|this| {
            let refuse = this.exit(Cause::Fault);
            this.emit(Instruction::with2(Code::Cmp_r64_rm64, register, mask));
            this.assembler.jump_if(ConditionCode::a, refuse);
            // The `and` changes nothing, unless the CPU has mispredicted that jump.
            this.emit(Instruction::with2(Code::And_r64_rm64, register, mask));
            if let Some(alignment) = alignment {
                this.emit(Instruction::with2(Code::Test_rm8_imm8, R11L, alignment - 1));
                this.assembler.jump_if(ConditionCode::ne, refuse);
                this.emit(Instruction::with2(Code::And_rm64_imm8, SCRATCH, -(alignment as i32)));
            }
        });
        self.facts.masked(register);
    }

    /// Emits a check that exits unless the count of a block move is at most [`MAX_BLOCK`].
    pub fn limit_block(&mut self) {
        // Replaying an instruction that writes rcx would hide its bound from the checker.
        self.facts.flags = None;
        self.with_flags_free(|this| {
            let refuse = this.exit(Cause::Budget);
            this.emit(Instruction::with2(Code::Cmp_rm64_imm32, RCX, MAX_BLOCK));
            this.assembler.jump_if(ConditionCode::a, refuse);
            this.emit(Instruction::with2(Code::And_rm32_imm32, ECX, MAX_BLOCK));
        });
    }

    /// Emits code that takes one unit from the budget, and exits if the budget is spent.
    pub fn charge_budget(&mut self) {
        self.with_flags_free(|this| {
            let spent = this.exit(Cause::Budget);
            this.emit(Instruction::with2(Code::Sub_rm64_imm8, at(RSP, FRAME_BUDGET), 1));
            this.assembler.jump_if(ConditionCode::s, spent);
        });
        self.facts.uncharged = 0;
    }

    fn with_flags_free(&mut self, body: impl FnOnce(&mut Self)) {
        self.deviation.flags = match self.facts.flags {
            _ if !self.flags_matter => Flags::InPlace,
            Some(replay) => Flags::ToReplay(replay),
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
        match std::mem::take(&mut self.deviation.flags) {
            Flags::InPlace => {}
            Flags::ToReplay(replay) => replay.instructions().for_each(|it| self.emit(Ok(it))),
            Flags::InAx => {
                // This addition sets the overflow flag exactly if al is 1.
                self.emit(Instruction::with2(Code::Add_AL_imm8, AL, 0x7f));
                self.emit(Ok(Instruction::with(Code::Sahf)));
                self.give_back();
            }
        }
    }

    /// Emits the exits and returns the image. The exits come last, where they take no room in the
    /// instruction cache.
    pub fn finish(mut self, entries: &[Label]) -> Result<Image> {
        for (label, exit, deviation) in std::mem::take(&mut self.exits) {
            self.assembler.bind(label);
            self.deviation = deviation;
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
