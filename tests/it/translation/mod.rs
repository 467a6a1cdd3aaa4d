// SPDX-License-Identifier: MIT
//! Tests translated code against the original, by running both on this CPU. `FUZZ_CASES` and
//! `FUZZ_SEED` choose the programs, as in `fuzzing`.
#![allow(unsafe_code)]

mod programs;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use fastrand::Rng;
use iced_x86::{Code, Decoder, DecoderOptions};
use libc::{REG_EFL, REG_RIP, REG_RSP};
use locktune::bench::translation::user_mode::{ARITHMETIC_FLAGS, Loaded, OwnCode, ThreadState};
use locktune_translate::abi::{BUDGET, Cause, Exit, HEADER_BYTES, Image};
use locktune_translate::check::check;
use locktune_translate::translator::{Paths, translate};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

use self::programs::{CODE, CODE_BYTES, DATA, DATA_BYTES, STACK, Writer, value};
use crate::fuzzing::number_from_env;

/// The bytes of MXCSR, and below of xmm0-15, in the layout of `xsave`.
const MXCSR: std::ops::Range<usize> = 24..28;
const XMM: std::ops::Range<usize> = 160..416;
const WRITABLE: MprotectFlags = MprotectFlags::READ.union(MprotectFlags::WRITE);

/// The memory for the programs' code and data, which only one test uses at a time.
struct Memory {
    code: &'static mut [u8],
    data: &'static mut [u8],
}

static MEMORY: LazyLock<Mutex<Memory>> = LazyLock::new(|| {
    let map = |address: u64, bytes| {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
        // SAFETY: it replaces nothing, and is never unmapped.
        unsafe {
            let start = mm::mmap_anonymous(address as _, bytes, protection, flags).unwrap();
            std::slice::from_raw_parts_mut(start.cast(), bytes)
        }
    };
    Mutex::new(Memory { code: map(CODE, CODE_BYTES), data: map(DATA, DATA_BYTES) })
});

#[derive(Clone, Copy, Debug)]
enum Hindrance {
    None,
    Budget(u64),
    /// This page of the data faults until the path has ended, as a page does before its first
    /// touch.
    MissingPage(u64),
}

struct Trial<'a> {
    memory: &'a mut Memory,
    start: ThreadState,
    data: Vec<u8>,
    expected: (ThreadState, Vec<u8>),
}

fn protect(address: u64, bytes: usize, protection: MprotectFlags) {
    // SAFETY: only the programs use that memory meanwhile.
    unsafe { mm::mprotect(address as _, bytes, protection).unwrap() };
}

impl<'a> Trial<'a> {
    fn new(memory: &'a mut Memory, seed: u64) -> Self {
        let (code, entry) = Writer::program(seed);
        protect(CODE, CODE_BYTES, WRITABLE);
        memory.code.fill(0xcc);
        memory.code[..code.len()].copy_from_slice(&code);
        // A wild store must not change the program for its next run.
        protect(CODE, CODE_BYTES, MprotectFlags::READ | MprotectFlags::EXEC);

        // A run that traps at once supplies a valid vector state to start from.
        let mut start = ThreadState::at(CODE + code.len() as u64, STACK);
        // SAFETY: there is only an int3.
        unsafe { start.run() };
        let mut rng = Rng::with_seed(!seed);
        start.registers.fill_with(|| value(&mut rng));
        (start[REG_RIP], start[REG_RSP]) = (entry, STACK);
        start[REG_EFL] = rng.u64(..) & ARITHMETIC_FLAGS;
        rng.fill(&mut start.vectors[XMM]);
        let data: Vec<_> =
            (0..DATA_BYTES / 8).flat_map(|_| value(&mut rng).to_le_bytes()).collect();

        memory.data.copy_from_slice(&data);
        let mut end = start.clone();
        // SAFETY: the program's addresses are in the data, or where nothing is mapped.
        unsafe { end.run() };
        let expected = (end, memory.data.to_vec());
        Self { memory, start, data, expected }
    }

    /// Runs the translated path and then the rest of the program natively, and compares the result
    /// with the original's. Returns the path's exit, and the target of a missed indirect branch.
    fn run(&mut self, image: &Loaded, hindrance: Hindrance) -> Result<(Exit, u64), String> {
        self.memory.data.copy_from_slice(&self.data);
        let mut state = self.start.clone();
        if let Hindrance::MissingPage(page) = hindrance {
            protect(DATA + 4096 * page, 4096, MprotectFlags::empty());
        }
        let budget = if let Hindrance::Budget(budget) = hindrance { budget } else { BUDGET };
        // SAFETY: as for the original.
        let ended = unsafe { image.run(&mut state, budget) };
        if let Hindrance::MissingPage(page) = hindrance {
            protect(DATA + 4096 * page, 4096, WRITABLE);
        }
        let (exit, target) = ended.map_err(|error| error.to_string())?;
        // SAFETY: as for the original.
        unsafe { state.run() };

        let (expected, data) = &self.expected;
        // A real fault may show flags that the program was about to overwrite.
        let is_cut_short = expected.trap.0 != libc::SIGILL || !self.is_at_the_end(expected);
        let flags_are_loose = is_cut_short && matches!(exit.cause, Cause::Fault | Cause::Budget);
        let flags = if flags_are_loose { 0 } else { ARITHMETIC_FLAGS };
        let differences = [
            ("trap", state.trap != expected.trap),
            (
                "registers",
                state.registers[..REG_EFL as usize] != expected.registers[..REG_EFL as usize],
            ),
            ("flags", (state[REG_EFL] ^ expected[REG_EFL]) & flags != 0),
            (
                "vectors",
                [MXCSR, XMM]
                    .into_iter()
                    .any(|at| state.vectors[at.clone()] != expected.vectors[at]),
            ),
            ("memory", self.memory.data != &data[..]),
        ];
        match differences.iter().find(|(_, differs)| *differs) {
            None => Ok((exit, target)),
            Some((what, _)) => Err(format!(
                "{what} differ after {exit:x?} with {hindrance:?}:\n{:x?}\n{:x?}",
                state.registers, expected.registers
            )),
        }
    }

