// SPDX-License-Identifier: MIT
//! Turns tallies into what a profile or a period holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use locktune_core::attribution::Parties;
use locktune_core::lock::Kind;
use locktune_core::profile::{Gap, UNEXAMINED_WAITS};
use locktune_core::{primitives, stack};

use super::kernel_locks::{Callers, KernelLock};
use super::stacks::Writer;
use super::tally::{Tally, UserTally};
use super::user_locks::{Names, UserLock};
use crate::symbols::source::Sources;
use crate::trace::kernel_map::KernelMap;
use crate::trace::naming::Namer;

/// The most stacks of unrecognised waits that are listed.
const MAX_OTHER_WAITS: usize = 10;

/// What was seen in one period, with names.
#[derive(Default)]
pub struct Observations {
    /// The user locks, longest total wait first.
    pub user: Vec<UserLock>,
    /// The samples of the kernel's locks, by the lock tracer's names.
    pub kernel: BTreeMap<(String, Kind), KernelLock>,
    pub shootdown_waiters: Parties,
    pub other_waits: Parties,
    pub blind_spots: Vec<Gap>,
    pub binaries: Vec<stack::Binary>,
    pub lost: u64,
}

/// The names and the debug information that last from one tally to the next.
pub struct Interpreter {
    kernel: Arc<KernelMap>,
    namer: Namer,
    sources: Sources,
    names: Names,
    callers: Callers,
}

fn blind_spots(tally: &Tally) -> Vec<Gap> {
    let gaps = tally.blind_spots.iter().map(|(&index, programs)| {
        let spot = &primitives::blind_spots()[index];
        let programs = Vec::from_iter(programs.iter().map(String::as_str)).join(", ");
        let reason = format!("in {programs}, {} (to see them, use {})", spot.why, spot.tool);
        Gap { what: spot.what.clone(), reason }
    });
    let unexamined = (tally.missed.unexamined > 0).then(|| Gap {
        what: UNEXAMINED_WAITS.into(),
        reason: "threads slept on new futex words faster than their stacks could be read, so a \
                 lock among them may have passed for idleness"
            .into(),
    });
    gaps.chain(unexamined).collect()
}

impl Interpreter {
    pub fn new(kernel: Arc<KernelMap>) -> Self {
        let (sources, names, callers) = Default::default();
        Self { namer: Namer::new(kernel.clone()), kernel, sources, names, callers }
    }

    /// Waits for debuginfod to send the debug files that the locks' stacks lack, if the user has
    /// configured it. Otherwise they are used from the period in which they arrive.
    pub fn fetch_debug_files(&mut self, tally: &Tally) {
        let user = tally.user.values().map(|lock| (&lock.waiters, &lock.holders));
        let sides = user.chain(tally.kernel.values().map(|lock| (&lock.waiters, &lock.holders)));
        let stacks = sides.flat_map(|(waiters, holders)| {
            waiters.keys().chain(holders.0.keys().map(|it| &it.stack))
        });
        self.sources.fetch(stacks.flat_map(|stack| &stack.user).filter_map(|frame| frame.binary()));
    }

    pub fn interpret(&mut self, mut tally: Tally) -> Observations {
        tally.user.values_mut().for_each(UserTally::count_bouncing);
        self.sources.refresh();
        let mut writer = Writer::new(&self.kernel, &mut self.sources);
        let mut unclear = Vec::from_iter(&tally.unclear);
        unclear.sort_by_key(|&(_, &ns)| std::cmp::Reverse(ns));
        Observations {
            user: self.names.locks(&tally, &mut writer),
            kernel: self.callers.locks(&tally, &mut self.namer, &mut writer),
            shootdown_waiters: writer.waiters(&tally.shootdowns),
            other_waits: writer.waiters(unclear.into_iter().take(MAX_OTHER_WAITS)),
            blind_spots: blind_spots(&tally),
            binaries: writer.binaries.into_iter().collect(),
            lost: tally.missed.lost,
        }
    }
}
