// SPDX-License-Identifier: MIT
//! What one instruction does to the registers, and whether it misuses `current`.

use iced_x86::{Code, Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};

use super::image::Image;
use super::registers::{Registers, Task, Value};

/// The place of an instruction, as far as it matters for what the instruction may do.
pub struct Context<'a> {
    pub image: &'a Image,
    /// The fields of a task that the section may read.
    pub shared: &'a [&'a str],
    pub is_inside: bool,
}

const AFTER_THE_SECTION: &str = "uses the current of its section after the unlock";
const PASSES_ON: &str = "stores, compares or computes with current";

fn reads(access: OpAccess) -> bool {
    !matches!(
        access,
        OpAccess::None | OpAccess::Write | OpAccess::CondWrite | OpAccess::NoMemAccess
    )
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// Returns the register and the offset, if the instruction only sets its first operand to their sum.
/// Without a register, the offset is a constant.
fn as_sum(instruction: &Instruction) -> Option<(Option<Register>, i64)> {
    let (first, offset) = (instruction.op0_register(), instruction.memory_displacement64() as i64);
    if instruction.op0_kind() != OpKind::Register || !first.is_gpr64() {
        return None;
    }
    let immediate = instruction.try_immediate(1).ok().map(|number| number as i64);
    match instruction.mnemonic() {
        Mnemonic::Mov if instruction.op1_register().is_gpr64() => {
            Some((Some(instruction.op1_register()), 0))
        }
        Mnemonic::Mov => Some((None, immediate?)),
        Mnemonic::Add => Some((Some(first), immediate?)),
        Mnemonic::Sub => Some((Some(first), immediate?.wrapping_neg())),
        Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => Some((None, offset)),
        Mnemonic::Lea if instruction.memory_index() == Register::None => {
            let base = instruction.memory_base();
            base.is_gpr64().then_some((Some(base), offset))
        }
        _ => None,
    }
}

/// Applies an instruction to the function's frame, where the compiler may keep the lock's address.
/// Returns the value that the instruction loads from there, if it does only that.
fn apply_to_stack(
    instruction: &Instruction,
    info: &InstructionInfo,
    registers: &mut Registers,
) -> Option<Value> {
    let is_word = |number| instruction.op_register(number).is_gpr64();
    let (is_move, mut loaded) = (instruction.mnemonic() == Mnemonic::Mov, None);
    for memory in info.used_memory().iter().filter(|it| it.base() == Register::RSP) {
        let (offset, bytes) = (memory.displacement() as i64, memory.memory_size().size());
        if memory.index() != Register::None || bytes == 0 {
            registers.stack = None;
        } else if writes(memory.access()) {
            let value =
                (is_move && is_word(1)).then(|| registers.value(instruction.op1_register()));
            registers.store(offset, bytes, value);
        } else if is_move && is_word(0) {
            loaded = Some(registers.load(offset));
        }
    }

    let names_stack_pointer = (0..instruction.op_count())
        .any(|it| instruction.op_register(it) == Register::RSP)
        || instruction.mnemonic() == Mnemonic::Lea && instruction.memory_base() == Register::RSP
        || instruction.mnemonic() == Mnemonic::Leave;
    let moved = match as_sum(instruction) {
        Some((Some(Register::RSP), offset)) if instruction.op0_register() == Register::RSP => {
            Some(offset)
        }
        _ if names_stack_pointer => None,
        _ if instruction.mnemonic() == Mnemonic::Call => Some(0),
        _ => Some(instruction.stack_pointer_increment().into()),
    };
    registers.stack = registers.stack.zip(moved).map(|(stack, moved)| stack.wrapping_add(moved));
    loaded
}

impl Context<'_> {
    fn check_memory(&self, info: &InstructionInfo, registers: &Registers) -> Result<(), String> {
        for memory in info.used_memory() {
            let (verb, is_write) = match writes(memory.access()) {
                true => ("writes", true),
                false => ("reads", false),
            };
            let offset = memory.displacement() as i64;
            match (registers.task(memory.base()), memory.index()) {
                (Task::Own, _) if is_write && self.is_inside => {
                    return Err("writes to current".into());
                }
                (Task::None | Task::Own, _) => {}
                (Task::Combiner(start), index) => {
                    let (field, is_start) = self.image.task_field(start.wrapping_add(offset));
                    if is_write
                        || index != Register::None
                        || !is_start
                        || !self.shared.contains(&field)
                    {
                        return Err(format!("{verb} current->{field}"));
                    }
                }
                (Task::Stray, _) => return Err(self.stray_use().into()),
            }
        }
        Ok(())
    }

    fn stray_use(&self) -> &'static str {
        if self.is_inside { PASSES_ON } else { AFTER_THE_SECTION }
    }

    /// Fails if a pointer into the combiner is used for anything but to address its fields.
    fn check_operands(
        &self,
        instruction: &Instruction,
        info: &InstructionInfo,
        registers: &Registers,
    ) -> Result<(), String> {
        let operands = Vec::from_iter((0..instruction.op_count()).filter_map(|number| {
            let is_read =
                instruction.op_kind(number) == OpKind::Register && reads(info.op_access(number));
            is_read.then(|| instruction.op_register(number).full_register())
        }));
        let is_only_base = |register: Register| {
            !operands.contains(&register.full_register())
                && info
                    .used_memory()
                    .iter()
                    .any(|it| it.base() == register && it.index() != register)
        };
        let mut read = info.used_registers().iter().filter(|used| reads(used.access()));
        match read
            .any(|it| registers.task(it.register()) > Task::Own && !is_only_base(it.register()))
        {
            true => Err(self.stray_use().into()),
            false => Ok(()),
        }
    }

    /// Applies an instruction to `registers`, or says how it misuses `current`.
    pub fn apply(
        &self,
        instruction: &Instruction,
        info: &InstructionInfo,
        registers: &mut Registers,
    ) -> Result<(), String> {
        let first = instruction.op0_register();
        if let Some(value) = apply_to_stack(instruction, info, registers) {
            registers.set(first, value, Task::None);
            return Ok(());
        }
        if self.image.names_current(instruction) {
            if instruction.code() == Code::Mov_r64_rm64 {
                registers.forget(first, if self.is_inside { Task::Combiner(0) } else { Task::Own });
                return Ok(());
            } else if self.is_inside {
                return Err(PASSES_ON.into());
            }
        }
        if self.is_inside && instruction.mnemonic() == Mnemonic::Stac {
            return Err("touches user memory".into());
        }

        match as_sum(instruction) {
            Some((Some(source), _)) if registers.task(source) == Task::Stray => {
                return Err(self.stray_use().into());
            }
            Some((Some(source), offset)) => {
                let (value, task) = (registers.value(source), registers.task(source));
                registers.set(first, value.plus(offset), task.plus(offset));
            }
            Some((None, number)) => {
                registers.set(first, Value::constant(number as u64), Task::None)
            }
            None => {
                self.check_memory(info, registers)?;
                self.check_operands(instruction, info, registers)?;
                for used in info.used_registers().iter().filter(|used| writes(used.access())) {
                    let may_keep = used.access() == OpAccess::CondWrite;
                    let task = if may_keep { registers.task(used.register()) } else { Task::None };
                    registers.forget(used.register(), task);
                }
            }
        }
        Ok(())
    }
}
