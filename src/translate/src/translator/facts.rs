// SPDX-License-Identifier: MIT
//! What the translator knows about the machine's registers, which lets it leave masks out.
//!
//! The checker works these facts out again by itself, and must find at least as much.

use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpAccess, OpKind, Register};

use super::flags_replay::FlagsReplay;
use super::registers::{SCRATCH, STACK};
use super::step::LOW_ADDRESSES;
use crate::allow;

/// How far below zero the program's stack pointer may be between two of its instructions.
const STACK_SLACK: i64 = 1024;
/// How far from a user address an operand may point without a mask of its own.
pub const REACH: i64 = 32 << 10;
const HIGHEST_FLOOR: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Value {
    Unknown,
    /// A value that fits in 32 bits.
    Small,
    /// A user address, or a value close to one, with this signed lower bound.
    AtLeast(i64),
}

impl Value {
    fn floor(self) -> Option<i64> {
        match self {
            Self::Unknown => None,
            Self::Small => Some(0),
            Self::AtLeast(floor) => Some(floor),
        }
    }

    fn plus(self, offset: i64) -> Self {
        match self.floor() {
            Some(floor) if offset.abs() <= REACH && floor + offset >= -REACH => {
                Self::AtLeast(HIGHEST_FLOOR.min(floor + offset))
            }
            _ => Self::Unknown,
        }
    }
}

/// What r11 still holds from an earlier instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scratch {
    /// The masked value of this address.
    Masked(Address),
    /// The program's register that lives in this slot of the frame.
    Slot(i64),
}

/// The registers and constants from which a memory operand's address is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    base: Register,
    index: Register,
    scale: u32,
    displacement: i64,
}

impl Address {
    pub fn of(instruction: &Instruction) -> Self {
        Self {
            base: instruction.memory_base(),
            index: instruction.memory_index(),
            scale: instruction.memory_index_scale(),
            displacement: instruction.memory_displacement64() as i64,
        }
    }

    /// Returns the distance from `other` to this address, if the two differ only in their
    /// displacements, and by no more than [`REACH`].
    pub fn distance_from(self, other: Self) -> Option<i64> {
        let distance = self.displacement - other.displacement;
        let is_alike = Self { displacement: other.displacement, ..self } == other;
        (is_alike && distance.abs() <= REACH).then_some(distance)
    }

    /// Returns the same address, in terms of registers of which one has moved by `step`.
    fn after_step(self, register: Register, step: i64) -> Self {
        let scale = i64::from(self.base == register)
            + i64::from(self.index == register) * i64::from(self.scale);
        Self { displacement: self.displacement - scale * step, ..self }
    }

    pub fn depends_on(self, register: Register) -> bool {
        [self.base, self.index].contains(&register.full_register())
    }
}

/// What is known of the registers and the budget at one point in the translated code.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    registers: [Value; 16],
    /// An upper bound on the number of instructions that have run since the budget was last
    /// charged.
    pub uncharged: u32,
    /// A way to recompute the current flags, if there is one.
    pub flags: Option<FlagsReplay>,
    pub scratch: Option<Scratch>,
}

impl Facts {
    /// Returns the facts that always hold, which are all that is known at an entry or the head of a
    /// loop.
    pub fn least() -> Self {
        let registers = [Value::Unknown; 16];
        let mut facts = Self { registers, uncharged: 0, flags: None, scratch: None };
        facts.set(STACK, Value::AtLeast(-STACK_SLACK));
        facts
    }

    /// Returns the facts that hold where two paths join, whichever of them was taken.
    pub fn or(mut self, other: Self) -> Self {
        for (value, other) in self.registers.iter_mut().zip(other.registers) {
            if *value != other {
                let floors = value.floor().zip(other.floor());
                *value = floors.map_or(Value::Unknown, |(a, b)| Value::AtLeast(a.min(b)));
            }
        }
        Self {
            registers: self.registers,
            uncharged: self.uncharged.max(other.uncharged),
            flags: self.flags.filter(|_| self.flags == other.flags),
            scratch: self.scratch.filter(|_| self.scratch == other.scratch),
        }
    }

    /// Whether an access with this base, index and displacement needs no mask.
    pub fn is_safe(&self, base: Register, index: Register, displacement: i64) -> bool {
        let floor = if base == Register::None { Some(0) } else { self.get(base).floor() };
        floor.is_some_and(|floor| floor + displacement >= -REACH)
            && (index == Register::None || self.get(index) == Value::Small)
    }

    pub fn is_small(&self, register: Register) -> bool {
        self.get(register) == Value::Small
    }

    /// Whether the program's stack pointer may be more than [`STACK_SLACK`] below zero.
    pub fn stack_needs_mask(&self) -> bool {
        self.get(STACK).floor().is_none_or(|floor| floor < -STACK_SLACK)
    }

