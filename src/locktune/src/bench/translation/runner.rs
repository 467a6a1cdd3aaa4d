// SPDX-License-Identifier: MIT
//! Runs a sample path over and over, natively or translated. Either way a batch of runs starts and
//! ends with a trap, and is long enough to hide the traps' cost.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};
use std::{arch, ptr};

use anyhow::{Result, bail, ensure};
use libc::{REG_RAX, REG_RDI, REG_RIP, REG_RSI};
use locktune_translate::check::check;
use locktune_translate::translator::{Paths, translate};
use rustix::mm::MprotectFlags;

use super::samples::{INPUTS, Inputs, Sample};
use super::user_mode::{Loaded, Mapping, OwnCode, ThreadState};
use crate::bench::rounds::Speeds;

const BATCH: usize = 128 * INPUTS;
const STACK_BYTES: usize = 256 << 10;
/// A budget that never runs out. Translated code decrements it as it does in the kernel, but here
/// one entry into that code runs a whole batch of paths.
const BUDGET: u64 = i64::MAX as u64;

/// Runs the sample `BATCH` times, and then traps with a digest of the results in rax. Like a real
/// path, each iteration has a call and a return whose targets are not in the code.
extern "C" fn batch(sample: Sample, inputs: &Inputs) -> ! {
    let results = (0..BATCH).map(|run| sample(inputs, run % INPUTS));
    let digest = results.fold(0_u64, |digest, result| digest.rotate_left(1).wrapping_add(result));
    // SAFETY: only `ThreadState::run` comes here, and this is where it takes over again.
    unsafe { arch::asm!("ud2", in("rax") digest, options(noreturn)) }
}

/// One sample path, with its stack and the translation that has been learned so far.
pub struct Runner<'a> {
    sample: Sample,
    inputs: &'a Inputs,
    stack: Mapping,
    paths: Paths,
    image: Loaded,
    /// The address at which a native batch ends, and the digest that it computes, or `None` if it
    /// crashes.
    end: Option<(u64, u64)>,
}

fn load(paths: &Paths) -> Result<Loaded> {
    Loaded::new(&check(translate(paths, &[batch as *const () as u64])?)?)
}

impl<'a> Runner<'a> {
    pub fn new(sample: Sample, inputs: &'a Inputs) -> Result<Self> {
        let stack = Mapping::new(&[0; STACK_BYTES], MprotectFlags::READ | MprotectFlags::WRITE)?;
        let paths = Paths::default();
        let mut this = Self { sample, inputs, stack, image: load(&paths)?, paths, end: None };
        this.end = finish(&mut this.start());
        Ok(this)
    }

    /// Times whole batches for at least `duration`. A batch that left the translated code early
    /// extends the translation, and is not counted.
    pub fn trial(&mut self, translated: bool, duration: Duration) -> Result<Speeds> {
        ensure!(self.end.is_some(), "it crashes natively");
        let (mut runs, mut elapsed) = (0, Duration::ZERO);
        while runs == 0 || elapsed < duration {
            let (mut state, started) = (self.start(), Instant::now());
            if !translated {
                finish(&mut state);
            } else if !self.run_translated(&mut state)? {
                continue;
            }
            elapsed += started.elapsed();
            runs += BATCH as u64;
        }
        Ok(Speeds::of_thread(runs, elapsed))
    }

    fn start(&self) -> ThreadState {
        // The ABI expects the stack to be aligned as it is just after a call.
        let top = self.stack.address() + STACK_BYTES as u64 - 8;
        let mut state = ThreadState::at(batch as *const () as u64, top);
        state[REG_RDI] = self.sample as usize as u64;
        state[REG_RSI] = ptr::from_ref(self.inputs) as u64;
        state
    }

    /// Runs one batch, and returns whether all of it ran translated. If not, it finishes the batch
    /// natively and translates the missing code.
    fn run_translated(&mut self, state: &mut ThreadState) -> Result<bool> {
        // SAFETY: as in `finish`.
        let (exit, target) = unsafe { self.image.run(state, BUDGET) }?;
        let is_whole = self.end.is_some_and(|(address, _)| address == exit.address);
        let end = if is_whole { Some((exit.address, state[REG_RAX])) } else { finish(state) };
        ensure!(end == self.end, "the translated code gave another result");
        if is_whole {
            return Ok(true);
        }
        if !self.paths.learn(&mut OwnCode::open()?, exit, target) {
            bail!("its path always misses, with the cause {:?}", exit.cause);
        }
        self.image = load(&self.paths)?;
        Ok(false)
    }
}

/// Runs the rest of a batch natively, so that libc is never left in the middle of a call. Returns
/// the final address and the digest, unless the batch crashed.
fn finish(state: &mut ThreadState) -> Option<(u64, u64)> {
    // SAFETY: the batch is ordinary code on a stack of its own, and holds nothing when it ends.
    unsafe { state.run() };
    (state.trap.0 == libc::SIGILL).then(|| (state[REG_RIP], state[REG_RAX]))
}
