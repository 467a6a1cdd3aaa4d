// SPDX-License-Identifier: MIT
//! Tells from a sample of a running thread whether it was waiting.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use locktune_core::lock::Kind;

use super::processes::register;
use crate::trace::kernel_map::KernelMap;

const PAUSE: [u8; 2] = [0xf3, 0x90];
/// How far before the next instruction a `pause` may start, for the thread to be in its loop.
const LOOP_BYTES: usize = 8;
/// The number of innermost kernel frames in which a TLB flush is looked for.
const FLUSH_FRAMES: usize = 6;

/// What a thread was doing in user mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spin {
    /// The memory that it was working on, if that could be found.
    pub address: Option<u64>,
    /// Whether it was in a loop with `pause`. Otherwise it had just done an atomic instruction,
    /// which is slow only if other CPUs want the same line.
    pub is_pausing: bool,
}

fn memory_operand(instruction: &Instruction, registers: &[u64; 21]) -> Option<u64> {
    use Register::*;
    const SAVED: [Register; 15] =
        [R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI];
    let operand = instruction.op_kinds().position(|kind| kind == OpKind::Memory)?;
    instruction.virtual_address(operand as u32, 0, |wanted, _, _| match wanted {
        DS | ES | SS | CS => Some(0),
        _ => Some(registers[SAVED.iter().position(|&it| it == wanted.full_register())?]),
    })
}

/// `code` has the thread's next instruction in its middle. A timer's interrupt is taken after the
/// instruction that was slow.
pub fn in_user_mode(code: &[u8], registers: &[u64; 21]) -> Option<Spin> {
    let (middle, ip) = (code.len() / 2, registers[register::IP]);
    let decode_from = |start: usize| {
        let start_ip = ip.wrapping_add(start as u64).wrapping_sub(middle as u64);
        Decoder::with_ip(64, &code[start..], start_ip, DecoderOptions::NONE)
    };
    if code[middle - LOOP_BYTES..middle + PAUSE.len()].windows(2).any(|bytes| bytes == PAUSE) {
        let mut rest = decode_from(middle).into_iter().take(3);
        let load = rest.find(|it| {
            it.mnemonic() != Mnemonic::Nop && it.op_kinds().any(|it| it == OpKind::Memory)
        });
        return Some(Spin {
            address: load.and_then(|it| memory_operand(&it, registers)),
            is_pausing: true,
        });
    }
    let is_atomic = |it: &Instruction| it.has_lock_prefix() || it.mnemonic() == Mnemonic::Xchg;
    let before = (0..middle).map(|start| decode_from(start).decode());
    let atomic = before
        .filter(|it| it.next_ip() == ip && is_atomic(it))
        .find_map(|it| memory_operand(&it, registers))?;
    Some(Spin { address: Some(atomic), is_pausing: false })
}

/// What a thread was waiting for in the kernel, out of the tracepoints' sight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelWait {
    Lock(Kind),
    /// Other CPUs were flushing their TLBs for it.
    Shootdown,
    /// It was writing to a futex hash bucket, which is slow only if other CPUs use that too.
    FutexBucket,
}

pub fn in_kernel(kernel: &KernelMap, stack: &[u64]) -> Option<KernelWait> {
    let functions: Vec<_> =
        stack.iter().take(FLUSH_FRAMES).filter_map(|&it| kernel.function(it)).collect();
    let has = |name: &str| functions.iter().any(|function| function.contains(name));
    match functions.first()?.as_str() {
        // A writer spins before the tracepoint, and so does a spinlock's first waiter.
        "rwsem_spin_on_owner" | "rwsem_optimistic_spin" | "rwsem_down_write_slowpath" => {
            Some(KernelWait::Lock(Kind::Rwsem))
        }
        "osq_lock" | "osq_unlock" if has("rwsem_") => Some(KernelWait::Lock(Kind::Rwsem)),
        "futex_q_lock" | "futex_q_unlock" | "futex_wake" => Some(KernelWait::FutexBucket),
        slow if slow.ends_with("queued_spin_lock_slowpath") => {
            Some(KernelWait::Lock(Kind::Spinlock))
        }
        _ => (has("smp_call_function") && has("flush") || has("flush_tlb_multi"))
            .then_some(KernelWait::Shootdown),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spin_loop_and_an_atomic_instruction_give_their_addresses() {
        let mut registers = [0; 21];
        (registers[register::DI], registers[register::IP]) = (0x5000, 0x1000);
        let spin = |before: &[u8], after: &[u8]| {
            let mut code = [0x90; 32];
            code[16 - before.len()..][..before.len() + after.len()]
                .copy_from_slice(&[before, after].concat());
            in_user_mode(&code, &registers).map(|spin| (spin.address, spin.is_pausing))
        };
        // pause; cmp %eax,(%rdi)
        assert_eq!(spin(&PAUSE, &[0x39, 0x07]), Some((Some(0x5000), true)));
        // pause; dec %eax
        assert_eq!(spin(&PAUSE, &[0xff, 0xc8]), Some((None, true)));
        // lock xadd %eax,8(%rdi)
        assert_eq!(spin(&[0xf0, 0x0f, 0xc1, 0x47, 0x08], &[]), Some((Some(0x5008), false)));
        // lock incl 0x20(%rip)
        assert_eq!(spin(&[0xf0, 0xff, 0x05, 0x20, 0, 0, 0], &[]), Some((Some(0x1020), false)));
        // add %eax,(%rdi)
        assert_eq!(spin(&[0x01, 0x07], &[]), None);
    }
}
