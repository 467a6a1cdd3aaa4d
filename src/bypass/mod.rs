// SPDX-License-Identifier: MIT
//! Userspace Bypass in user space: the translator, its checker, and the service that feeds the
//! module in `kernel/bypass/`.

pub mod abi;
pub mod allow;
pub mod cgroup_path;
pub mod check;
mod control;
pub mod counters;
pub mod coverage;
#[cfg(target_arch = "x86_64")]
pub mod host;
mod learner;
mod naming;
pub mod service;
mod site;
pub mod translate;
pub mod users;

pub use self::abi::MAX_EXECUTABLES;
