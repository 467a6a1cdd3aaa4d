// SPDX-License-Identifier: MIT
//! What the lock probes need to know of the running kernel: where its code and its variables lie,
//! and how its objects are laid out.

use std::ops::Range;

use bytemuck::bytes_of;
use locktune_core::lock::TASK_LOCKS;

use super::shapes::{self, Shape};
use crate::machine::Sysroot;
use crate::machine::kallsyms::Symbols;
use crate::modules::module::Module;

/// The kernel's symbols and the shapes of its locks. Either can be empty, which costs only names.
#[derive(Default)]
pub struct KernelMap {
    pub symbols: Symbols,
    shapes: Vec<Shape>,
    /// The code of the spinlocks, of their debugging wrapper, and of the locks that sleep.
    lock_code: [Option<Range<u64>>; 3],
    module_code: Option<Range<u64>>,
}

/// Converts a range to the probes' `struct extent`. `None` becomes an empty range.
pub(super) fn extent(found: Option<Range<u64>>) -> [u64; 2] {
    let Range { start, end } = found.unwrap_or_default();
    [start, end]
}

impl KernelMap {
    pub fn read(root: &Sysroot) -> Self {
        Self::new(Symbols::read(root).unwrap_or_default(), shapes::read(root))
    }

    pub fn new(symbols: Symbols, shapes: Vec<Shape>) -> Self {
        let debug_wrapper = symbols.named("do_raw_spin_lock").pop().map(|it| it.addresses.clone());
        Self {
            lock_code: [
                symbols.section("__lock_text"),
                debug_wrapper,
                symbols.section("__sched_text"),
            ],
            module_code: symbols.module_text(Module::Locks.name()),
            symbols,
            shapes,
        }
    }

    /// Returns the settings of `probes/lock_identity.h`, by name.
    pub(super) fn settings(&self) -> [(&'static str, Vec<u8>); 2] {
        let [spinning, wrapper, sleeping] = self.lock_code.clone();
        let layout = [spinning, wrapper, sleeping, self.symbols.static_data()].map(extent);
        [
            ("layout", bytes_of(&layout).into()),
            ("shapes", bytes_of(&shapes::table(&self.shapes)).into()),
        ]
    }

    /// Returns the shape that a lock's identity stands for, if it stands for one.
    pub fn shape(&self, identity: u64) -> Option<&Shape> {
        self.shapes.get(usize::try_from(identity).ok()?.checked_sub(1 + TASK_LOCKS.len())?)
    }

    /// Returns the `type.field` that a lock's identity stands for, if it stands for one.
    pub fn field(&self, identity: u64) -> Option<&'static str> {
        let of_task = TASK_LOCKS.get(usize::try_from(identity.checked_sub(1)?).ok()?).copied();
        of_task.or_else(|| Some(self.shape(identity)?.name))
    }

    /// Returns the function that a return address is in.
    pub fn function(&self, return_address: u64) -> Option<String> {
        // A return address can lie just past the end of the function that made the call.
        Some(self.symbols.containing(return_address.checked_sub(1)?)?.to_string())
    }

    /// Returns the frame of a waiter's stack that asked for the lock, as `probes/locks.bpf.c` picks
    /// it, or 0.
    pub fn caller(&self, stack: &[u64]) -> u64 {
        let ranges = || self.lock_code.iter().chain([&self.module_code]).flatten();
        let is_lock_code = |address: &&u64| ranges().any(|code| code.contains(address));
        let mut from_lock_code = stack.iter().skip_while(|address| !is_lock_code(address));
        from_lock_code.find(|address| !is_lock_code(address)).copied().unwrap_or(0)
    }
}
