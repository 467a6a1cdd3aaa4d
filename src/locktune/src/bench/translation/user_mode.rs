// SPDX-License-Identifier: MIT
//! Runs translated code in user mode, in this process, to test it and to time it.
//!
//! A signal handler takes the place of the kernel module. It swaps all the thread's registers for
//! those of the code to run, sends faults to their fixups, and swaps back at any other trap.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Once;
use std::{arch, mem, ptr, slice};

use anyhow::{Result, ensure};
use libc::{REG_EFL, REG_R10, REG_R11, REG_RIP, REG_RSP};
use locktune_translate::abi::{self, Exit, Fixup, PAGE_BYTES};
use locktune_translate::check::Checked;
use locktune_translate::translator::{Page, Program, Unreadable};
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};

const TRAPS: [i32; 5] = [libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP];
const UD2: [u8; 2] = [0x0f, 0x0b];
const USER_MASK: u64 = (1 << 47) - 1;
pub const ARITHMETIC_FLAGS: u64 = 0x8d5;
/// The offset in a signal frame's vector state at which the kernel records that state's size.
const XSAVE_SIZE_OFFSET: usize = 480;
const MAX_XSAVE_BYTES: usize = 16 << 10;
const HANDLER_STACK_BYTES: usize = 128 << 10;

/// The registers of a thread, and the trap at which it last stopped.
#[derive(Clone)]
pub struct ThreadState {
    /// The general registers, the instruction pointer and the flags, indexed by `libc::REG_*`.
    pub registers: [u64; REG_EFL as usize + 1],
    /// The vector registers, in the layout of `xsave`. If this is empty, a run starts with the
    /// caller's.
    pub vectors: Vec<u8>,
    /// The signal that ended the last run, and its fault address.
    pub trap: (i32, u64),
}

impl ThreadState {
    /// Makes a state that starts at `address` with this stack pointer. The other registers are 0.
    pub fn at(address: u64, stack: u64) -> Self {
        let mut state = Self { registers: Default::default(), vectors: Vec::new(), trap: (0, 0) };
        (state[REG_RIP], state[REG_RSP]) = (address, stack);
        state
    }

    /// Runs from this state to the first trap.
    ///
    /// # Safety
    /// What the code does to memory on the way is the caller's to answer for.
    pub unsafe fn run(&mut self) {
        // SAFETY: passed on to the caller.
        unsafe { self.run_with_fixups(0, &[]) }
    }

    unsafe fn run_with_fixups(&mut self, base: u64, fixups: &[Fixup]) {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(install_handlers);
        self.vectors.reserve(MAX_XSAVE_BYTES.saturating_sub(self.vectors.len()));
        let mut run = Run { other: self, has_started: false, base, fixups };
        // The handler needs a stack of its own, since the code's stack pointer may be anything. It
        // is not on the heap, because the code may stop in the middle of `malloc`.
        let mut stack = mem::MaybeUninit::<[u8; HANDLER_STACK_BYTES]>::uninit();
        let ss_sp = stack.as_mut_ptr().cast();
        let mut old = libc::stack_t { ss_sp, ss_flags: 0, ss_size: HANDLER_STACK_BYTES };
        // SAFETY: `stack` and `run` outlive their use. The handler comes back after the ud2 with
        // every register as it was.
        unsafe {
            // Other signals are blocked, since their handlers could run on the code's stack.
            let (mut others, mut mask) = mem::zeroed();
            libc::sigfillset(&mut others);
            TRAPS.iter().for_each(|&trap| _ = libc::sigdelset(&mut others, trap));
            libc::pthread_sigmask(libc::SIG_BLOCK, &others, &mut mask);
            libc::sigaltstack(&old.clone(), &mut old);
            RUN.set((&raw mut run).cast());
            arch::asm!("ud2");
            RUN.set(ptr::null_mut());
            libc::sigaltstack(&old, ptr::null_mut());
            libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
        }
    }
}

impl std::ops::Index<i32> for ThreadState {
    type Output = u64;

