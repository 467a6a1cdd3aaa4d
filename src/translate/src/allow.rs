// SPDX-License-Identifier: MIT
//! The instructions that may run in the kernel as they are, once their operands are made safe.
//! Branches and stack operations are not here: the translator spells those out.

use iced_x86::{
    ConditionCode, CpuidFeature as Feature, FlowControl, Instruction, Mnemonic as M, OpKind,
};

/// Whether an instruction is one that every x86-64 CPU has, and that only a memory operand can make
/// fault.
#[rustfmt::skip]
fn is_basic(instruction: &Instruction) -> bool {
    let is_set_or_cmov = instruction.condition_code() != ConditionCode::None
        && matches!(instruction.cpuid_features(), [Feature::INTEL386 | Feature::CMOV]);
    is_set_or_cmov || matches!(
        instruction.mnemonic(),
        M::Mov | M::Movzx | M::Movsx | M::Movsxd | M::Lea | M::Bswap
        | M::Add | M::Adc | M::Sub | M::Sbb | M::Inc | M::Dec | M::Neg | M::Cmp | M::Mul | M::Imul
        | M::And | M::Or | M::Xor | M::Not | M::Test
        | M::Shl | M::Sal | M::Shr | M::Sar | M::Shld | M::Shrd | M::Rol | M::Ror | M::Rcl | M::Rcr
        | M::Bt | M::Bts | M::Btr | M::Btc | M::Bsf | M::Bsr
        | M::Cbw | M::Cwde | M::Cdqe | M::Cwd | M::Cdq | M::Cqo
        | M::Clc | M::Stc | M::Cmc | M::Lahf | M::Sahf
        | M::Xchg | M::Xadd | M::Cmpxchg | M::Cmpxchg8b
        | M::Pause | M::Lfence | M::Sfence | M::Mfence | M::Rdtsc
    )
}

/// Whether an instruction is one of the allowed ones that can fault on their operands' values, or
/// because the CPU lacks them.
#[rustfmt::skip]
fn is_extended(instruction: &Instruction) -> bool {
    let only_computes = |feature: &Feature| matches!(
        feature,
        Feature::POPCNT | Feature::LZCNT | Feature::BMI1 | Feature::BMI2 | Feature::ADX
        | Feature::MOVBE | Feature::SSE | Feature::SSE2 | Feature::SSE3 | Feature::SSSE3
        | Feature::SSE4_1 | Feature::SSE4_2 | Feature::AVX | Feature::AVX2 | Feature::FMA
        | Feature::F16C | Feature::AES | Feature::PCLMULQDQ | Feature::SHA
        | Feature::AVX512F | Feature::AVX512VL | Feature::AVX512BW | Feature::AVX512DQ
    );
    match instruction.mnemonic() {
        M::Div | M::Idiv | M::Cmpxchg16b | M::Rdtscp | M::Xtest => true,
        // These are the few instructions of those extensions that do more than compute.
        M::Ldmxcsr | M::Vldmxcsr | M::Cvtpi2ps | M::Cvtpi2pd => false,
        _ => !is_hint(instruction) && instruction.cpuid_features().iter().all(only_computes),
    }
}

/// Whether an instruction has no effect that a program can observe, so that it can be left out.
#[rustfmt::skip]
pub fn is_hint(instruction: &Instruction) -> bool {
    matches!(
        instruction.mnemonic(),
        M::Nop | M::Endbr64
        | M::Prefetchnta | M::Prefetcht0 | M::Prefetcht1 | M::Prefetcht2 | M::Prefetchw
    )
}

/// Whether an instruction is `rep movs` or `rep stos`, with 64-bit addresses.
pub fn is_block_move(instruction: &Instruction) -> bool {
    let moves = matches!(instruction.mnemonic(), M::Movsb | M::Movsw | M::Movsd | M::Movsq);
    let fills = matches!(instruction.mnemonic(), M::Stosb | M::Stosw | M::Stosd | M::Stosq);
    (moves || fills)
        && instruction.op0_kind() == OpKind::MemoryESRDI
        && instruction.has_rep_prefix()
        && !instruction.has_repne_prefix()
        && !instruction.has_segment_prefix()
}

