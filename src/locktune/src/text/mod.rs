// SPDX-License-Identifier: MIT
//! Formats profiles, plans and the machine's status as text for a terminal. `bench` and `tune`
//! format their own reports.

mod apply;
mod findings;
mod heat_map;
mod hot_syscalls;
mod machine;
mod order;
pub mod outlook;
mod period;
mod plan;
mod profile;
mod status;

pub use self::apply::{applied, reverted, services};
pub use self::machine::{checks, topology};
pub use self::order::order;
pub use self::period::period;
pub use self::plan::forecasts;
pub use self::profile::profile;
pub use self::status::status;

const ROWS_SHOWN: usize = 10;

/// Returns the line that counts the rows beyond `ROWS_SHOWN`, if there are any.
fn more(total: usize) -> String {
    total
        .checked_sub(ROWS_SHOWN + 1)
        .map_or_else(String::new, |rest| format!("  and {} more\n", rest + 1))
}
