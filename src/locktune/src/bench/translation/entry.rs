// SPDX-License-Identifier: MIT
//! Times the module's way into an image, which a batch of translated paths takes only once.
#![allow(unsafe_code)]

use std::arch::asm;
use std::time::{Duration, Instant};

use crate::bench::rounds::Speeds;

const BATCH: u64 = 100_000;

/// Repeats the steps of `kernel/bypass/run.S` for at least `duration`: a fence, and a return to an
/// address that was put on the stack, which the CPU therefore mispredicts.
pub fn trial(duration: Duration) -> Speeds {
    let (started, mut runs) = (Instant::now(), 0);
    while runs == 0 || started.elapsed() < duration {
        // SAFETY: the call's return address is replaced by that of the next step, and is popped.
        unsafe {
            asm!(
                "lea {entry}, [rip + 4f]",
                "2: call 3f",
                "int3",
                "3: mov [rsp], {entry}",
                "lfence",
                "ret",
                "4: dec {left}",
                "jnz 2b",
                entry = out(reg) _,
                left = inout(reg) BATCH => _,
            );
        }
        runs += BATCH;
    }
    Speeds::of_thread(runs, started.elapsed())
}
