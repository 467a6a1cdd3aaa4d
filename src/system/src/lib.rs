// SPDX-License-Identifier: MIT
//! The part of locktune that measures and changes a machine. It prints nothing, and knows nothing
//! of the command line.
//!
//! Its functions are given a [`machine::Machine`]. [`probe`] measures it, with the help of the
//! tracers in [`trace`]. Each of the [`components`] has a client, a [`transaction`] changes them
//! together, and [`status`] reports on them.
#![deny(clippy::print_stdout, clippy::print_stderr)]

/// Embeds the text of a file, given by its path from the top of the checkout.
macro_rules! checkout_file {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../", $path))
    };
}

pub mod cache;
pub mod check;
pub mod components;
pub mod contention;
pub mod daemon;
mod executable;
pub mod files;
pub mod latest;
pub mod machine;
pub mod modules;
pub mod ortools;
pub mod persist;
pub mod probe;
pub mod progress;
pub mod services;
pub mod status;
pub mod symbols;
#[cfg(test)]
mod testing;
pub mod trace;
pub mod transaction;
pub mod trust;
