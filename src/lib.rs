// SPDX-License-Identifier: MIT
//! Measures a many-core Linux server and tunes its locks, reversibly.
//!
//! [`probe`] writes a [`profile`], [`plan`] turns it into a plan by way of the [`model`], and
//! [`tune`] tries that. [`apply`] loads a plan into the kernel and [`preload`] into a program, and
//! [`monitor`] feeds the [`tui`], [`stat`] and [`report`].
//! `docs/architecture.md` has the map and its rules.

pub mod abis;
pub mod apply;
pub mod bench;
pub mod bypass;
pub mod cache;
pub mod causes;
pub mod clearance;
pub mod cli;
pub mod daemon;
pub mod doctor;
pub mod document;
pub mod lock;
pub mod machine;
pub mod model;
pub mod monitor;
pub mod order;
pub mod persist;
pub mod plan;
pub mod preload;
pub mod probe;
pub mod profile;
pub mod progress;
pub mod report;
pub mod stat;
pub mod stats;
pub mod summary;
pub mod text;
pub mod trace;
pub mod trust;
pub mod tui;
pub mod tune;
