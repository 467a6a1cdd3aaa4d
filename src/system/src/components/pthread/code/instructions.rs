// SPDX-License-Identifier: MIT
//! Finds the machine instructions by which a program can get round the preload library.

use std::collections::VecDeque;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use syscalls::x86_64::Sysno;

/// The calls that the library has to see. `watched_calls` in `preload/thread_state.c` is the same.
const WATCHED_CALLS: [Sysno; 12] = [
    Sysno::arch_prctl,
    Sysno::perf_event_open,
    Sysno::pkey_alloc,
    Sysno::prctl,
    Sysno::rseq,
    Sysno::rt_sigaction,
    Sysno::rt_sigprocmask,
    Sysno::sched_setattr,
    Sysno::sched_setscheduler,
    Sysno::seccomp,
    Sysno::set_mempolicy,
    Sysno::userfaultfd,
];
/// The `cpuid` leaves that give the number of the CPU that asks.
const TOPOLOGY_LEAVES: [u64; 3] = [0xb, 0x1f, 0x8000_001e];
/// How many instructions on each side of a suspect one are looked at.
const CONTEXT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// A `syscall` instruction for a watched call, or for one whose number the code does not show.
    SystemCall(Option<Sysno>),
    CpuNumber,
    EventCounter,
    ProtectionKeys,
    ThreadPointer,
    RestartableSequences,
    StackSwitch,
}

impl Hazard {
    /// Whether the program could install a seccomp filter in this way.
    pub fn hides_filter(self) -> bool {
        matches!(self, Self::SystemCall(None | Some(Sysno::seccomp | Sysno::prctl)))
    }

    /// What follows a file's name in a sentence.
    pub fn describe(self) -> String {
        match self {
            Self::SystemCall(Some(call)) => format!("calls {call} without going through glibc"),
            Self::SystemCall(None) => "makes system calls without going through glibc".into(),
            Self::CpuNumber => "asks the processor which CPU it runs on".into(),
            Self::EventCounter => "reads a thread's event counters".into(),
            Self::ProtectionKeys => "uses memory protection keys".into(),
            Self::ThreadPointer => "sets its own thread pointer".into(),
            Self::RestartableSequences => "looks for glibc's rseq area".into(),
            Self::StackSwitch => "switches between stacks of its own".into(),
        }
    }
}

/// Hand-written assembly keeps tables among its code. Those decode to instructions like these,
/// which no program contains.
fn is_data(instruction: &Instruction) -> bool {
    use Mnemonic::{Cmc, Hlt, Int1, Iretd, Loope, Loopne, Retf, Xlatb};
    instruction.is_invalid()
        // Compilers put `hlt` where a function must not return.
        || (instruction.is_privileged() && instruction.mnemonic() != Hlt)
        || matches!(instruction.mnemonic(), Cmc | Int1 | Iretd | Loope | Loopne | Retf | Xlatb)
}

fn writes_rax(instruction: &Instruction) -> bool {
    let mut factory = InstructionInfoFactory::new();
    factory.info(instruction).used_registers().iter().any(|used| {
        used.register().full_register() == Register::RAX
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
}

/// A stretch of code, and the places in it that a jump leads to.
struct Code<'a> {
    bytes: &'a [u8],
    is_jump_target: Vec<bool>,
}

impl Code<'_> {
    fn decode_from(&self, offset: u64) -> impl Iterator<Item = Instruction> {
        Decoder::with_ip(64, &self.bytes[offset as usize..], offset, DecoderOptions::NONE)
            .into_iter()
    }

    /// The constant that `rax` holds after `before`, on every way of getting there.
    fn constant_in_rax(&self, before: &[Instruction]) -> Option<u64> {
        for instruction in before.iter().rev() {
            let goes_on = matches!(
                instruction.flow_control(),
                FlowControl::Next | FlowControl::ConditionalBranch
            );
            if !goes_on || self.is_jump_target[instruction.next_ip() as usize] {
                return None;
            }
            if writes_rax(instruction) {
                let is_whole = matches!(instruction.op0_register(), Register::EAX | Register::RAX);
                let is_from_itself = instruction.op0_register() == instruction.op1_register();
                return match instruction.mnemonic() {
                    Mnemonic::Mov if is_whole => instruction.try_immediate(1).ok(),
                    Mnemonic::Xor if is_whole && is_from_itself => Some(0),
                    _ => None,
                };
            }
        }
        None
    }

    fn judge(&self, before: &[Instruction], suspect: &Instruction) -> Option<Hazard> {
        let after: Vec<_> = self.decode_from(suspect.next_ip()).take(CONTEXT).collect();
        if before.iter().any(is_data) || after.iter().any(is_data) {
            return None;
        }
        match suspect.mnemonic() {
            Mnemonic::Syscall => match self.constant_in_rax(before) {
                None => Some(Hazard::SystemCall(None)),
                Some(number) => (WATCHED_CALLS.into_iter().find(|call| call.id() as u64 == number))
                    .map(|call| Hazard::SystemCall(Some(call))),
            },
            Mnemonic::Int => (suspect.immediate8() == 0x80).then_some(Hazard::SystemCall(None)),
            Mnemonic::Rdpid | Mnemonic::Rdtscp | Mnemonic::Lsl => Some(Hazard::CpuNumber),
            Mnemonic::Cpuid => {
                // Nearly every program asks for leaf 1, which has the CPU's number in its top byte.
                let takes_top_byte = |next: &Instruction| {
                    next.mnemonic() == Mnemonic::Shr && next.try_immediate(1).ok() == Some(24)
                };
                let asks = match self.constant_in_rax(before) {
                    Some(1) => after.iter().any(takes_top_byte),
                    leaf => leaf.is_some_and(|leaf| TOPOLOGY_LEAVES.contains(&leaf)),
                };
                asks.then_some(Hazard::CpuNumber)
            }
            Mnemonic::Rdpmc => Some(Hazard::EventCounter),
            Mnemonic::Wrpkru => Some(Hazard::ProtectionKeys),
            Mnemonic::Wrfsbase => Some(Hazard::ThreadPointer),
            _ => Some(Hazard::StackSwitch),
        }
    }
}

