// SPDX-License-Identifier: MIT
//! The `locktune` command: its arguments, its longer-running commands and its outputs.
//!
//! [`cli`] reads the arguments and owns stdout and stderr. [`doctor`], [`tune`], [`bench`] and
//! [`selftest`] are commands with logic of their own. [`monitor`] samples a machine, and [`text`],
//! [`tui`], [`html`] and [`export`] show the results. This is a library only so that the tests can
//! reach it.

pub mod bench;
pub mod cli;
pub mod doctor;
mod exercise;
pub mod export;
pub mod html;
pub mod monitor;
pub mod score;
pub mod selftest;
mod stacks;
pub mod text;
pub mod tui;
pub mod tune;
