// SPDX-License-Identifier: MIT
//! Rewrites an instruction's operands. The program's registers become the machine's, and a memory
//! operand gets an address that is known to be safe.
//!
//! The program's rsp is in r10, and its r10 and r11 are in the frame. An instruction that names one
//! of those two gets it in r11, or in a register that is borrowed temporarily.

use iced_x86::Register::{
    self, FS, None as NoRegister, R8, R9, R10, R11, R12, R13, R14, RDI, RIP, RSI, RSP,
};
use iced_x86::{
    Code, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, OpAccess, OpKind,
};

use super::emitter::{Emitter, at, constant, copy, lea, load, store};
use super::facts::{Address, REACH, Scratch, writes};
use super::registers::{SCRATCH, STACK};
use super::step::has_high_byte;
use crate::abi::{FRAME_R10, FRAME_R11};
use crate::allow;

const IN_FRAME: [(Register, i64); 2] = [(R10, FRAME_R10), (R11, FRAME_R11)];
/// The registers that may be borrowed. No instruction uses one of them implicitly, or names them
/// all.
const BORROWABLE: [Register; 5] = [R8, R9, R12, R13, R14];

/// Returns the machine register that holds the program's `register` between instructions, or `None`
/// if it is kept in the frame.
pub fn machine_register(register: Register) -> Option<Register> {
    match register {
        R10 | R11 => None,
        RSP => Some(STACK),
        other => Some(other),
    }
}

/// An instruction whose operands have been rewritten. [`Self::finish`] must be called after it has
/// been emitted.
pub struct Rewritten {
    pub instruction: Instruction,
    /// The registers that the instruction writes in place of frame slots, each with its slot.
    results: Vec<(Register, i64)>,
}

impl Rewritten {
    /// Emits the code that prepares the operands of `original`, and rewrites it to use them.
    pub fn new(out: &mut Emitter, original: &Instruction) -> Self {
        let mut this = Self { instruction: *original, results: Vec::new() };
        let mut stand_ins = vec![(RSP, STACK)];
        for (register, slot) in IN_FRAME.into_iter().filter(|(it, _)| names(original, *it)) {
            let stand_in = this.fetch(out, original, register, slot, &stand_ins);
            stand_ins.push((register, stand_in));
        }
        rename(&mut this.instruction, &stand_ins);

        if !is_thread_local(original) {
            this.instruction.set_segment_prefix(NoRegister);
        }
        if allow::accesses_memory(original) {
            make_address_safe(out, &mut this.instruction);
            if has_high_byte(original) {
                move_base_to_low_register(out, &mut this.instruction);
            }
        } else if original.is_ip_rel_memory_operand() {
            load_address_as_constant(&mut this.instruction);
        }
        this
    }

    /// Emits the code that stores results in the frame and restores the borrowed registers.
    pub fn finish(self, out: &mut Emitter) {
        for (register, slot) in self.results {
            out.emit(store(at(RSP, slot), register));
            out.facts.scratch.take_if(|held| *held == Scratch::Slot(slot));
            if register == SCRATCH {
                out.facts.scratch = Some(Scratch::Slot(slot));
            }
        }
        while out.give_back().is_some() {}
    }

    fn fetch(
        &mut self,
        out: &mut Emitter,
        original: &Instruction,
        register: Register,
        slot: i64,
        stand_ins: &[(Register, Register)],
    ) -> Register {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(original);
        let accesses = || {
            let is_it = |&operand: &u32| is_operand(original, operand, register);
            (0..original.op_count()).filter(is_it).map(|operand| info.op_access(operand))
        };
        // A write to 8 or 16 bits keeps the rest, and bsf may keep all.
        let is_replaced = original.op0_register().size() >= 4
            && !matches!(original.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr)
            && accesses().all(|access| access == OpAccess::Write);
        let is_read = accesses().next().is_some() && !is_replaced;
        let is_address = address_registers(original).contains(&register);

        // r11 may be needed for the address, and then cannot hold an input as well.
        let is_free = |it: &Register| stand_ins.iter().all(|(_, taken)| taken != it);
        let stays_on_stack = original.memory_base() == RSP && !may_need_scratch(original);
        let suits_scratch = !is_read || !allow::accesses_memory(original) || stays_on_stack;
        let stand_in = if is_free(&SCRATCH) && suits_scratch {
            SCRATCH
        } else {
            let spare = BORROWABLE.into_iter().find(|it| is_free(it) && !names(original, *it));
            let spare = spare.expect("an instruction names at most four registers");
            out.borrow(spare);
            spare
        };

        let held = (stand_in == SCRATCH).then_some(Scratch::Slot(slot));
        if (is_read || is_address) && (held.is_none() || held != out.facts.scratch) {
            out.emit(load(stand_in, at(RSP, slot)));
            out.facts.scratch = held.or(out.facts.scratch);
        }
        if accesses().any(writes) {
            self.results.push((stand_in, slot));
        }
        stand_in
    }
}

fn is_operand(instruction: &Instruction, operand: u32, register: Register) -> bool {
    instruction.op_kind(operand) == OpKind::Register
        && instruction.op_register(operand).full_register() == register
}

fn address_registers(instruction: &Instruction) -> [Register; 2] {
    [instruction.memory_base(), instruction.memory_index()].map(Register::full_register)
}

/// Whether `register` is an operand of an instruction, or a part of its address.
pub fn names(instruction: &Instruction, register: Register) -> bool {
    (0..instruction.op_count()).any(|operand| is_operand(instruction, operand, register))
        || address_registers(instruction).contains(&register)
}

