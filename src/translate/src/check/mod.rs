// SPDX-License-Identifier: MIT
//! Proves from an image's bytes alone that it is safe to run in the kernel.
//!
//! It shares only the allow-list with the translator. The following holds on every path through the
//! code, even if the CPU mispredicts the jumps on it:
//!
//! - each instruction is allowed, and each jump goes to the start of one or to the header's exit;
//! - each access is to the frame, to a constant, or to within reach of a masked address;
//! - whatever can fault has a fixup, and no atomic access is misaligned;
//! - the budget is charged every [`MAX_UNCHARGED`] instructions, and nothing loops once it is
//!   spent.
//!
//! "Within reach" is safe because nothing is mapped in the 2 MiB below address zero, nor in the
//! 8 TiB above the user half, even for a CPU that ignores an address's top bits while it
//! speculates.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use foldhash::{HashMap, HashSet};
use iced_x86::Register::{self, FS, GS, None as NoRegister, R10, R11, RCX, RSP};
use iced_x86::{
    Code, CodeSize, Decoder, DecoderOptions, Instruction, InstructionInfo, InstructionInfoFactory,
    Mnemonic as M, OpAccess, OpKind, RflagsBits, UsedMemory,
};

use crate::abi::{self, Image};
use crate::allow;

/// The most instructions that may run between two charges to the budget.
const MAX_UNCHARGED: u32 = 1024;
/// The number of uncharged instructions that is assumed at the head of a loop, so that the loop has
/// to charge the budget within a few instructions.
const UNCHARGED_AT_HEAD: u32 = MAX_UNCHARGED - 8;
/// The number of instructions that a block move counts as.
const BLOCK_MOVE_COST: u32 = 128;
const MAX_BLOCK: u64 = 1023;
/// The furthest below zero that an access may go, and the most that one step may add to an address.
/// All the steps of a budget then add less than 2^35.
const REACH: i64 = 64 << 10;
/// The furthest below zero that r10, the program's stack pointer, may be at the head of a loop.
const STACK_SLACK: i64 = 1024;
const HIGHEST_FLOOR: i64 = 128;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// An image that has passed [`check`].
pub struct Checked(Image);

impl Checked {
    pub fn image(&self) -> &Image {
        &self.0
    }
}

/// What is known of the value in one register.
#[derive(Clone, Copy, Default)]
struct Bounds {
    /// A signed lower bound on the value. A value that has one is also not far above the user half
    /// of the address space.
    floor: Option<i64>,
    ceiling: Option<u64>,
    alignment: u64,
}

impl Bounds {
    fn at_least(floor: i64) -> Self {
        Self { floor: Some(floor.min(HIGHEST_FLOOR)), ..Self::default() }
    }

    fn up_to(ceiling: u64) -> Self {
        Self { ceiling: Some(ceiling), ..Self::at_least(0) }
    }

    fn plus(self, step: i64) -> Self {
        let floor = self.floor.filter(|_| step.abs() <= REACH);
        floor.map_or(Self::default(), |floor| Self::at_least(floor + step))
    }
}

/// What is known at one point in the code, on every path that leads there.
#[derive(Clone, Copy, Default)]
struct State {
    registers: [Bounds; 16],
    uncharged: u32,
    budget_is_spent: bool,
}

impl State {
    fn new(stack_floor: i64, uncharged: u32) -> Self {
        let mut state = Self { uncharged, ..Self::default() };
        *state.bounds(R10) = Bounds::at_least(stack_floor);
        state
    }

    fn bounds(&mut self, register: Register) -> &mut Bounds {
        &mut self.registers[register.full_register().number()]
    }

    fn merge(&mut self, other: &Self) {
        for (a, b) in self.registers.iter_mut().zip(&other.registers) {
            a.floor = a.floor.min(b.floor);
            a.ceiling = a.ceiling.zip(b.ceiling).map(|(a, b)| a.max(b));
            a.alignment = a.alignment.min(b.alignment);
        }
        self.uncharged = self.uncharged.max(other.uncharged);
        self.budget_is_spent |= other.budget_is_spent;
    }

