// SPDX-License-Identifier: MIT
//! The part of locktune that never touches a machine: its documents, its model and its planner.
//!
//! A [`profile`] says what was measured. The [`planner`] asks the [`model`] what each [`policy`]
//! would do, and writes a [`plan`]. A [`sample`] says what happened while a plan was in force.
//! `docs/architecture.md` has the map of all the crates.

pub mod attribution;
pub mod catalogue;
pub mod cgroup;
pub mod counters;
pub mod cpu;
pub mod document;
pub mod findings;
pub mod format;
pub mod kernel;
pub mod lock;
pub mod model;
pub mod order;
pub mod pattern;
pub mod plan;
pub mod planner;
pub mod policy;
pub mod primitives;
pub mod profile;
pub mod sample;
pub mod stack;
pub mod statistics;
pub mod topology;
pub mod users;

/// The numeric constants of the C headers, which `build.rs` reads.
pub mod c_constants {
    include!(concat!(env!("OUT_DIR"), "/c_constants.rs"));
}
