// SPDX-License-Identifier: MIT
//! Recomputes the flags after a mask has overwritten them, which is cheaper than saving them.

use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, OpKind, Register};

use super::registers::{SCRATCH, STACK};
use crate::allow;

/// The largest constant whose addition is undone and redone. A larger one would lose what is known
/// of a pointer.
const MAX_STEP: i64 = 256;

/// Instructions that give the flags their present values, and leave all else as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlagsReplay {
    undo: Option<Instruction>,
    redo: Instruction,
    /// How far the stack pointer has moved since the flags were set, if they depend on it.
    stack_moved: i64,
}

impl FlagsReplay {
    /// Returns a way to recompute the flags that `instruction` has just set, if there is one.
    pub fn after(instruction: &Instruction) -> Option<Self> {
        let result = instruction.op0_register();
        if instruction.op0_kind() != OpKind::Register || !result.is_gpr() {
            return None;
        }
        let step = instruction.try_immediate(1).ok().map(|step| i64::from(step as i32));
        let (undo, redo) = match (instruction.mnemonic(), step) {
            // A comparison with memory cannot be repeated, because the memory may have changed.
            (Mnemonic::Cmp | Mnemonic::Test, _) if !allow::has_memory_operand(instruction) => {
                (None, *instruction)
            }
            (Mnemonic::And | Mnemonic::Or | Mnemonic::Xor, _) => (None, test(result)?),
            (Mnemonic::Add, Some(step)) => (Some(moved(result, -step)?), *instruction),
            (Mnemonic::Sub, Some(step)) => (Some(moved(result, step)?), *instruction),
            (Mnemonic::Add | Mnemonic::Sub, None) => (Some(opposite(instruction)?), *instruction),
            _ => return None,
        };
        // Translated code overwrites r11 at any time.
        Some(Self { undo, redo, stack_moved: 0 }).filter(|it| !it.depends_on(SCRATCH))
    }

    /// Returns the replay for use once the stack pointer has moved `by` that much more.
    pub fn after_stack_move(self, by: i64) -> Option<Self> {
        let stack_moved = if self.depends_on(STACK) { self.stack_moved + by } else { 0 };
        (stack_moved.abs() <= MAX_STEP).then_some(Self { stack_moved, ..self })
    }

    pub fn depends_on(&self, register: Register) -> bool {
        [self.redo.op0_register(), self.redo.op1_register()]
            .iter()
            .any(|it| it.full_register() == register.full_register())
    }

    /// Whether the replay makes the checker forget that a register has been masked.
    pub fn hides_masks(&self) -> bool {
        self.undo.is_some_and(|undo| undo.mnemonic() != Mnemonic::Lea)
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        let [back, forth] =
            [-self.stack_moved, self.stack_moved].map(|by| moved(STACK, by).filter(|_| by != 0));
        [back, self.undo, Some(self.redo), forth].into_iter().flatten()
    }
}

fn test(register: Register) -> Option<Instruction> {
    let code = match register.size() {
        1 => Code::Test_rm8_r8,
        2 => Code::Test_rm16_r16,
        4 => Code::Test_rm32_r32,
        _ => Code::Test_rm64_r64,
    };
    Instruction::with2(code, register, register).ok()
}

fn moved(register: Register, by: i64) -> Option<Instruction> {
    let code = match register.size() {
        _ if by.abs() > MAX_STEP => return None,
        4 => Code::Lea_r32_m,
        8 => Code::Lea_r64_m,
        _ => return None,
    };
    let address = MemoryOperand::with_base_displ(register.full_register(), by);
    Instruction::with2(code, register, address).ok()
}

/// Returns the instruction that undoes an addition or a subtraction of two registers.
fn opposite(instruction: &Instruction) -> Option<Instruction> {
    let (result, operand) = (instruction.op0_register(), instruction.op1_register());
    let code = match (instruction.mnemonic(), result.size()) {
        _ if instruction.op1_kind() != OpKind::Register || result == operand => return None,
        // The stack pointer has to stay masked.
        _ if result.full_register() == STACK => return None,
        (Mnemonic::Add, 4) => Code::Sub_rm32_r32,
        (Mnemonic::Add, 8) => Code::Sub_rm64_r64,
        (_, 4) => Code::Add_rm32_r32,
        (_, 8) => Code::Add_rm64_r64,
        _ => return None,
    };
    Instruction::with2(code, result, operand).ok()
}