    fn check_access(&mut self, instruction: &Instruction, access: &UsedMemory) -> Result<()> {
        let (base, index) = (access.base(), access.index());
        let displacement = i64::from(i32::try_from(access.displacement() as i64)?);
        ensure!(access.address_size() == CodeSize::Code64, "its address is not of 64 bits");
        ensure!(access.segment() != GS, "it uses the kernel's segment");
        let is_constant = base == NoRegister && index == NoRegister;
        ensure!(access.segment() != FS || is_constant, "it adds a register to the FS base");

        let floor = if base == NoRegister { Some(0) } else { self.bounds(base).floor };
        let is_masked = floor.is_some_and(|floor| floor + displacement >= -REACH);
        ensure!(is_masked, "its address is not masked");
        ensure!(
            index == NoRegister || self.bounds(index).ceiling.is_some(),
            "its index is unbounded"
        );
        if let Some(needed) = allow::atomic_alignment(instruction) {
            let is_aligned = self.bounds(R11).alignment >= needed.into();
            let is_r11 = base == R11 && index == NoRegister && displacement == 0;
            ensure!(is_r11 && is_aligned, "it is atomic, and may be misaligned");
        }

        // If r10 were negative, this access would fault. A CPU speculates for some hundred
        // instructions past a fault, so each such access may raise the bound by only a small step.
        let is_certain = instruction.mnemonic() == M::Mov && base == R10 && index == NoRegister;
        if is_certain && floor >= Some(-STACK_SLACK) {
            self.bounds(R10).floor = floor.max(Some(HIGHEST_FLOOR.min(-displacement)));
        }
        Ok(())
    }

    /// Returns what is known of an instruction's first operand after it has run.
    fn result(&mut self, it: &Instruction) -> Option<Bounds> {
        let register = Some(it.op0_register()).filter(|_| it.op0_kind() == OpKind::Register)?;
        let constant = it.try_immediate(1).ok().filter(|_| it.op_count() == 2);
        if register.is_gpr32() {
            return match (it.mnemonic(), constant) {
                (M::And, Some(mask)) => Some(Bounds::up_to((mask as u32).into())),
                _ => allow::clears_upper_half(it).then(|| Bounds::up_to(u32::MAX.into())),
            };
        }
        let old = *self.bounds(Some(register).filter(|it| it.is_gpr64())?);
        Some(match (it.mnemonic(), constant.map(|constant| constant as i64)) {
            (M::And, None) if is_mask(it) => Bounds::at_least(0),
            (M::And, Some(mask @ 0..)) => Bounds::up_to(mask as u64),
            (M::And, Some(mask @ -4096..0)) if old.floor >= Some(0) => {
                Bounds { alignment: 1 << mask.trailing_zeros(), ..Bounds::at_least(0) }
            }
            (M::Mov, Some(0..0x8000_0000_0000)) => Bounds::at_least(0),
            (M::Mov, None) if it.op1_kind() == OpKind::Register => *self.bounds(it.op1_register()),
            (M::Add, Some(step)) => old.plus(step),
            (M::Sub, Some(step)) => old.plus(-step),
            (M::Inc, _) => old.plus(1),
            (M::Dec, _) => old.plus(-1),
            (M::Lea, _) if it.memory_base().is_gpr64() && it.memory_index() == NoRegister => {
                self.bounds(it.memory_base()).plus(it.memory_displacement64() as i64)
            }
            _ => return None,
        })
    }

