// SPDX-License-Identifier: MIT
//! Generates random programs. Their instructions are decoded from random bytes, so every form on
//! the allow-list has a chance; loops, calls and frames are built around those.

use fastrand::Rng;
use iced_x86::Register::{self, FS, RBP, RCX, RDI, RIP, RSI, RSP};
use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, IcedError, Instruction, MemoryOperand, Mnemonic,
};
use locktune::bench::translation::user_mode;
use locktune_translate::allow;

/// The address of the programs' code. It is far from all else in the process, which a wild store
/// therefore misses.
pub const CODE: u64 = 0x2345_0000_0000;
pub const CODE_BYTES: usize = 64 << 10;
pub const DATA: u64 = CODE + 0x10_0000;
pub const DATA_BYTES: usize = 48 << 10;
pub const STACK: u64 = DATA + (40 << 10);
const COUNTERS: u64 = DATA + (44 << 10);

const OPENINGS: [&[u8]; 14] = [
    &[],
    &[],
    &[],
    &[],
    &[0x0f],
    &[0x0f],
    &[0x0f],
    &[0x0f, 0x38],
    &[0x0f, 0x3a],
    &[0xc5],
    &[0xc4, 0xe2],
    &[0xc4, 0x43],
    &[0xc4, 0x81],
    &[0x62, 0xf1],
];
const PREFIXES: [u8; 10] = [0x66, 0x66, 0x66, 0xf2, 0xf3, 0xf3, 0xf0, 0x64, 0x2e, 0x67];

pub struct Writer {
    rng: Rng,
    code: Vec<u8>,
    /// Registers that were given a pointer, though they may have been changed since.
    pointers: Vec<Register>,
    functions: Vec<u64>,
    /// Whether frames or calls are open, so that rsp has to stay as it is.
    keeps_stack: bool,
}

pub fn value(rng: &mut Rng) -> u64 {
    match rng.u8(..6) {
        0 => rng.u64(..4),
        1 => rng.u64(..256),
        2 => rng.i64(-4..0) as u64,
        3 => pointer(rng),
        _ => rng.u64(..),
    }
}

fn pointer(rng: &mut Rng) -> u64 {
    let misalignment = if rng.u8(..16) == 0 { rng.u64(..64) } else { 0 };
    DATA + 4096 + 64 * rng.u64(..256) + misalignment
}

impl Writer {
    /// Generates a program that ends in `ud2`, and returns its code and its entry address.
    pub fn program(seed: u64) -> (Vec<u8>, u64) {
        let rng = Rng::with_seed(seed);
        let (code, pointers, functions) = Default::default();
        let mut this = Self { rng, code, pointers, functions, keeps_stack: true };
        for _ in 0..this.rng.u8(..3) {
            let start = this.here();
            this.function();
            this.functions.push(start);
            this.pointers.clear();
        }
        let start = this.here();
        this.keeps_stack = false;
        this.block(2);
        this.block(2);
        if std::is_x86_feature_detected!("avx") {
            // The ymm registers are stored, so that comparing memory compares their upper halves
            // too.
            for index in 0..16 {
                let place = MemoryOperand::with_base_displ(RIP, (DATA + 32 * index) as i64);
                this.put(Instruction::with2(
                    Code::VEX_Vmovups_ymmm256_ymm,
                    place,
                    Register::YMM0 + index as u32,
                ));
            }
        }
        this.code.extend([0x0f, 0x0b]);
        (this.code, start)
    }

    /// Half of the functions end as compiled ones do, with flags that depend on the stack pointer.
    fn function(&mut self) {
        let (has_frame, saved) = (self.rng.bool(), self.register());
        if has_frame {
            self.put(Instruction::with1(Code::Push_r64, saved));
            self.put(Instruction::with2(Code::Sub_rm64_imm8, RSP, 24));
        }
        self.block(1);
        if has_frame {
            self.put(Instruction::with2(Code::Add_rm64_imm8, RSP, 24));
            self.put(Instruction::with1(Code::Pop_r64, saved));
        }
        self.code.push(0xc3);
    }

    fn here(&self) -> u64 {
        CODE + self.code.len() as u64
    }

    fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        let mut encoder = Encoder::new(64);
        encoder.encode(&instruction.unwrap(), self.here()).unwrap();
        self.code.extend(encoder.take_buffer());
    }

    fn set(&mut self, register: Register, value: u64) {
        self.put(Instruction::with2(Code::Mov_r64_imm64, register, value));
    }

    /// Picks any register but rsp, favouring r10 and r11, which the translator keeps in its frame.
    fn register(&mut self) -> Register {
        Register::RAX
            + self.rng.choice([0, 1, 2, 3, 5, 6, 7, 8, 9, 10, 10, 11, 11, 12, 15]).unwrap() as u32
    }

    fn block(&mut self, depth: u64) {
        for _ in 0..self.rng.u8(1..10) {
            match self.rng.u8(..if depth == 0 { 32 } else { 40 }) {
                0..22 => self.instruction(),
                22 => self.block_move(),
                23 => self.code.extend([0x64, 0x48, 0x33, 0x04, 0x25, 0x28, 0, 0, 0]),
                24 | 25 => self.push_and_pop(),
                26 | 27 => self.call(),
                28 | 29 => self.access_under_flags(),
                30 => self.neighbours(),
                31 => self.save_and_restore(),
                32..36 => self.maybe(depth),
                36 | 37 => self.repeat(depth),
                _ => self.frame(depth),
            }
        }
    }

    fn instruction(&mut self) {
        let (mut instruction, bytes) = loop {
            let mut bytes = Vec::new();
            bytes.extend(self.rng.choice(PREFIXES).filter(|_| self.rng.u8(..3) == 0));
            bytes.extend(self.rng.bool().then(|| self.rng.u8(0x40..0x50)));
            bytes.extend(self.rng.choice(OPENINGS).unwrap());
            bytes.extend((0..15).map(|_| self.rng.u8(..)));
            let it = Decoder::with_ip(64, &bytes, self.here(), DecoderOptions::NONE).decode();
            if self.is_wanted(&it) {
                break (it, bytes[..it.len()].to_vec());
            }
        };
        if !allow::accesses_memory(&instruction) {
            return self.code.extend(bytes);
        }
        self.aim(&mut instruction);
        self.put(Ok(instruction));
    }

    fn is_wanted(&mut self, it: &Instruction) -> bool {
        let names_stack = (0..it.op_count()).any(|n| it.op_register(n).full_register() == RSP);
        let base = it.memory_base();
        let can_aim = base.is_gpr64() && (base != RSP || it.segment_prefix() != FS)
            || base == RIP && it.segment_prefix() != FS;
        // These end most programs early: this CPU may lack them, or the quotient is too large.
        let often_traps = it.encoding() == iced_x86::EncodingKind::EVEX
            || matches!(it.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
        allow::is_allowed(it)
            && !allow::is_block_move(it)
            && !matches!(it.mnemonic(), Mnemonic::Rdtsc | Mnemonic::Rdtscp)
            && (!names_stack || !self.keeps_stack && self.rng.u8(..8) == 0)
            && (!allow::accesses_memory(it) || can_aim && base != it.memory_index())
            && (!often_traps || self.rng.u8(..4) == 0)
    }

    /// Points a memory operand at the data, or now and then at an address that faults.
    fn aim(&mut self, it: &mut Instruction) {
        let (base, index) = (it.memory_base(), it.memory_index());
        let displacement = match self.rng.u8(..8) {
            _ if base == RIP => pointer(&mut self.rng) as i64,
            _ if base == RSP => -2048,
            0 => i64::from(self.rng.i32(..) & !63),
            1..4 => 64 * self.rng.i64(-4..4),
            _ => 0,
        };
        it.set_memory_displacement64(displacement as u64);
        it.set_memory_displ_size(if base == RIP { 8 } else { 1 });
        if index != Register::None {
            let count = 32 * self.rng.i32(-2..4);
            if count < 0 || self.rng.bool() {
                self.set(index, count as u64);
            } else {
                self.put(Instruction::with2(
                    Code::Mov_r32_imm32,
                    Register::EAX + index.number() as u32,
                    count,
                ));
            }
            self.pointers.retain(|&pointer| pointer != index);
        }
        if base == RIP || base == RSP {
            return;
        }

        let is_thread_local = it.segment_prefix() == FS;
        let is_near = !is_thread_local && displacement.abs() < 4096;
        // These cannot be encoded together with r8 to r15.
        let has_high_byte =
            (0..2).any(|n| (Register::AH..=Register::BH).contains(&it.op_register(n)));
        let known = self.rng.choice(self.pointers.clone()).filter(|_| is_near && !has_high_byte);
        if let Some(known) = known.filter(|_| self.rng.u8(..3) == 0) {
            return it.set_memory_base(known);
        }
        let wild = [0, 1 << 47, 1 << 63 | DATA, 1 << 47 | DATA, 0xffff_ffff_8100_0000, u64::MAX];
        let target = match self.rng.u8(..100) {
            0 => self.rng.choice(wild).unwrap(),
            _ => pointer(&mut self.rng),
        };
        let segment = if is_thread_local { user_mode::fs_base() } else { 0 };
        self.hide(base, target.wrapping_sub(segment).wrapping_sub(displacement as u64));
        self.pointers.retain(|&pointer| pointer != base);
        self.pointers.extend(is_near.then_some(base));
    }

    /// Sets a register, mostly in a way that the translator cannot see through.
    fn hide(&mut self, register: Register, value: u64) {
        if self.rng.u8(..4) == 0 {
            return self.set(register, value);
        }
        self.set(register, !value);
        self.put(Instruction::with1(Code::Not_rm64, register));
    }

    /// Sets the flags, and reads them after an access that needs a mask.
    fn access_under_flags(&mut self) {
        let [base, compared, other] = [(); 3].map(|()| self.register());
        let address = pointer(&mut self.rng);
        self.hide(base, address);
        let (step, narrow) = (self.rng.i32(-140..140), compared.full_register32());
        let setter = match self.rng.u8(..9) {
            0 => Instruction::with2(Code::Cmp_r64_rm64, compared, other),
            1 => Instruction::with2(Code::Test_rm32_imm32, narrow, step),
            2 => Instruction::with2(Code::Or_rm64_imm32, compared, step),
            3 => Instruction::with2(Code::Add_rm64_imm32, compared, step),
            4 => Instruction::with2(Code::Sub_rm64_imm32, compared, step),
            5 => Instruction::with2(Code::Add_rm64_r64, compared, other),
            6 => Instruction::with2(Code::Sub_r32_rm32, narrow, other.full_register32()),
            7 => {
                self.hide(other, 8);
                Instruction::with2(Code::Sub_rm64_r64, base, other)
            }
            _ => Instruction::with2(Code::Sub_rm32_imm32, narrow, step),
        };
        self.put(setter);
        // After a branch the mask cannot be moved ahead of the flags.
        self.code.extend([0x0f, self.rng.u8(0x80..0x90), 0, 0, 0, 0]);
        self.put(Instruction::with2(Code::Mov_r64_rm64, other, MemoryOperand::with_base(base)));
        self.code.extend([0x0f, self.rng.u8(0x90..0xa0), 0xc0]);
        self.pointers.clear();
    }

    /// Emits several accesses through one base and index, which are sometimes changed in between.
    fn neighbours(&mut self) {
        let (base, index, address) = (self.register(), self.register(), pointer(&mut self.rng));
        self.hide(index, -8_i64 as u64);
        self.hide(base, address);
        for _ in 0..3 {
            let (register, offset) = (self.register(), self.rng.i64(-64..64));
            let place = MemoryOperand::with_base_index_scale_displ_size(base, index, 4, offset, 1);
            self.put(Instruction::with2(Code::Add_rm64_r64, place, register));
            let (moved, step) = (self.rng.choice([base, index]).unwrap(), self.rng.i32(-9..9));
            match self.rng.u8(..4) {
                0 => self.put(Instruction::with1(Code::Inc_rm64, register)),
                1 => self.put(Instruction::with2(Code::Sub_rm64_imm8, moved, step)),
                2 => self.put(Instruction::with2(Code::Add_rm64_imm8, moved, step)),
                _ => {}
            }
        }
        self.pointers.clear();
    }

    fn save_and_restore(&mut self) {
        let count = self.rng.u8(2..20);
        for code in [Code::Push_r64, Code::Pop_r64] {
            for _ in 0..count {
                let register = self.register();
                self.put(Instruction::with1(code, register));
            }
            self.pointers.clear();
            self.call();
        }
    }

    fn block_move(&mut self) {
        for register in [RSI, RDI] {
            let address = pointer(&mut self.rng);
            self.hide(register, address);
        }
        let count = self.rng.choice([0, 1, 7, 100, 1023, 1024]).unwrap();
        self.set(RCX, count);
        let (width, opcode) = (self.rng.u8(..2) * 8, self.rng.choice([0xa4, 0xa5, 0xaa, 0xab]));
        self.code.extend([0xf3, 0x40 + width, opcode.unwrap()]);
    }

    fn push_and_pop(&mut self) {
        let (from, to, constant) = (self.register(), self.register(), self.rng.i32(..));
        match self.rng.u8(..4) {
            0 => self.put(Instruction::with1(Code::Pushq_imm32, constant)),
            1 => self.put(Instruction::with1(Code::Push_r64, from)),
            2 => {
                self.hide(from, DATA + 512);
                self.put(Instruction::with1(Code::Push_rm64, MemoryOperand::with_base(from)));
            }
            _ => self.put(Instruction::with1(Code::Push_r64, RSP)),
        }
        self.instruction();
        self.put(Instruction::with1(Code::Pop_r64, to));
        self.pointers.retain(|&pointer| pointer != to && pointer != from);
    }

    fn call(&mut self) {
        let Some(function) = self.rng.choice(self.functions.iter().copied()) else { return };
        let register = self.register();
        match self.rng.u8(..3) {
            0 => self.put(Instruction::with_branch(Code::Call_rel32_64, function)),
            1 => {
                self.hide(register, function);
                self.put(Instruction::with1(Code::Call_rm64, register));
            }
            _ => {
                let slot = MemoryOperand::with_base_displ(RSP, -64);
                self.set(register, function);
                self.put(Instruction::with2(Code::Mov_rm64_r64, slot, register));
                self.put(Instruction::with1(Code::Call_rm64, slot));
            }
        }
        self.pointers.clear();
    }

    /// Emits a block that a conditional or an indirect jump may skip.
    fn maybe(&mut self, depth: u64) {
        let (pointers, is_indirect) = (self.pointers.clone(), self.rng.u8(..6) == 0);
        let end_of_displacement = if is_indirect {
            let register = self.register();
            let here = MemoryOperand::with_base_displ(RIP, self.here() as i64);
            self.put(Instruction::with2(Code::Lea_r64_m, register, here));
            let end = self.code.len();
            self.put(Instruction::with1(Code::Jmp_rm64, register));
            end
        } else {
            self.code.extend([0x0f, self.rng.u8(0x80..0x90), 0, 0, 0, 0]);
            self.code.len()
        };
        self.block(depth - 1);
        let distance = (self.code.len() - end_of_displacement) as u32;
        self.code[end_of_displacement - 4..][..4].copy_from_slice(&distance.to_le_bytes());
        self.pointers.retain(|pointer| pointers.contains(pointer) && !is_indirect);
    }

    fn repeat(&mut self, depth: u64) {
        let counter = MemoryOperand::with_base_displ(RIP, (COUNTERS + self.here() % 4096) as i64);
        // An unrolled loop goes back to its head after at most eight turns.
        let turns = self.rng.choice([2, 3, 11]).unwrap();
        self.put(Instruction::with2(Code::Mov_rm8_imm8, counter, turns));
        self.pointers.clear();
        let head = self.here();
        self.block(depth - 1);
        // dec keeps the carry flag, which is thus live round the loop.
        self.put(Instruction::with1(Code::Dec_rm8, counter));
        self.put(Instruction::with_branch(Code::Jg_rel32_64, head));
    }

    fn frame(&mut self, depth: u64) {
        let kept_stack = std::mem::replace(&mut self.keeps_stack, true);
        let size = self.rng.choice([16, 1008, 1040, 4096]).unwrap();
        self.put(Instruction::with1(Code::Push_r64, RBP));
        self.put(Instruction::with2(Code::Sub_rm64_imm32, RSP, size + 8));
        self.block(depth - 1);
        let saved = MemoryOperand::with_base_displ(RSP, i64::from(size) + 8);
        self.put(Instruction::with2(Code::Lea_r64_m, RBP, saved));
        self.code.push(0xc9);
        self.pointers.retain(|&pointer| pointer != RBP);
        self.keeps_stack = kept_stack;
    }
}
