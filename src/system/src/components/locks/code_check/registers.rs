// SPDX-License-Identifier: MIT
//! What is known of the registers at one point in a function, on all the paths that lead there.

use std::array;
use std::collections::HashMap;

use iced_x86::Register;

const COUNT: usize = 16;
/// The index after the registers', for the address of the lock that is held.
const LOCK: usize = COUNT;
/// The number of words at the top of a function's frame whose values are kept, after the lock's.
const SLOTS: usize = 32;
const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];
const OTHER_SCRATCH: [Register; 3] = [Register::RAX, Register::R10, Register::R11];

/// An unknown number plus an offset. Values with the same `base` have the same unknown number,
/// which for the base 0 is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    base: usize,
    offset: i64,
}

impl Value {
    pub fn constant(number: u64) -> Self {
        Self { base: 0, offset: number as i64 }
    }

    pub fn as_constant(self) -> Option<u64> {
        (self.base == 0).then_some(self.offset as u64)
    }

    pub fn plus(self, more: i64) -> Self {
        Self { offset: self.offset.wrapping_add(more), ..self }
    }
}

/// Which task a register may point into. A later variant allows less than an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    None,
    /// `current` as it was read outside the section.
    Own,
    /// `current` as it was read inside the section, plus this offset.
    Combiner(i64),
    /// The same after the section has ended, or with an offset that is not known.
    Stray,
}

impl Task {
    pub fn plus(self, more: i64) -> Self {
        if let Self::Combiner(offset) = self {
            Self::Combiner(offset.wrapping_add(more))
        } else {
            self
        }
    }

    fn either(self, other: Self) -> Self {
        match (self, other) {
            (Self::Combiner(a), Self::Combiner(b)) if a != b => Self::Stray,
            _ => self.max(other),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Registers {
    values: [Value; COUNT + 1 + SLOTS],
    tasks: [Task; COUNT],
    /// How far the stack pointer is from where it was at the function's entry. It is `None` if that
    /// is not known, or if the frame can also be reached through another pointer.
    pub stack: Option<i64>,
}

pub fn all() -> impl Iterator<Item = Register> {
    (0..COUNT as u32).map(|number| Register::RAX + number)
}

fn index(register: Register) -> Option<usize> {
    let whole = register.full_register();
    whole.is_gpr64().then(|| whole.number())
}

impl Registers {
    pub fn unknown() -> Self {
        let values = array::from_fn(|index| Value { base: index + 1, offset: 0 });
        Self { values, tasks: [Task::None; COUNT], stack: Some(0) }
    }

    fn fresh_value(&self) -> Value {
        let highest = self.values.iter().map(|value| value.base).max();
        Value { base: highest.unwrap_or_default() + 1, offset: 0 }
    }

    pub fn value(&self, register: Register) -> Value {
        index(register).map_or_else(|| self.fresh_value(), |index| self.values[index])
    }

    pub fn task(&self, register: Register) -> Task {
        index(register).map_or(Task::None, |index| self.tasks[index])
    }

    pub fn set(&mut self, register: Register, value: Value, task: Task) {
        if let Some(index) = index(register) {
            (self.values[index], self.tasks[index]) = (value, task);
        }
    }

    /// Gives a register a value that is like no other.
    pub fn forget(&mut self, register: Register, task: Task) {
        self.set(register, self.fresh_value(), task);
    }

    /// Returns the index of the word that holds the byte at `offset` from the stack pointer.
    fn slot(&self, offset: i64) -> Option<usize> {
        let depth = usize::try_from(!self.stack?.wrapping_add(offset)).ok()? / 8;
        (depth < SLOTS).then_some(LOCK + 1 + depth)
    }

    /// Returns the value of the word at `offset` from the stack pointer.
    pub fn load(&self, offset: i64) -> Value {
        let slot = self.slot(offset).filter(|_| offset % 8 == 0);
        slot.map_or_else(|| self.fresh_value(), |slot| self.values[slot])
    }

    /// Notes a write of some bytes at `offset` from the stack pointer, whose value may be known.
    pub fn store(&mut self, offset: i64, bytes: usize, value: Option<Value>) {
        for byte in offset..offset + bytes as i64 {
            if let Some(slot) = self.slot(byte) {
                self.values[slot] = value.filter(|_| offset % 8 == 0).unwrap_or(self.fresh_value());
            }
        }
    }

    /// Notes that the first argument is the lock that is held from now on.
    pub fn take_lock(&mut self) {
        self.values[LOCK] = self.value(Register::RDI);
    }

    /// Whether the first argument is certain to be the lock that is held.
    pub fn names_lock(&self) -> bool {
        self.value(Register::RDI) == self.values[LOCK]
    }

    /// Notes that a call has released the lock, and that the task is on its own thread again.
    pub fn leave_section(&mut self) {
        self.values[LOCK] = self.fresh_value();
        for task in &mut self.tasks {
            *task = if *task > Task::Own { Task::Stray } else { *task };
        }
        ARGUMENTS.into_iter().chain(OTHER_SCRATCH).for_each(|it| self.forget(it, Task::None));
    }

    /// Notes that a call has returned `result`. Some functions keep every register, so one that
    /// pointed into the combiner may still do so.
    pub fn finish_call(&mut self, result: Task) {
        for register in ARGUMENTS.into_iter().chain(OTHER_SCRATCH) {
            let task = self.task(register);
            self.forget(register, if task == Task::Own { Task::None } else { task });
        }
        self.forget(Register::RAX, result);
    }

    /// Returns what a function that is called now knows: its arguments, and the lock.
    pub fn for_callee(&self) -> Self {
        let mut callee = Self { stack: Some(0), ..self.clone() };
        (LOCK + 1..callee.values.len()).for_each(|slot| callee.values[slot] = callee.fresh_value());
        all().filter(|it| !ARGUMENTS.contains(it)).for_each(|it| callee.forget(it, Task::None));
        callee.either(&callee)
    }

    /// Returns what holds after either of two paths. Its bases are numbered in their order, so equal
    /// knowledge compares equal.
    pub fn either(&self, other: &Self) -> Self {
        let mut bases = HashMap::from([((0, 0, 0), Value::constant(0))]);
        let values = array::from_fn(|index| {
            let (a, b) = (self.values[index], other.values[index]);
            let first = Value { base: bases.len(), offset: a.offset.wrapping_neg() };
            let key = (a.base, b.base, a.offset.wrapping_sub(b.offset));
            bases.entry(key).or_insert(first).plus(a.offset)
        });
        let tasks = array::from_fn(|index| self.tasks[index].either(other.tasks[index]));
        Self { values, tasks, stack: self.stack.filter(|_| self.stack == other.stack) }
    }
}