    /// Checks an instruction that is not a jump, and applies its effects. Returns whether it can
    /// fault.
    fn execute(
        &mut self,
        it: &Instruction,
        info: &InstructionInfo,
        constants: &Range<u64>,
    ) -> Result<bool> {
        ensure!(allow::is_allowed(it) && !it.is_privileged(), "it is not on the allow-list");
        let other_flags = RflagsBits::DF | RflagsBits::IF | RflagsBits::AC;
        ensure!(it.rflags_modified() & other_flags == 0, "it sets more than arithmetic flags");

        let is_own = is_mask(it) || is_frame_access(it) || compares_with_one_of(constants, it);
        if !is_own {
            let uses_rsp =
                info.used_registers().iter().any(|it| it.register().full_register() == RSP);
            ensure!(!uses_rsp && !it.is_ip_rel_memory_operand(), "it uses a kernel address");
            for access in info.used_memory() {
                self.check_access(it, access)?;
            }
        }
        if allow::is_block_move(it) {
            let count = self.bounds(RCX).ceiling;
            ensure!(count.is_some_and(|count| count <= MAX_BLOCK), "its count is unbounded");
            self.uncharged += BLOCK_MOVE_COST;
        }

        let result = self.result(it);
        for used in info.used_registers().iter().filter(|used| used.register().is_gpr()) {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                *self.bounds(used.register()) = Bounds::default();
            }
        }
        if let Some(result) = result {
            *self.bounds(it.op0_register()) = result;
        }
        Ok(!is_own && allow::may_fault(it))
    }
}

fn is_mask(it: &Instruction) -> bool {
    matches!(it.code(), Code::And_r64_rm64 | Code::Cmp_r64_rm64)
        && it.op0_register() != RSP
        && frame_slot(it) == Some(abi::FRAME_MASK)
}

fn compares_with_one_of(constants: &Range<u64>, it: &Instruction) -> bool {
    let start = it.memory_displacement64();
    it.code() == Code::Cmp_r64_rm64
        && it.op0_register() == R11
        && it.memory_base() == Register::RIP
        && !it.has_segment_prefix()
        && constants.contains(&start)
        && start + 8 <= constants.end
}

fn frame_slot(it: &Instruction) -> Option<i64> {
    let is_frame = it.memory_base() == RSP && it.memory_index() == NoRegister;
    (is_frame && !it.has_segment_prefix()).then_some(it.memory_displacement64() as i64)
}

fn is_charge(it: &Instruction) -> bool {
    it.code() == Code::Sub_rm64_imm8
        && frame_slot(it) == Some(abi::FRAME_BUDGET)
        && it.immediate(1) == 1
        && !it.has_lock_prefix()
}

fn is_frame_access(it: &Instruction) -> bool {
    let (register, last_slot) = match it.code() {
        Code::Mov_r64_rm64 | Code::Add_r64_rm64 => (it.op0_register(), abi::FRAME_FS_BASE),
        Code::Mov_rm64_r64 => (it.op1_register(), abi::FRAME_TARGET),
        _ => return is_charge(it),
    };
    register != RSP && frame_slot(it).is_some_and(|slot| (0..=last_slot).contains(&slot))
}

/// Returns the target of a direct jump. Only the plain encodings count, on which all CPUs agree.
fn jump_target(it: &Instruction) -> Option<u64> {
    let length = match it.code() {
        Code::Jmp_rel32_64 => 5,
        _ if it.is_jcc_near() => 6,
        _ => return None,
    };
    (it.len() == length).then(|| it.near_branch64())
}

struct Checker {
    /// For each offset that is still ahead, what holds on all the jumps to it that have been seen
    /// so far.
    arrivals: HashMap<u64, State>,
    loop_heads: HashSet<u64>,
    handlers: HashMap<u64, u64>,
    constants: Range<u64>,
    info: InstructionInfoFactory,
}

impl Checker {
    fn go_to(&mut self, target: u64, state: &mut State) -> Result<()> {
        if self.loop_heads.contains(&target) {
            ensure!(!state.budget_is_spent, "it loops after the budget is spent");
            ensure!(state.uncharged <= UNCHARGED_AT_HEAD, "it loops without charging the budget");
            let stack = state.bounds(R10).floor;
            ensure!(stack >= Some(-STACK_SLACK), "it loops with an unmasked stack pointer");
        } else {
            self.arrivals.entry(target).and_modify(|known| known.merge(state)).or_insert(*state);
        }
        Ok(())
    }