fn rename(instruction: &mut Instruction, stand_ins: &[(Register, Register)]) {
    let renamed = |register: Register| {
        let Some((_, to)) = stand_ins.iter().find(|(from, _)| *from == register.full_register())
        else {
            return register;
        };
        let first = match register.size() {
            1 => Register::R8L,
            2 => Register::R8W,
            4 => Register::R8D,
            _ => R8,
        };
        first + (to.number() - R8.number()) as u32
    };
    for operand in 0..instruction.op_count() {
        if instruction.op_kind(operand) == OpKind::Register {
            instruction.set_op_register(operand, renamed(instruction.op_register(operand)));
        }
    }
    instruction.set_memory_base(renamed(instruction.memory_base()));
    instruction.set_memory_index(renamed(instruction.memory_index()));
}

fn is_thread_local(instruction: &Instruction) -> bool {
    instruction.segment_prefix() == FS && allow::accesses_memory(instruction)
}

/// Whether a memory operand's address may have to be computed in r11. It is false if masking the
/// base register is enough.
pub fn may_need_scratch(instruction: &Instruction) -> bool {
    !instruction.memory_base().is_gpr64()
        || instruction.memory_index() != NoRegister
        || displacement(instruction).abs() > REACH
        || is_thread_local(instruction)
        || allow::atomic_alignment(instruction).is_some()
}

pub fn displacement(instruction: &Instruction) -> i64 {
    instruction.memory_displacement64() as i64
}

pub fn memory_operand(instruction: &Instruction) -> MemoryOperand {
    let (base, displacement) = (instruction.memory_base(), displacement(instruction));
    let size = if base == NoRegister { 8 } else { u32::from(displacement != 0) };
    let (index, scale) = (instruction.memory_index(), instruction.memory_index_scale());
    MemoryOperand::new(base, index, scale, displacement, size, false, instruction.segment_prefix())
}

fn load_address_as_constant(lea: &mut Instruction) {
    let (register, address) = (lea.op0_register(), lea.ip_rel_memory_address());
    let built = if register.is_gpr64() {
        constant(register, address)
    } else {
        Instruction::with2(Code::Mov_r32_imm32, register, address as u32)
    };
    *lea = built.expect("lea writes a register of 32 or 64 bits");
}

fn make_address_safe(out: &mut Emitter, instruction: &mut Instruction) {
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    let (offset, alignment) = (displacement(instruction), allow::atomic_alignment(instruction));

    if alignment.is_none() {
        // The runtime has checked the FS base, but not what a register adds to it.
        let is_constant = base == NoRegister && index == NoRegister;
        let is_known = is_constant || base != RIP && !is_thread_local(instruction);
        if is_known && out.facts.is_safe(base, index, offset) {
            if base == NoRegister {
                instruction.set_memory_displ_size(8);
            }
            return;
        }
        if let Some(distance) = distance_from_scratch(out, instruction) {
            return point_at_scratch(instruction, distance);
        }
        // A mask on the base serves later accesses too.
        let base_is_pointer = base != NoRegister && offset.abs() <= REACH && is_known;
        let index_is_safe = index == NoRegister || index != base && out.facts.is_small(index);
        if base_is_pointer && index_is_safe && out.mask_keeps(base) && out.mask_keeps(index) {
            return out.mask(base, None);
        }
    }

    compute_address(out, instruction);
    if is_thread_local(instruction) {
        out.mask_thread_local(alignment);
    } else if alignment.is_some() || base != RIP {
        out.mask(SCRATCH, alignment);
    }
    let address = Address::of(instruction);
    if !address.depends_on(SCRATCH) && !is_thread_local(instruction) {
        out.facts.scratch = Some(Scratch::Masked(address));
    }
    point_at_scratch(instruction, 0);
}

/// Replaces r10 or r11 as the base of a safe address with a borrowed rsi or rdi.
fn move_base_to_low_register(out: &mut Emitter, instruction: &mut Instruction) {
    let base = instruction.memory_base();
    if base == STACK || base == SCRATCH {
        let spare = if instruction.memory_index() == RSI { RDI } else { RSI };
        out.borrow(spare);
        out.emit(copy(spare, base));
        instruction.set_memory_base(spare);
    }
}

/// Returns the distance of an operand from the masked address that r11 still holds, if it is within
/// reach. This helps unrolled loops, which access several neighbours with one index.
fn distance_from_scratch(out: &Emitter, instruction: &Instruction) -> Option<i64> {
    match out.facts.scratch? {
        Scratch::Masked(held) if !is_thread_local(instruction) => {
            Address::of(instruction).distance_from(held)
        }
        _ => None,
    }
}

fn point_at_scratch(instruction: &mut Instruction, distance: i64) {
    instruction.set_segment_prefix(NoRegister);
    instruction.set_memory_base(SCRATCH);
    instruction.set_memory_index(NoRegister);
    instruction.set_memory_index_scale(1);
    instruction.set_memory_displacement64(distance as u64);
    instruction.set_memory_displ_size(u32::from(distance != 0));
}

/// Puts the address in r11, without any segment's base.
fn compute_address(out: &mut Emitter, instruction: &Instruction) {
    if instruction.is_ip_rel_memory_operand() {
        return out.emit(constant(SCRATCH, instruction.ip_rel_memory_address()));
    }
    let operand = MemoryOperand { segment_prefix: NoRegister, ..memory_operand(instruction) };
    out.emit(lea(SCRATCH, operand));
}
