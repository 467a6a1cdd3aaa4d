// SPDX-License-Identifier: MIT
//! A client for each component: the lock module, Userspace Bypass, ABIS and the pthread library.
//!
//! The first three are parts of the kernel, and [`component`] drives them in the same terms. The
//! pthread library lives and ends with the program that it was loaded into.

pub mod abis;
pub mod bypass;
pub mod component;
pub mod locks;
pub mod pthread;

/// What a plan means for one component.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Change {
    /// It is neither wanted nor loaded.
    #[default]
    None,
    Load,
    Keep,
    Reconfigure,
    /// It has the right setting, or had, and yet must be set again for this reason.
    Restart(&'static str),
    Unload,
}
