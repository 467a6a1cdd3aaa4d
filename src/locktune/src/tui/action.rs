// SPDX-License-Identifier: MIT
//! The actions that keys and clicks stand for, and the views that they choose between.

use locktune_core::attribution::Party;
use locktune_core::format::or_dash;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Quit,
    Redraw,
    Show(View),
    NextView(isize),
    /// Moves the cursor, or scrolls the page, by this many rows.
    Move(isize),
    Select(usize),
    Open,
    Back,
    Help,
    Filter,
    Type(char),
    Erase,
    SortBy(usize),
    NextSort,
    Reverse,
    /// Turns to the next page of a lock's details.
    NextPage,
    NextGrouping,
    Switch,
    Confirm,
    SetBaseline,
    Pause,
    /// Moves a replay by this many periods.
    Skip(isize),
    /// Moves a replay by this many tenths of the recording.
    SkipTenths(isize),
    /// Moves a replay to the period with this index.
    SeekTo(usize),
    /// Multiplies a replay's speed by this factor.
    Speed(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Overview,
    Locks,
    Batches,
    Handovers,
    Bypass,
    Tlb,
    Compare,
}

impl View {
    pub const ALL: [Self; 7] = [
        Self::Overview,
        Self::Locks,
        Self::Batches,
        Self::Handovers,
        Self::Bypass,
        Self::Tlb,
        Self::Compare,
    ];

    pub fn lists_locks(self) -> bool {
        matches!(self, Self::Overview | Self::Locks | Self::Batches)
    }
}

/// A page of a lock's details.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Page {
    #[default]
    Waits,
    Waiters,
    Holders,
}

impl Page {
    pub fn next(self) -> Self {
        match self {
            Self::Waits => Self::Waiters,
            Self::Waiters => Self::Holders,
            Self::Holders => Self::Waits,
        }
    }
}

/// What waiting is summed by, in place of its lock or its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Process,
    Cgroup,
}

impl Grouping {
    pub fn after(present: Option<Self>) -> Option<Self> {
        match present {
            None => Some(Self::Process),
            Some(Self::Process) => Some(Self::Cgroup),
            Some(Self::Cgroup) => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Cgroup => "cgroup",
        }
    }

    pub fn of(self, party: &Party) -> String {
        match self {
            Self::Process => party.owner(),
            Self::Cgroup => or_dash(party.cgroup.clone(), |path| path),
        }
    }
}
