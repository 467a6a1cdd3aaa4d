// SPDX-License-Identifier: MIT
//! Code whose instruction count is known because it is written in assembly.
#![allow(unsafe_code)]

use std::arch::asm;

/// The number of instructions in one step of [`Workspace::run`].
pub const STEP: u64 = 16;
const BYTES: usize = 16 * 1024;
const STRIDE: usize = 64 * 67;

/// Data that fits any first-level cache, until a system call pushes it out.
#[repr(align(64))]
pub struct Workspace([u8; BYTES]);

impl Workspace {
    pub fn new() -> Box<Self> {
        Box::new(Self([1; BYTES]))
    }

    /// Runs `steps` times [`STEP`] instructions, each step on the next cache line. A step's
    /// address waits for the previous step's load, as in code that follows pointers, so that the
    /// prefetcher cannot hide what the kernel evicted. `steps` must not be zero.
    #[inline(never)]
    pub fn run(&self, steps: u64) {
        assert!(steps > 0);
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the offset is masked to a line within `self`, which is only read.
        unsafe {
            asm!(
                ".p2align 6",
                "2:",
                "ldrb {loaded:w}, [{base}, {offset}]",
                "add {offset}, {offset}, {loaded}",
                "add {offset}, {offset}, {stride}",
                "and {offset}, {offset}, {mask}",
                ".rept 3",
                "add {a}, {a}, {loaded}", "eor {b}, {b}, {steps}", "add {c}, {c}, {steps}",
                ".endr",
                "add {a}, {a}, {b}",
                "subs {steps}, {steps}, 1",
                "b.ne 2b",
                base = in(reg) self.0.as_ptr(),
                stride = in(reg) STRIDE - 1,
                steps = inout(reg) steps => _,
                offset = inout(reg) 0u64 => _,
                loaded = out(reg) _, a = out(reg) _, b = out(reg) _, c = out(reg) _,
                mask = const BYTES - 64,
                options(nostack, readonly),
            );
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the offset is masked to a line within `self`, which is only read.
        unsafe {
            asm!(
                ".p2align 6",
                "2:",
                "movzx {loaded:e}, byte ptr [{base} + {offset}]",
                "lea {offset}, [{offset} + {loaded} + {stride} - 1]",
                "and {offset}, {mask}",
                ".rept 3", "add {a}, {loaded}", "xor {b}, {steps}", "add {c}, {steps}", ".endr",
                "add {a}, {b}",
                "xor {b}, {c}",
                "dec {steps}",
                "jnz 2b",
                base = in(reg) self.0.as_ptr(),
                steps = inout(reg) steps => _,
                offset = inout(reg) 0u64 => _,
                loaded = out(reg) _, a = out(reg) _, b = out(reg) _, c = out(reg) _,
                stride = const STRIDE,
                mask = const BYTES - 64,
                options(nostack, readonly),
            );
        }
    }
}

/// Spends `hundreds` times 100 cycles, on additions that each need the result of the one before.
pub fn spend_cycles(hundreds: u64) {
    let mut chain = 1u64;
    for _ in 0..hundreds {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: touches one register.
        unsafe {
            asm!(".rept 100", "add {0}, {0}, {0}", ".endr", inout(reg) chain, options(nostack, nomem));
        }
        #[cfg(target_arch = "x86_64")]
        // SAFETY: touches one register.
        unsafe {
            asm!(".rept 100", "add {0}, {0}", ".endr", inout(reg) chain, options(nostack, nomem));
        }
    }
    std::hint::black_box(chain);
}

/// Waits for earlier instructions to finish, so that a block cannot overlap with its neighbours.
pub fn drain_pipeline() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: touches nothing.
    unsafe {
        asm!("isb", options(nostack, nomem, preserves_flags))
    };
    #[cfg(target_arch = "x86_64")]
    // SAFETY: touches nothing.
    unsafe {
        asm!("lfence", options(nostack, nomem, preserves_flags))
    };
}