    fn is_at_the_end(&self, state: &ThreadState) -> bool {
        let rest = self.memory.code.get(state[REG_RIP].wrapping_sub(CODE) as usize..);
        rest.is_some_and(|rest| rest.starts_with(&[0x0f, 0x0b, 0xcc]))
    }

    /// Compares each translation with the original as more of the program is learned, and then the
    /// final one under each hindrance. Returns the causes of the exits.
    fn compare(&mut self, seed: u64, tamper: fn(&mut Image)) -> Result<Vec<Cause>, String> {
        let (mut paths, mut code, mut causes) =
            (Paths::default(), OwnCode::open().unwrap(), vec![]);
        let image = loop {
            let mut image =
                translate(&paths, &[self.start[REG_RIP]]).map_err(|e| format!("{e:#}"))?;
            tamper(&mut image);
            let image = Loaded::new(&check(image).map_err(|e| format!("{e:#}"))?).unwrap();
            let (exit, target) = self.run(&image, Hindrance::None)?;
            causes.push(exit.cause);
            if !paths.learn(&mut code, exit, target) {
                break image;
            }
        };
        let mut rng = Rng::with_seed(seed);
        let pages = [rng.u64(1..5), rng.u64(..12), 9].map(Hindrance::MissingPage);
        for hindrance in [Hindrance::Budget(rng.u64(..4))].into_iter().chain(pages) {
            causes.push(self.run(&image, hindrance)?.0.cause);
        }
        Ok(causes)
    }
}

#[test]
fn translated_code_does_what_the_original_does() {
    let (first, seeds) = (number_from_env("FUZZ_SEED", 0), 4000 * number_from_env("FUZZ_CASES", 1));
    let memory = &mut MEMORY.lock().unwrap();
    let (mut exits, mut finished, mut forms) = (HashMap::<_, u64>::new(), 0, HashSet::new());
    for seed in first..first + seeds {
        let mut trial = Trial::new(memory, seed);
        let causes =
            trial.compare(seed, |_| {}).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        causes.iter().for_each(|&cause| *exits.entry(cause).or_default() += 1);
        if trial.is_at_the_end(&trial.expected.0) {
            finished += 1;
            let code = Decoder::new(64, trial.memory.code, DecoderOptions::NONE).into_iter();
            forms.extend(code.map(|it| it.code()).take_while(|&code| code != Code::Ud2));
        }
    }
    println!(
        "{finished} of {seeds} ran to their end, with {} forms; exits: {exits:?}",
        forms.len()
    );
    assert!(finished > seeds / 3 && forms.len() > 800);
    for cause in
        [Cause::Untranslated, Cause::Target, Cause::Instruction, Cause::Fault, Cause::Budget]
    {
        assert!(exits[&cause] > seeds / 20, "{cause:?}");
    }
}

/// Turns the last byte of each instruction with that code into `byte`.
fn plant(image: &mut Image, code: Code, byte: u8) {
    let start = HEADER_BYTES as u64;
    let decoder = Decoder::with_ip(64, &image.code[HEADER_BYTES..], start, DecoderOptions::NONE);
    let found: Vec<_> = decoder.into_iter().filter(|it| it.code() == code).collect();
    found.iter().for_each(|it| image.code[it.next_ip() as usize - 1] = byte);
}

#[test]
fn a_wrong_translation_is_caught() {
    type Fault = fn(&mut Image);
    let faults: [(Fault, &str); 3] = [
        (|image| plant(image, Code::Sahf, 0xf8), "flags differ"),
        (|image| plant(image, Code::Mov_rm64_imm32, 0x12), "memory differ"),
        (|image| plant(image, Code::Cdqe, 0x99), "registers differ"),
    ];
    let memory = &mut MEMORY.lock().unwrap();
    for (tamper, symptom) in faults {
        let mut errors =
            (0..4000).filter_map(|seed| Trial::new(memory, seed).compare(seed, tamper).err());
        assert!(errors.any(|error| error.contains(symptom)), "{symptom}");
    }
}

/// Other tests' children raise SIGCHLD, whose handler would write to the program's stack.
#[test]
fn a_signal_for_this_thread_leaves_the_program_alone() {
    let [handled, done] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    signal_hook::flag::register(libc::SIGURG, handled.clone()).unwrap();
    let memory = &mut MEMORY.lock().unwrap();
    // SAFETY: it has no precondition.
    let this = unsafe { libc::pthread_self() };
    let error = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                // SAFETY: that thread outlives this one.
                unsafe { libc::pthread_kill(this, libc::SIGURG) };
                std::thread::sleep(Duration::from_micros(20));
            }
        });
        let error = (0..200).find_map(|seed| Trial::new(memory, seed).compare(seed, |_| {}).err());
        done.store(true, Relaxed);
        error
    });
    assert_eq!((error, handled.load(Relaxed)), (None, true));
}
