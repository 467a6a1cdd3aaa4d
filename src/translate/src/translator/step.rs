// SPDX-License-Identifier: MIT
//! Decodes one instruction of the program, and classifies it for the translator.

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, Register};

use crate::abi::Cause;
use crate::allow;

/// The limit below which an address belongs to user space, under both 4-level and 5-level paging.
pub const LOW_ADDRESSES: u64 = 1 << 47;

/// The way in which an instruction is translated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A hint, which is left out.
    Nothing,
    /// An instruction on the allow-list, which runs as it is once its operands are safe.
    Plain,
    Push,
    Pop,
    Leave,
    Jump(u64),
    /// A conditional jump to this address.
    Branch(u64),
    Call(u64),
    IndirectJump,
    IndirectCall,
    Return,
    /// The path ends before this instruction.
    Exit(Cause),
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub instruction: Instruction,
    pub step: Step,
}

impl Node {
    pub fn exit(cause: Cause) -> Self {
        Self { instruction: Instruction::default(), step: Step::Exit(cause) }
    }

    /// Decodes the instruction at `address`, or returns `None` if `bytes` end before it does.
    pub fn decode(bytes: &[u8], address: u64) -> Option<Self> {
        let mut decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
        let instruction = decoder.decode();
        if decoder.last_error() == iced_x86::DecoderError::NoMoreBytes {
            return None;
        }
        // Intel and AMD read some prefixes differently, so both decodings must agree.
        let on_amd = Decoder::with_ip(64, bytes, address, DecoderOptions::AMD).decode();
        let step = step_of(&instruction).filter(|_| on_amd == instruction);
        Some(step.map_or(Self::exit(Cause::Instruction), |step| Self { instruction, step }))
    }
}

fn step_of(instruction: &Instruction) -> Option<Step> {
    let target = Some(instruction.near_branch64()).filter(|&target| target < LOW_ADDRESSES);
    let step = match instruction.code() {
        _ if instruction.next_ip() >= LOW_ADDRESSES => return None,
        _ if allow::is_hint(instruction) => return Some(Step::Nothing),
        Code::Syscall if instruction.len() == 2 => Step::Exit(Cause::Syscall),
        Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 => Step::Push,
        Code::Pop_r64 if instruction.op0_register() != Register::RSP => Step::Pop,
        Code::Leaveq => Step::Leave,
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Step::Jump(target?),
        Code::Call_rel32_64 => Step::Call(target?),
        Code::Jmp_rm64 => Step::IndirectJump,
        Code::Call_rm64 => Step::IndirectCall,
        Code::Retnq => Step::Return,
        _ if instruction.is_jcc_short_or_near() => Step::Branch(target?),
        _ if allow::is_allowed(instruction) => Step::Plain,
        _ => return None,
    };
    can_rewrite_operands(instruction).then_some(step)
}

/// Whether an instruction names ah, bh, ch or dh, which cannot be encoded together with r10 or r11.
pub fn has_high_byte(instruction: &Instruction) -> bool {
    (0..instruction.op_count())
        .any(|operand| (Register::AH..=Register::BH).contains(&instruction.op_register(operand)))
}

fn can_rewrite_operands(instruction: &Instruction) -> bool {
    let registers = || (0..instruction.op_count()).map(|operand| instruction.op_register(operand));
    if !allow::has_memory_operand(instruction) {
        return !(has_high_byte(instruction)
            && registers().any(|it| it.full_register() == Register::RSP));
    }

    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    if instruction.mnemonic() == Mnemonic::Lea {
        return base != Register::EIP && !instruction.op0_register().is_gpr16();
    }
    let is_wide = |it: Register| it == Register::None || it.is_gpr64();
    let address = instruction.memory_displacement64();
    let is_thread_local = instruction.segment_prefix() == Register::FS;
    let is_reachable = match (base, index) {
        (Register::RIP, _) => !is_thread_local && address < LOW_ADDRESSES,
        (Register::None, Register::None) => i32::try_from(address as i64).is_ok(),
        _ => is_wide(base) && is_wide(index),
    };
    is_reachable && !is_absolute_move(instruction) && instruction.segment_prefix() != Register::GS
}

/// Whether an instruction is one of the forms of `mov` whose encoding has no base register.
#[rustfmt::skip]
fn is_absolute_move(instruction: &Instruction) -> bool {
    matches!(
        instruction.code(),
        Code::Mov_AL_moffs8 | Code::Mov_AX_moffs16 | Code::Mov_EAX_moffs32 | Code::Mov_RAX_moffs64
        | Code::Mov_moffs8_AL | Code::Mov_moffs16_AX | Code::Mov_moffs32_EAX | Code::Mov_moffs64_RAX
    )
}
