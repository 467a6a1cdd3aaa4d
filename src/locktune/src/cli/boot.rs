// SPDX-License-Identifier: MIT
//! `locktune boot`.

use anyhow::Result;
use clap::ValueEnum;
use locktune_system::machine::Machine;
use locktune_system::persist::{self, Start};

use super::apply::show_outcome;
use super::output::{print, warn};
use super::revert::show_reverted;

#[derive(Clone, Copy, ValueEnum)]
pub enum Moment {
    /// Apply the persisted plan, or say why it is skipped
    Start,
    /// Revert it until the next start, and note that there was no crash
    Stop,
}

pub fn boot(machine: &Machine, moment: Moment) -> Result<()> {
    match moment {
        Moment::Stop => persist::stop(machine)?.map_or_else(
            || print("No persisted plan is in force.\n"),
            |reverted| show_reverted(machine, reverted),
        ),
        Moment::Start => match persist::start(machine)? {
            Start::NoPlan => print("No plan is persisted.\n"),
            Start::Applied(outcome) => show_outcome(machine, &outcome, false),
            Start::Skipped(why) => {
                warn(&why);
                Ok(())
            }
        },
    }
}
