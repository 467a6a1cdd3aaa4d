// SPDX-License-Identifier: MIT
//! `locktune revert`.

use anyhow::Result;
use locktune_system::check::require;
use locktune_system::components::component::Component;
use locktune_system::machine::{Machine, real_time};
use locktune_system::transaction::{self, Reverted, journal};
use locktune_system::{persist, services};

use super::output::{print, warn};
use crate::text;

pub const FORGOTTEN: &str = "No plan will be applied at boot any more.\n";

pub fn show_reverted(machine: &Machine, reverted: Reverted) -> Result<()> {
    if let Some(problem) = reverted.journal_problem {
        warn(&format!(
            "{problem:#}; it is kept as {}",
            journal::set_aside_path(&machine.root).display()
        ));
    }
    print(&text::reverted(&reverted.unloaded))
}

pub fn revert(machine: &Machine) -> Result<()> {
    if !Component::loaded(&machine.root).is_empty()
        && let Err(why) = require([real_time::requirement(machine)])
    {
        warn(&format!("this cannot finish while {why:#}"));
    }
    // Every step is attempted, even if another one fails.
    let forgotten = persist::forget(machine);
    let reverted = transaction::revert(machine);
    let services = services::Wanted::default().keep(machine);
    show_reverted(machine, reverted?)?;
    print(&text::services(&services?, false))?;
    print(if forgotten? { FORGOTTEN } else { "" })
}