    /// Checks the instruction `it`. `before` is the state after `previous`, if that falls through
    /// to `it`. Returns the state after `it`, if that falls through in turn.
    fn step(
        &mut self,
        previous: &Instruction,
        it: &Instruction,
        before: Option<State>,
    ) -> Result<Option<State>> {
        let is_head = self.loop_heads.contains(&it.ip());
        let is_joined = is_head || self.arrivals.contains_key(&it.ip());
        let is_trap = it.code() == Code::Int3;
        ensure!(
            is_trap || previous.code() != Code::Jmp_rel32_64,
            "a jump is not followed by a trap"
        );
        let mut state = before;
        if is_joined {
            before.map_or(Ok(()), |mut state| self.go_to(it.ip(), &mut state))?;
            let at_head = is_head.then(|| State::new(-STACK_SLACK, UNCHARGED_AT_HEAD));
            state = at_head.or_else(|| self.arrivals.remove(&it.ip()));
        }
        let Some(mut state) = state else {
            ensure!(is_trap, "nothing leads to it");
            return Ok(None);
        };
        state.uncharged += 1;
        ensure!(state.uncharged <= MAX_UNCHARGED, "the budget has not been charged for too long");

        let Some(target) = jump_target(it) else {
            if state.execute(it, self.info.info(it), &self.constants)? {
                let handler = self.handlers.remove(&it.ip()).context("it has no fixup")?;
                self.go_to(handler, &mut State { budget_is_spent: true, ..State::default() })?;
            }
            return Ok(Some(state));
        };
        let mut taken = state;
        if it.code() == Code::Js_rel32_64 && is_charge(previous) && !is_joined {
            (state.uncharged, taken.uncharged, taken.budget_is_spent) = (0, 0, true);
        }
        if target != abi::HEADER_LEAVE {
            self.go_to(target, &mut taken)?;
        }
        Ok((it.code() != Code::Jmp_rel32_64).then_some(state))
    }
}

/// Checks an image against the rules above. The error says which rule is broken.
pub fn check(image: Image) -> Result<Checked> {
    ensure!(image.code.len() <= abi::MAX_IMAGE_BYTES, "the image is too large");
    let code = image.code.get(abi::HEADER_BYTES..).context("the image has no header")?;
    // An endbr64 inside a constant would be a valid landing place for a mispredicted or hijacked
    // branch.
    ensure!(!code.windows(4).any(|bytes| bytes == ENDBR64), "the image spells out an endbr64");
    let length = code.len().checked_sub(image.constant_bytes).context("the image has no code")?;
    let decoder =
        Decoder::with_ip(64, &code[..length], abi::HEADER_BYTES as u64, DecoderOptions::NONE);
    let instructions: Vec<_> = decoder.into_iter().collect();

    let goes_back = |it: &Instruction| jump_target(it).filter(|&target| target <= it.ip());
    let mut loop_heads: HashSet<_> = instructions.iter().filter_map(goes_back).collect();
    loop_heads.remove(&abi::HEADER_LEAVE);
    let is_start = |head: &u64| instructions.binary_search_by_key(head, Instruction::ip).is_ok();
    ensure!(loop_heads.iter().all(is_start), "a jump goes back to no instruction");

    let handlers = image.fixups.iter().map(|it| (it.instruction.into(), it.handler.into()));
    let mut checker = Checker {
        arrivals: HashMap::default(),
        loop_heads,
        handlers: handlers.collect(),
        constants: (abi::HEADER_BYTES + length) as u64..image.code.len() as u64,
        info: InstructionInfoFactory::new(),
    };
    ensure!(checker.handlers.len() == image.fixups.len(), "an instruction has two fixups");
    for &entry in &image.entries {
        checker.go_to(entry.into(), &mut State::new(0, 0))?;
    }

    let (mut previous, mut state) = (&Instruction::default(), None);
    for it in &instructions {
        state = (checker.step(previous, it, state))
            .with_context(|| format!("{:?} at offset {:#x}", it.code(), it.ip()))?;
        previous = it;
    }
    ensure!(previous.code() == Code::Int3, "the code runs off its end");
    ensure!(checker.handlers.is_empty(), "a fixup is for no instruction that can fault");
    if let Some(target) = checker.arrivals.keys().next() {
        bail!("something leads to offset {target:#x}, where no instruction follows");
    }
    Ok(Checked(image))
}

#[cfg(test)]
mod tests;
