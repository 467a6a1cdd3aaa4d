// SPDX-License-Identifier: MIT
//! The sequences that every translation is made of: masks, budget charges and exits.

use anyhow::Result;
use foldhash::HashMap;
use iced_x86::Register::{self, AL, ECX, R10, R11, R11L, RAX, RCX, RSP};
use iced_x86::{
    Code, ConditionCode, IcedError, Instruction, InstructionInfoFactory, InstructionInfoOptions,
    MemoryOperand,
};

use super::assembler::{Assembler, LEAVE, Label};
use super::facts::{Facts, may_change_flags, writes};
use super::flags_replay::FlagsReplay;
use super::layout::ALL_FLAGS;
use super::registers::{SCRATCH, STACK};
use crate::abi::{
    Cause, Exit, FRAME_BUDGET, FRAME_FLAGS, FRAME_FS_BASE, FRAME_MASK, FRAME_SCRATCH, FRAME_TARGET,
    Image,
};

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

/// Where the program's arithmetic flags are. They are put back only when an instruction or an exit
/// needs them, and most are needed only by an exit that is never taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Flags {
    #[default]
    InPlace,
    InFrame,
    ToReplay(FlagsReplay),
}

/// The emitter's state at a jump, from which it carries on where that jump lands.
pub struct Fork {
    facts: Facts,
    deviation: Deviation,
    address: u64,
    flags_matter: bool,
}

