// SPDX-License-Identifier: MIT
//! The translator: from a program's x86-64 to x86-64 that may run in the kernel. It does no I/O.
//!
//! [`Paths`] holds what is known of the program. An image is made from all of it each time, so
//! every jump between its paths is a direct one. `docs/bypass.md` shows what the output is like.

mod assembler;
mod emitter;
mod facts;
mod flags_replay;
mod graph;
mod layout;
mod lower;
mod operands;
mod paths;
mod postorder;
mod registers;
mod step;

use anyhow::Result;

use self::layout::Layout;
use self::lower::Lowering;
pub use self::paths::{Outline, Page, Paths, Program, Unreadable};
use crate::abi::Image;

/// Returns an image with an entry for each of `sites`, in their order. The image has not been
/// checked.
pub fn translate(paths: &Paths, sites: &[u64]) -> Result<Image> {
    Lowering::new(&Layout::new(paths, sites)).run()
}
