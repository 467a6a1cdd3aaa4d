// SPDX-License-Identifier: MIT
//! Translates a program's x86-64 code into code that Userspace Bypass may run in the kernel.
//!
//! The [`translator`] makes an image from the paths that a program was seen to take. The checker in
//! [`check`] shares none of the translator's reasoning, and only an image that it has passed can be
//! loaded. [`abi`] is the interface to the kernel module. Nothing here touches the machine.

pub mod abi;
pub mod allow;
pub mod check;
pub mod translator;
