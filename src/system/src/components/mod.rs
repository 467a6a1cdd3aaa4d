// SPDX-License-Identifier: MIT
//! A client for each component: the lock module, Userspace Bypass, ABIS and the pthread library.
//!
//! The first three run in the kernel, and [`component`] drives them through one interface. The
//! pthread library lives and ends with the program that it was loaded into.

pub mod abis;
pub mod bypass;
pub mod component;
pub mod locks;
pub mod pthread;

/// What must be done to one component to make it match a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Change {
    /// The component is neither wanted nor loaded.
    #[default]
    None,
    Load,
    Keep,
    Reconfigure,
    /// The component has or had the right setting, but must be set again for the given reason.
    Restart(&'static str),
    Unload,
}
