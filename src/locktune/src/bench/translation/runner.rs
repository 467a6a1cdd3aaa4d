// SPDX-License-Identifier: MIT
//! Runs a sample over and over, as it is or translated. Both ways start and end with a trap, whose
//! cost a batch is long enough to hide.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};
use std::{arch, ptr};

use anyhow::{Result, bail, ensure};
use libc::{REG_RAX, REG_RDI, REG_RIP, REG_RSI};
use locktune_translate::check::check;
use locktune_translate::translator::{Paths, translate};
use rustix::mm::MprotectFlags;

use super::samples::{INPUTS, Inputs, Sample};
use super::user_mode::{Loaded, Mapping, OwnCode, State};
use crate::bench::rounds::Speeds;

const BATCH: usize = 512 * INPUTS;
const STACK_BYTES: usize = 256 << 10;
/// It is charged as in the kernel, but one run here stands for a whole batch of paths.
const BUDGET: u64 = i64::MAX as u64;

/// Like a real path, each turn has a call and a return whose targets are not in the code.
extern "C" fn batch(sample: Sample, inputs: &Inputs) -> ! {
    let results = (0..BATCH).map(|turn| sample(inputs, turn % INPUTS));
    let digest = results.fold(0_u64, |digest, result| digest.rotate_left(1).wrapping_add(result));
    // SAFETY: only `State::run` comes here, and this is where it takes over again.
    unsafe { arch::asm!("ud2", in("rax") digest, options(noreturn)) }
}

pub struct Runner<'a> {
    sample: Sample,
    inputs: &'a Inputs,
    stack: Mapping,
    paths: Paths,
    image: Loaded,
    /// Where a batch ends natively, and its digest.
    end: (u64, u64),
}

fn load(paths: &Paths) -> Result<Loaded> {
    Loaded::new(&check(translate(paths, &[batch as *const () as u64])?)?)
}

impl<'a> Runner<'a> {
    pub fn new(sample: Sample, inputs: &'a Inputs) -> Result<Self> {
        let stack = Mapping::new(&[0; STACK_BYTES], MprotectFlags::READ | MprotectFlags::WRITE)?;
        let paths = Paths::default();
        let mut this = Self { sample, inputs, stack, image: load(&paths)?, paths, end: (0, 0) };
        this.end = finish(this.start());
        Ok(this)
    }

    /// Times whole batches, leaving out any that had to be learned from.
    pub fn trial(&mut self, translated: bool, duration: Duration) -> Result<Speeds> {
        let (mut turns, mut elapsed) = (0, Duration::ZERO);
        while turns == 0 || elapsed < duration {
            let (mut state, started) = (self.start(), Instant::now());
            if !translated {
                finish(state);
            } else if !self.run_translated(&mut state)? {
                continue;
            }
            elapsed += started.elapsed();
            turns += BATCH as u64;
        }
        Ok(Speeds::of_thread(turns, elapsed))
    }

    fn start(&self) -> State {
        // As after a call.
        let top = self.stack.address() + STACK_BYTES as u64 - 8;
        let mut state = State::at(batch as *const () as u64, top);
        state[REG_RDI] = self.sample as usize as u64;
        state[REG_RSI] = ptr::from_ref(self.inputs) as u64;
        state
    }

    /// Returns whether the whole batch ran translated.
    fn run_translated(&mut self, state: &mut State) -> Result<bool> {
        // SAFETY: as in `finish`.
        let (exit, target) = unsafe { self.image.run(state, BUDGET) }?;
        let is_whole = exit.address == self.end.0;
        let end = if is_whole { (exit.address, state[REG_RAX]) } else { finish(state.clone()) };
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

/// Runs the rest of a batch natively, so that libc is never left in the middle of a call.
fn finish(mut state: State) -> (u64, u64) {
    // SAFETY: the batch is ordinary code on a stack of its own, and holds nothing when it ends.
    unsafe { state.run() };
    (state[REG_RIP], state[REG_RAX])
}
