// SPDX-License-Identifier: MIT
//! The actions that keys and clicks stand for, and the views that they choose between.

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