    fn index(&self, register: i32) -> &u64 {
        &self.registers[register as usize]
    }
}

impl std::ops::IndexMut<i32> for ThreadState {
    fn index_mut(&mut self, register: i32) -> &mut u64 {
        &mut self.registers[register as usize]
    }
}

struct Run<'a> {
    /// The registers that are swapped out: the caller's while the code runs, and otherwise the
    /// code's.
    other: &'a mut ThreadState,
    /// Whether the first trap has happened, so that the code has been started.
    has_started: bool,
    base: u64,
    fixups: &'a [Fixup],
}

thread_local! {
    static RUN: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
}

fn install_handlers() {
    for signal in TRAPS {
        // SAFETY: zeros are a valid sigaction, and the handler has the type that SA_SIGINFO needs.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = on_trap as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

extern "C" fn on_trap(signal: i32, info: &libc::siginfo_t, context: &mut libc::ucontext_t) {
    // SAFETY: the pointer is null, or to a `Run` whose thread is stopped here.
    let Some(run) = (unsafe { RUN.get().cast::<Run>().as_mut() }) else {
        // SAFETY: restoring the default action has no precondition. This trap is a real crash, and
        // will happen again when the handler returns.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
        return;
    };
    let registers: &mut [u64] = bytemuck::cast_slice_mut(&mut context.uc_mcontext.gregs);
    let ip = &mut registers[REG_RIP as usize];
    let offset = ip.wrapping_sub(run.base);
    if let Ok(index) = run.fixups.binary_search_by_key(&offset, |it| it.instruction.into()) {
        *ip = run.base + u64::from(run.fixups[index].handler);
        return;
    }

    if !mem::replace(&mut run.has_started, true) {
        *ip += UD2.len() as u64;
    }
    run.other.registers.swap_with_slice(&mut registers[..=REG_EFL as usize]);
    // SAFETY: each of these signals has an address, and the frame's vector state has that size.
    let vectors = unsafe {
        run.other.trap = (signal, info.si_addr() as u64);
        let start = context.uc_mcontext.fpregs.cast::<u8>();
        slice::from_raw_parts_mut(start, start.add(XSAVE_SIZE_OFFSET).cast::<u32>().read() as usize)
    };
    if run.other.vectors.is_empty() {
        // The capacity was reserved, so this does not allocate in a signal handler.
        run.other.vectors.extend_from_slice(vectors);
    }
    run.other.vectors.swap_with_slice(vectors);
}

/// An anonymous mapping in this process, which is unmapped on drop.
pub struct Mapping {
    start: *mut c_void,
    bytes: usize,
}

impl Mapping {
    /// Maps a copy of `contents`, with an inaccessible guard page on either side.
    pub fn new(contents: &[u8], protection: MprotectFlags) -> Result<Self> {
        let bytes = contents.len().next_multiple_of(PAGE_BYTES);
        // SAFETY: the mapping is new, and all that is touched lies inside it.
        unsafe {
            let all = bytes + 2 * PAGE_BYTES;
            let guard =
                mm::mmap_anonymous(ptr::null_mut(), all, ProtFlags::empty(), MapFlags::PRIVATE)?;
            let mapping = Self { start: guard.add(PAGE_BYTES), bytes };
            mm::mprotect(mapping.start, bytes, MprotectFlags::READ | MprotectFlags::WRITE)?;
            ptr::copy_nonoverlapping(contents.as_ptr(), mapping.start.cast(), contents.len());
            mm::mprotect(mapping.start, bytes, protection)?;
            Ok(mapping)
        }
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    /// Copies `bytes` to `offset`. Those pages must be writable.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let start = self.checked(offset, bytes.len() as u64)?;
        // SAFETY: the range is inside the mapping, to which there is no reference.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), start.cast(), bytes.len()) };
        Ok(())
    }

    /// Makes the pages of a range executable, and no longer writable.
    pub fn make_executable(&mut self, offset: u64, bytes: u64) -> Result<()> {
        let before = offset % PAGE_BYTES as u64;
        let start = self.checked(offset - before, before + bytes)?;
        let protection = MprotectFlags::READ | MprotectFlags::EXEC;
        // SAFETY: as in `write`.
        Ok(unsafe { mm::mprotect(start, (before + bytes) as usize, protection) }?)
    }

    fn checked(&self, offset: u64, bytes: u64) -> Result<*mut c_void> {
        ensure!(offset.saturating_add(bytes) <= self.bytes as u64, "an offset is out of range");
        Ok(self.start.wrapping_byte_add(offset as usize))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole of what `new` mapped.
        let _ = unsafe { mm::munmap(self.start.sub(PAGE_BYTES), self.bytes + 2 * PAGE_BYTES) };
    }
}

/// A translated image that is mapped into this process, ready to run from its first entry.
pub struct Loaded {
    code: Mapping,
    entry: u32,
    fixups: Vec<Fixup>,
}

impl Loaded {
    pub fn new(checked: &Checked) -> Result<Self> {
        let image = checked.image();
        let mut code = image.code.clone();
        code[abi::HEADER_LEAVE as usize..][..UD2.len()].copy_from_slice(&UD2);
        let code = Mapping::new(&code, MprotectFlags::READ | MprotectFlags::EXEC)?;
        Ok(Self { code, entry: image.entries[0], fixups: image.fixups.clone() })
    }

    /// Takes `state` to the end of the path, as the module does. Returns that exit, and the target
    /// of a missed indirect branch.
    ///
    /// # Safety
    /// As for [`ThreadState::run`] on the original code.
    pub unsafe fn run(&self, state: &mut ThreadState, budget: u64) -> Result<(Exit, u64)> {
        let slot = |offset: i64| offset as usize / 8;
        let mut frame = [0; abi::FRAME_BYTES / 8];
        frame[slot(abi::FRAME_R10)] = state[REG_R10];
        frame[slot(abi::FRAME_R11)] = state[REG_R11];
        frame[slot(abi::FRAME_FS_BASE)] = fs_base();
        frame[slot(abi::FRAME_MASK)] = USER_MASK;
        frame[slot(abi::FRAME_BUDGET)] = budget;
        (state[REG_R10], state[REG_R11]) = (state[REG_RSP], 0);
        state[REG_RSP] = frame.as_mut_ptr() as u64;
        state[REG_RIP] = self.code.address() + u64::from(self.entry);

        // SAFETY: passed on to the caller. Only the frame is written besides.
        unsafe { state.run_with_fixups(self.code.address(), &self.fixups) };
        let offset = state[REG_RIP].wrapping_sub(self.code.address());
        ensure!(offset == abi::HEADER_LEAVE, "translated code trapped at offset {offset:#x}");

        let exit = Exit::from_word(state[REG_R11]);
        (state[REG_RIP], state[REG_RSP]) = (exit.address, state[REG_R10]);
        state[REG_R10] = frame[slot(abi::FRAME_R10)];
        state[REG_R11] = frame[slot(abi::FRAME_R11)];
        Ok((exit, frame[slot(abi::FRAME_TARGET)]))
    }
}

/// Returns the calling thread's FS base, which is its thread pointer.
pub fn fs_base() -> u64 {
    let base;
    // SAFETY: the ABI puts a thread's FS base in the first word that it points to.
    unsafe {
        arch::asm!("mov {}, fs:0", out(reg) base, options(nostack, readonly, preserves_flags))
    };
    base
}

/// This process's own code, as a program for the translator to read.
pub struct OwnCode(File);

impl OwnCode {
    pub fn open() -> Result<Self> {
        Ok(Self(File::open("/proc/self/mem")?))
    }
}

impl Program for OwnCode {
    fn page(&mut self, address: u64) -> Result<Box<Page>, Unreadable> {
        let mut page = Box::new([0; PAGE_BYTES]);
        self.0.read_exact_at(&mut *page, address).map_err(|_| Unreadable::Refused)?;
        Ok(page)
    }
}
