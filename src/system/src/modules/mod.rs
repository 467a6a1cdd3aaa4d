// SPDX-License-Identifier: MIT
//! What the two kernel modules have in common: building, signing and loading them, and the format
//! of their files in `/proc`.

pub mod build;
pub mod dkms;
pub mod module;
pub mod record;
pub mod requirements;
pub mod signing;
mod sources;

pub use self::sources::fingerprint;