/// Emits translated code, and tracks what is known of the registers as it goes.
pub struct Emitter {
    pub assembler: Assembler,
    pub facts: Facts,
    /// The address of the program's instruction that an exit returns to.
    address: u64,
    /// Whether the flags at that instruction must be kept.
    flags_matter: bool,
    /// Whether that instruction needs them in place.
    needs_flags: bool,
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
            needs_flags: false,
            deviation: Deviation::default(),
            exits: Vec::new(),
            known_exits: HashMap::default(),
            info: InstructionInfoFactory::new(),
        }
    }

    /// Declares that the code emitted next comes before the program's instruction at `address`.
    pub fn move_to(&mut self, address: u64, flags_matter: bool) {
        (self.address, self.flags_matter, self.needs_flags) = (address, flags_matter, false);
        if !flags_matter {
            self.deviation.flags = Flags::InPlace;
        }
    }

    /// Puts the flags back in place if the program's `instruction` uses them, or changes a register
    /// from which they would be recomputed. The masks for that instruction then do so too.
    pub fn prepare_for(&mut self, instruction: &Instruction) {
        let replay = match self.deviation.flags {
            Flags::InPlace => self.facts.flags,
            Flags::InFrame => None,
            Flags::ToReplay(replay) => Some(replay),
        };
        let only_moves_stack =
            instruction.is_stack_instruction() && instruction.code() != Code::Leaveq;
        let info = self.info.info_options(instruction, InstructionInfoOptions::NO_MEMORY_USAGE);
        let spoils_replay = info.used_registers().iter().any(|used| {
            let register = match used.register().full_register() {
                // Any borrowed register may stand in for these.
                R10 | R11 => return replay.is_some(),
                RSP if only_moves_stack => return false,
                RSP => STACK,
                other => other,
            };
            writes(used.access()) && replay.is_some_and(|it| it.depends_on(register))
        });
        let uses_flags =
            instruction.rflags_read() & ALL_FLAGS != 0 || may_change_flags(instruction);
        self.needs_flags = uses_flags || spoils_replay;
        if self.needs_flags {
            self.restore_flags();
            self.facts.flags.take_if(|replay| replay.hides_masks());
        }
    }

    /// Declares that only jumps lead to the code emitted next. They leave no deviation.
    pub fn start_afresh(&mut self) {
        self.deviation = Deviation::default();
    }

    pub fn fork(&self) -> Fork {
        let Self { facts, address, flags_matter, .. } = *self;
        Fork { facts, deviation: self.deviation.clone(), address, flags_matter }
    }

    pub fn resume(&mut self, fork: Fork) {
        self.move_to(fork.address, fork.flags_matter);
        (self.facts, self.deviation) = (fork.facts, fork.deviation);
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

    /// Returns the label of an exit that takes the stack pointer back by `bytes` as well.
    pub fn exit_undoing_stack_move(&mut self, cause: Cause, bytes: i64) -> Label {
        self.deviation.stack_delta -= bytes;
        let label = self.exit(cause);
        self.deviation.stack_delta += bytes;
        label
    }

    /// Undoes every deviation, and emits the jump back to the runtime with `exit` in r11.
    pub fn leave(&mut self, exit: Exit) {
        while self.give_back().is_some() {}
        self.restore_flags();
        self.settle_stack();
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
        if delta == 0 {
            return;
        }
        if let Flags::ToReplay(replay) = self.deviation.flags {
            match replay.after_stack_move(delta) {
                Some(moved) => self.deviation.flags = Flags::ToReplay(moved),
                None => self.restore_flags(),
            }
        }
        let replay = self.facts.flags.and_then(|replay| replay.after_stack_move(delta));
        self.emit(lea(STACK, at(STACK, delta)));
        self.facts.flags = replay;
    }

    /// Whether what is known of `register` outlasts a mask. Saving and restoring flags takes rax.
    pub fn mask_keeps(&self, register: Register) -> bool {
        let is_cheap = self.deviation.flags != Flags::InPlace || self.facts.flags.is_some();
        register != RAX || !self.flags_matter || is_cheap
    }

    /// Emits a check that exits unless `register` holds a user address with the given alignment. An
    /// alignment can be asked only of r11.
    pub fn mask(&mut self, register: Register, alignment: Option<u32>) {
        self.with_flags_free(|this| this.emit_mask(register, alignment));
    }

    /// Adds the FS base to r11, and masks the sum.
    pub fn mask_thread_local(&mut self, alignment: Option<u32>) {
        self.with_flags_free(|this| {
            this.emit(Instruction::with2(Code::Add_r64_rm64, SCRATCH, at(RSP, FRAME_FS_BASE)));
            this.emit_mask(SCRATCH, alignment);
        });
    }

    fn emit_mask(&mut self, register: Register, alignment: Option<u32>) {
        let (mask, refuse) = (at(RSP, FRAME_MASK), self.exit(Cause::Fault));
        self.emit(Instruction::with2(Code::Cmp_r64_rm64, register, mask));
        self.assembler.jump_if(ConditionCode::a, refuse);
        // The `and` changes nothing, unless the CPU has mispredicted that jump.
        self.emit(Instruction::with2(Code::And_r64_rm64, register, mask));
        if let Some(alignment) = alignment {
            self.emit(Instruction::with2(Code::Test_rm8_imm8, R11L, alignment - 1));
            self.assembler.jump_if(ConditionCode::ne, refuse);
            self.emit(Instruction::with2(Code::And_rm64_imm8, SCRATCH, -(alignment as i32)));
        }
        self.facts.masked(register);
    }

    /// Emits a check that exits unless the count of a block move is at most [`MAX_BLOCK`].
    pub fn limit_block(&mut self) {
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
        self.free_flags();
        body(self);
        self.facts.flags = None;
        if self.needs_flags {
            self.restore_flags();
        }
    }

    /// Makes sure that the program's flags can be had back after the real ones have changed.
    pub fn free_flags(&mut self) {
        let replay = self.facts.flags.take();
        if !self.flags_matter || self.deviation.flags != Flags::InPlace {
            return;
        }
        self.deviation.flags = replay.map_or(Flags::InFrame, Flags::ToReplay);
        if replay.is_none() {
            // pushf would move the kernel's stack pointer, and popf can set any flag.
            self.borrow(RAX);
            self.emit(Ok(Instruction::with(Code::Lahf)));
            self.emit(Instruction::with1(Code::Seto_rm8, AL));
            self.emit(store(at(RSP, FRAME_FLAGS), RAX));
            self.give_back();
        }
    }

    pub fn restore_flags(&mut self) {
        match std::mem::take(&mut self.deviation.flags) {
            Flags::InPlace => {}
            Flags::ToReplay(replay) => {
                replay.instructions().for_each(|it| self.emit(Ok(it)));
                self.facts.flags = Some(replay);
            }
            Flags::InFrame => {
                self.borrow(RAX);
                self.emit(load(RAX, at(RSP, FRAME_FLAGS)));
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
            self.leave(exit);
        }
        self.assembler.finish(entries)
    }
}
