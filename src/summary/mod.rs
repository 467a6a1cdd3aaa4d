// SPDX-License-Identifier: MIT
//! Documents as a person reads them.

mod abis_status;
mod apply;
mod bench;
mod bypass_bench;
mod bypass_status;
mod heatmap;
mod hot_syscalls;
mod kernel_bench;
mod machine;
mod order;
mod period;
mod plan;
mod profile;
mod status;
#[cfg(target_arch = "x86_64")]
mod translation_bench;
mod tune;

pub use self::apply::{applied, reverted};
pub use self::bench::bench;
pub use self::bypass_bench::bypass_bench;
pub use self::kernel_bench::kernel_bench;
pub use self::machine::{checks, topology};
pub use self::order::order;
pub use self::period::period;
pub use self::plan::forecasts;
pub use self::profile::profile;
pub use self::status::status;
#[cfg(target_arch = "x86_64")]
pub use self::translation_bench::translation_bench;
pub use self::tune::tuned;

const ROWS_SHOWN: usize = 10;

fn more(total: usize) -> String {
    total
        .checked_sub(ROWS_SHOWN + 1)
        .map_or_else(String::new, |rest| format!("  and {} more\n", rest + 1))
}
