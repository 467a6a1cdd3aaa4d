// SPDX-License-Identifier: MIT
//! The two registers that translated code takes from the program.

use iced_x86::Register;

/// The register that holds the program's stack pointer.
pub const STACK: Register = Register::R10;
/// The register that translated code uses for temporary values.
pub const SCRATCH: Register = Register::R11;
