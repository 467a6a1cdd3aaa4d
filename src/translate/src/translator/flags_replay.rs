// SPDX-License-Identifier: MIT
//! Recomputes the flags after a mask has overwritten them, which is cheaper than saving them.

use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, OpKind, Register};

use crate::allow;

/// The largest constant whose addition is undone and redone. A larger one would lose what is known
/// of a pointer.
const MAX_STEP: i64 = 128;

/// Instructions that give the flags their present values, and leave all else as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlagsReplay {
    undo: Option<Instruction>,
    redo: Instruction,
}

impl FlagsReplay {
    /// Returns a way to recompute the flags that `instruction` has just set, if there is one.
    pub fn after(instruction: &Instruction) -> Option<Self> {
        let result = instruction.op0_register();
        if instruction.op0_kind() != OpKind::Register || !result.is_gpr() {
            return None;
        }
        let step = instruction.try_immediate(1).ok().map(|step| i64::from(step as i32));
        let (undo, redo) = match instruction.mnemonic() {
            // A comparison with memory cannot be repeated, because the memory may have changed.
            Mnemonic::Cmp | Mnemonic::Test if !allow::has_memory_operand(instruction) => {
                (None, *instruction)
            }
            Mnemonic::And | Mnemonic::Or | Mnemonic::Xor => (None, test(result)?),
            Mnemonic::Add => (Some(moved(result, -step?)?), *instruction),
            Mnemonic::Sub => (Some(moved(result, step?)?), *instruction),
            _ => return None,
        };
        Some(Self { undo, redo })
    }

    pub fn depends_on(&self, register: Register) -> bool {
        [self.redo.op0_register(), self.redo.op1_register()]
            .iter()
            .any(|it| it.full_register() == register.full_register())
    }

    pub fn instructions(self) -> impl Iterator<Item = Instruction> {
        self.undo.into_iter().chain([self.redo])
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