fn has_plain_operands(instruction: &Instruction) -> bool {
    (0..instruction.op_count()).all(|operand| match instruction.op_kind(operand) {
        OpKind::Register => {
            let register = instruction.op_register(operand);
            register.is_gpr() || register.is_vector_register() || register.is_k()
        }
        OpKind::Memory => !instruction.is_vsib(),
        _ => instruction.try_immediate(operand).is_ok(),
    })
}

/// Whether an instruction is a bit test on memory with its bit number in a register. Such an
/// instruction can reach far beyond its operand.
fn is_bit_string(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), M::Bt | M::Bts | M::Btr | M::Btc)
        && instruction.op0_kind() == OpKind::Memory
        && instruction.op1_kind() == OpKind::Register
}

/// Whether an instruction is a `pause` with an extra prefix. With a REX prefix, AMD's CPUs run it
/// as `xchg r8, rax`.
fn is_prefixed_pause(instruction: &Instruction) -> bool {
    instruction.mnemonic() == M::Pause && instruction.len() > 2
}

/// Whether an instruction is on the allow-list, and has only operands and prefixes that are
/// allowed.
pub fn is_allowed(instruction: &Instruction) -> bool {
    is_block_move(instruction)
        || (is_basic(instruction) || is_extended(instruction))
            && instruction.flow_control() == FlowControl::Next
            && has_plain_operands(instruction)
            && !is_bit_string(instruction)
            && !is_prefixed_pause(instruction)
            && !instruction.has_rep_prefix()
            && !instruction.has_repne_prefix()
}

/// Whether an instruction whose first operand is a 32-bit register always clears that register's
/// upper half. `bsf` does not, nor `tzcnt` on a CPU that runs it as `bsf`.
#[rustfmt::skip]
pub fn clears_upper_half(instruction: &Instruction) -> bool {
    matches!(
        instruction.mnemonic(),
        M::Mov | M::Movzx | M::Movsx | M::Lea | M::Add | M::Sub | M::Inc | M::Dec | M::Neg | M::Not
        | M::And | M::Or | M::Xor | M::Shl | M::Shr | M::Pmovmskb | M::Vpmovmskb | M::Kmovd
    )
}

pub fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

pub fn accesses_memory(instruction: &Instruction) -> bool {
    has_memory_operand(instruction) && instruction.mnemonic() != M::Lea
}

pub fn may_fault(instruction: &Instruction) -> bool {
    accesses_memory(instruction) || !is_basic(instruction)
}

/// Returns the alignment in bytes that an atomic access needs, or `None` if the instruction needs
/// none. An atomic access that splits a cache line is fatal in the kernel.
pub fn atomic_alignment(instruction: &Instruction) -> Option<u32> {
    let is_atomic = instruction.has_lock_prefix()
        || instruction.mnemonic() == M::Xchg && has_memory_operand(instruction);
    Some(instruction.memory_size().size() as u32).filter(|&size| is_atomic && size > 1)
}

#[cfg(test)]
mod tests {
    use iced_x86::Code;

    use super::*;

    /// Guards against an extension that has more in it than was thought.
    #[test]
    fn nothing_on_the_list_is_privileged_or_touches_other_state() {
        let listed = Code::values().filter(|&code| {
            let mut instruction = Instruction::default();
            instruction.set_code(code);
            code.op_code().mode64() && (is_basic(&instruction) || is_extended(&instruction))
        });
        let mut count = 0;
        for code in listed.filter(|code| code.flow_control() == FlowControl::Next) {
            // Operands rule out the moves to and from control and debug registers.
            assert!(!code.is_privileged() || code.mnemonic() == M::Mov, "{code:?}");
            assert!(
                !code.is_stack_instruction() && !code.is_save_restore_instruction(),
                "{code:?}"
            );
            count += 1;
        }
        assert!(count > 2000, "{count}");
    }
}