    /// Records that `register` has been masked.
    pub fn masked(&mut self, register: Register) {
        self.set(register, Value::AtLeast(0));
    }

    /// Records an access at `displacement` from the stack pointer. Since it did not fault, it gives
    /// a lower bound on the stack pointer.
    pub fn stack_was_used(&mut self, displacement: i64) {
        self.set(STACK, Value::AtLeast(HIGHEST_FLOOR.min(-displacement)));
    }

    /// Updates the facts for the effects of `instruction`.
    pub fn follow(&mut self, instruction: &Instruction, info: &InstructionInfo) {
        let result = self.result_of(instruction);
        // A loop's accesses stay within reach of one masked address for several turns.
        let moved = match (self.scratch, step_of(instruction), instruction.op0_register()) {
            (Some(Scratch::Masked(held)), Some(step), register) if register != SCRATCH => {
                Some(Scratch::Masked(held.after_step(register, step)))
            }
            _ => None,
        };
        for used in info.used_registers().iter().filter(|used| used.register().is_gpr()) {
            if writes(used.access()) {
                self.forget(used.register());
            }
        }
        if may_change_flags(instruction) {
            self.flags = FlagsReplay::after(instruction);
        }
        self.scratch = moved.or(self.scratch);
        if result != Value::Unknown {
            self.set(instruction.op0_register(), result);
        }
    }

    fn forget(&mut self, register: Register) {
        self.set(register, Value::Unknown);
        self.flags.take_if(|replay| replay.depends_on(register));
        self.scratch.take_if(|held| {
            register.full_register() == SCRATCH
                || matches!(held, Scratch::Masked(address) if address.depends_on(register))
        });
    }

    fn result_of(&self, instruction: &Instruction) -> Value {
        use Mnemonic::{And, Lea, Mov};
        let destination = instruction.op0_register();
        if instruction.op0_kind() != OpKind::Register {
            return Value::Unknown;
        }
        let constant = instruction.try_immediate(1).ok().filter(|_| instruction.op_count() == 2);
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        match (instruction.mnemonic(), constant) {
            _ if destination.is_gpr32() && allow::clears_upper_half(instruction) => Value::Small,
            _ if !destination.is_gpr64() => Value::Unknown,
            (Mov, Some(constant)) if constant < LOW_ADDRESSES => Value::AtLeast(0),
            (Mov, None) if instruction.op1_kind() == OpKind::Register => {
                self.get(instruction.op1_register())
            }
            (And, Some(mask)) if mask as i64 >= 0 => Value::Small,
            (And, Some(mask))
                if mask as i64 >= -4096 && self.get(destination).floor() >= Some(0) =>
            {
                Value::AtLeast(0)
            }
            (Lea, _) if base.is_gpr64() && index == Register::None => {
                self.get(base).plus(instruction.memory_displacement64() as i64)
            }
            _ => step_of(instruction).map_or(Value::Unknown, |it| self.get(destination).plus(it)),
        }
    }

    fn get(&self, register: Register) -> Value {
        self.registers[register.full_register().number()]
    }

    fn set(&mut self, register: Register, value: Value) {
        self.registers[register.full_register().number()] = value;
    }
}

/// Returns the constant that an instruction adds to a 64-bit register, if that is what it does.
fn step_of(instruction: &Instruction) -> Option<i64> {
    let register = instruction.op0_register();
    if instruction.op0_kind() != OpKind::Register || !register.is_gpr64() {
        return None;
    }
    let constant = || instruction.try_immediate(1).ok().map(|it| it as i64);
    let is_own_base =
        instruction.memory_base() == register && instruction.memory_index() == Register::None;
    match instruction.mnemonic() {
        Mnemonic::Add => constant(),
        Mnemonic::Sub => constant().map(|it| -it),
        Mnemonic::Inc => Some(1),
        Mnemonic::Dec => Some(-1),
        Mnemonic::Lea if is_own_base => Some(instruction.memory_displacement64() as i64),
        _ => None,
    }
}

/// A shift or a rotation that comes to nothing is decoded as changing no flag, but a CPU may still
/// change the overflow flag.
pub fn may_change_flags(instruction: &Instruction) -> bool {
    use Mnemonic::{Rcl, Rcr, Rol, Ror, Sal, Sar, Shl, Shld, Shr, Shrd};
    instruction.rflags_modified() != 0
        || matches!(
            instruction.mnemonic(),
            Rcl | Rcr | Rol | Ror | Sal | Sar | Shl | Shld | Shr | Shrd
        )
}

pub fn writes(access: OpAccess) -> bool {
    matches!(
        access,
        OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
    )
}