/// Whether `first` saves the stack pointer, and `second` loads another.
fn switches_stack(first: &Instruction, second: &Instruction) -> bool {
    let saves = first.mnemonic() == Mnemonic::Mov && first.op1_register() == Register::RSP;
    let loads = second.mnemonic() == Mnemonic::Mov && second.op0_register() == Register::RSP;
    let is_same =
        first.op0_kind() == OpKind::Register && first.op0_register() == second.op1_register();
    saves && loads && !is_same
}

fn is_suspect(instruction: &Instruction, previous: Option<&Instruction>) -> bool {
    use Mnemonic::{Cpuid, Int, Lsl, Rdpid, Rdpmc, Rdtscp, Syscall, Wrfsbase, Wrpkru};
    matches!(
        instruction.mnemonic(),
        Cpuid | Int | Lsl | Rdpid | Rdpmc | Rdtscp | Syscall | Wrfsbase | Wrpkru
    ) || previous.is_some_and(|previous| switches_stack(previous, instruction))
}

/// Every hazard in one section of x86-64 code.
pub fn hazards(bytes: &[u8]) -> Vec<Hazard> {
    let code = Code { bytes, is_jump_target: Vec::new() };
    let mut is_jump_target = vec![false; bytes.len() + 1];
    let (mut recent, mut suspects) = (VecDeque::with_capacity(CONTEXT), Vec::new());
    for instruction in code.decode_from(0) {
        if instruction.op0_kind() == OpKind::NearBranch64
            && let Some(target) = is_jump_target.get_mut(instruction.near_branch64() as usize)
        {
            *target = true;
        }
        if is_suspect(&instruction, recent.back()) {
            suspects.push((Vec::from(recent.clone()), instruction));
        }
        if recent.len() == CONTEXT {
            recent.pop_front();
        }
        recent.push_back(instruction);
    }
    let code = Code { is_jump_target, ..code };
    suspects.iter().filter_map(|(before, suspect)| code.judge(before, suspect)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYSCALL: &[u8] = b"\x0f\x05";
    const GETTID: &[u8] = b"\xb8\xba\0\0\0";
    const SECCOMP: &[u8] = b"\xb8\x3d\x01\0\0";
    const LEAF_1: &[u8] = b"\xb8\x01\0\0\0\x0f\xa2";

    #[test]
    fn each_way_round_the_library_is_found_and_harmless_code_is_not() {
        let unknown = Some(Hazard::SystemCall(None));
        let cases: &[(&str, &[&[u8]], _)] = &[
            ("a harmless call", &[GETTID, b"\x31\xff", SYSCALL], None),
            ("read", &[b"\x31\xc0", SYSCALL], None),
            ("seccomp", &[SECCOMP, SYSCALL], Some(Hazard::SystemCall(Some(Sysno::seccomp)))),
            ("a number from the caller", &[GETTID, b"\x48\x89\xf8", SYSCALL], unknown),
            ("a jump past the number", &[SECCOMP, b"\xeb\x05", GETTID, SYSCALL], unknown),
            ("a call in between", &[GETTID, b"\xff\xd3", SYSCALL], unknown),
            ("the 32-bit entry", &[b"\xcd\x80"], unknown),
            ("those bytes in an operand", &[b"\xb8\x0f\x05\0\0"], None),
            ("those bytes in a table", &[b"\x06\xe4\x11", SYSCALL, b"\x27"], None),
            ("rdpid", &[b"\xf3\x0f\xc7\xf8"], Some(Hazard::CpuNumber)),
            ("rdtscp", &[b"\x0f\x01\xf9"], Some(Hazard::CpuNumber)),
            ("rdtsc", &[b"\x0f\x31"], None),
            ("the CPU's features", &[LEAF_1, b"\xc1\xe9\x14"], None),
            ("the APIC id", &[LEAF_1, b"\xc1\xeb\x18"], Some(Hazard::CpuNumber)),
            ("the x2APIC id", &[b"\xb8\x0b\0\0\0\x0f\xa2"], Some(Hazard::CpuNumber)),
            ("rdpmc", &[b"\x0f\x33"], Some(Hazard::EventCounter)),
            ("wrpkru", &[b"\x0f\x01\xef"], Some(Hazard::ProtectionKeys)),
            ("wrfsbase", &[b"\xf3\x48\x0f\xae\xd7"], Some(Hazard::ThreadPointer)),
            ("a fiber switch", &[b"\x48\x89\x27\x48\x89\xf4"], Some(Hazard::StackSwitch)),
            ("alloca of nothing", &[b"\x48\x89\xe0\x48\x89\xc4"], None),
        ];
        for (what, parts, wanted) in cases {
            let code = [&parts.concat()[..], b"\xc3"].concat();
            assert_eq!(hazards(&code), Vec::from_iter(*wanted), "{what}");
        }
    }

    #[test]
    fn the_library_watches_the_same_calls() {
        let source = checkout_file!("preload/thread_state.c");
        let listed =
            source.lines().filter_map(|line| line.strip_prefix("\t[SYS_")?.split_once(']'));
        let listed: Vec<_> = listed.map(|(name, _)| name).collect();
        assert_eq!(listed, WATCHED_CALLS.map(|call| call.name()));
    }
}
